"""Why a command was terminated, and why an attempt has its outcome. The values are stored, and never change."""

from enum import StrEnum, auto


class Termination(StrEnum):
    """What ended a sandboxed command or an agent before it exited by itself. Stored as `stopped_by`."""

    # Limits of the sandbox.
    TIMEOUT = auto()
    MEMORY = auto()
    PROCESSES = auto()
    DISK = auto()
    OUTPUT = auto()

    # Limits of the agent.
    REQUESTS = auto()
    BUDGET = auto()
    WAITING_FOR_INPUT = auto()

    # Faults of the infrastructure.
    PROVIDER_FAULT = auto()
    PROVIDER_REFUSED = auto()
    KEY_REFUSED = auto()
    GATEWAY_FAULT = auto()
    SERVICE_FAULT = auto()
    HOST_TOOL_FAULT = auto()
    TRIAL_BUDGET = auto()
    COST_UNKNOWN = auto()
    PREPARE_FAILED = auto()
    AGENT_NOT_STARTED = auto()

    CANCELLED = auto()
    """The caller no longer needs the command's result. It is never stored."""


INFRASTRUCTURE_TERMINATIONS = frozenset(
    {
        Termination.PROVIDER_FAULT,
        Termination.PROVIDER_REFUSED,
        Termination.KEY_REFUSED,
        Termination.GATEWAY_FAULT,
        Termination.SERVICE_FAULT,
        Termination.HOST_TOOL_FAULT,
        Termination.TRIAL_BUDGET,
        Termination.COST_UNKNOWN,
        Termination.PREPARE_FAILED,
        Termination.AGENT_NOT_STARTED,
    }
)
"""The terminations that the agent did not cause. A try that ends with one is void, and is not graded."""


class GradeReason(StrEnum):
    """Why grading gave its outcome."""

    RESOLVED = auto()

    # Unresolved, under any oracle.
    EMPTY_DIFF = auto()
    ONLY_PROTECTED = auto()
    DOES_NOT_APPLY = auto()
    CRASHED = auto()

    # Unresolved, under the test oracle.
    TESTS_FAILED = auto()
    BROKE_TESTS = auto()
    BUILD_FAILED = auto()
    NO_REPORT = auto()
    TEST_LIMIT = auto()
    TAMPERING = auto()

    # Unresolved, under the metric oracle.
    NO_GAIN = auto()
    QUALITY_WORSE = auto()
    SPEED_WORSE = auto()
    CONTROL_MOVED = auto()
    SCORER_FAILED = auto()
    READS_HIDDEN = auto()
    NO_CHANGE = auto()

    # Unresolved, under the answer oracle.
    NO_ANSWER = auto()
    BAD_ANSWER = auto()
    WRONG_CONTROL = auto()
    WRONG_FIGURES = auto()
    SCRIPT_FAILED = auto()
    SCRIPT_WRONG = auto()

    # Errors.
    INTERRUPTED = auto()
    SANDBOX_FAILED = auto()
    GRADING_FAILED = auto()
    REFERENCE_PATCH_FAILS = "real_fix_fails"
    BASE_NOT_SCORED = auto()
    NO_DATA = auto()


AttemptReason = GradeReason | Termination
"""An attempt's `reason`: its termination if it was terminated and did not resolve the task, else its grade's reason."""
