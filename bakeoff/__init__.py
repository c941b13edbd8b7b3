"""The Python API. These names are kept between releases; the other four packages change freely."""

from typing import TYPE_CHECKING

__all__ = [
    "Attempt",
    "BakeoffError",
    "Comparison",
    "Plan",
    "Protocol",
    "Report",
    "Task",
    "TrialRecord",
    "compare",
    "plan",
    "read_trial",
]

if TYPE_CHECKING:
    from bakeoff.api import TrialRecord, compare, plan, read_trial
    from gates.plan.planner import Plan
    from gates.resolution.results import Comparison
    from harness.errors import BakeoffError
    from harness.protocol.model import Protocol
    from harness.storage.attempts import Attempt
    from harness.storage.tasks import Task
    from reports.model import Report
else:

    def __getattr__(name):
        """Import the API on first use, because every command imports this package and most need none of it."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from bakeoff import api

        return getattr(api, name)

    def __dir__():
        return __all__
