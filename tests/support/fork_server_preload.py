"""The module that the fork server imports. It does once what each command would otherwise repeat on first use."""

import gc
import importlib
import os

from bakeoff.cli.registry import COMMANDS
from gates.rule.grammar import _get_parser
from harness.protocol.fields import ConfigSection
from harness.storage.ledger import FrozenModel
from tests.support.processes import disable_fsync

COMMAND_MODULES = [f"bakeoff.cli.commands.{info.target.partition(':')[0]}" for info in COMMANDS.values() if info.target]
LAZY_MODULES = [
    "gates.rule.decision",
    "gates.rule.power_analysis",
    "matplotlib.backends.backend_svg",
    "matplotlib.figure",
    "matplotlib.style",
    "platformdirs",
    "rich.console",
    "rich.table",
    "scipy.optimize.elementwise",
    "statsmodels.stats.proportion",
    "statsmodels.stats.weightstats",
]


def _build_deferred_validators(model_class):
    """Build the validator of each subclass of `model_class`, at any depth."""
    for subclass in model_class.__subclasses__():
        subclass.model_rebuild(raise_errors=False)
        _build_deferred_validators(subclass)


gc.disable()
disable_fsync()
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
for module_name in (*COMMAND_MODULES, *LAZY_MODULES):
    importlib.import_module(module_name)
_build_deferred_validators(ConfigSection)
_build_deferred_validators(FrozenModel)
_get_parser()
gc.freeze()  # A collection in a fork would otherwise copy each page that holds an inherited object.
gc.enable()
