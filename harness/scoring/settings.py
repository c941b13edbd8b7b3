"""The score command and its metrics. `ab` builds them from its options, and a metric task stores them."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from harness.protocol.fields import ConfigSection, Duration, PathPattern, ScalarOrList, StringList
from harness.scoring.tolerance import Tolerance

HIDDEN_MOUNT_POINT = "/hidden"
RUN_SECONDS_KEY = "run_seconds"
"""The metric that holds the wall-clock time of `run`. bakeoff measures it, and ignores a printed value."""
MIN_ROUNDS = 5
MAX_ROUNDS = 1000
DEFAULT_CONTROL_TOLERANCE = "5%"

MetricRole = Literal["quality", "speed", "control"]


class Metric(NamedTuple):
    """A key in the score command's output. Only a control has a `tolerance`."""

    key: str
    role: MetricRole
    tolerance: str = ""


def _parse_control_entries(value: object) -> object:
    """Convert one or more entries of the form `KEY` or `KEY=TOLERANCE` to a mapping. Return other values unchanged."""
    if not isinstance(value, str | list | tuple):
        return value

    entries = [value] if isinstance(value, str) else value
    tolerances = {}
    for entry in entries:
        key, separator, tolerance = str(entry).partition("=")
        tolerances[key.strip()] = tolerance if separator else DEFAULT_CONTROL_TOLERANCE
    return tolerances


class ScoringSettings(ConfigSection):
    """How a change is scored, and which metrics decide whether it is kept."""

    score: Annotated[str, Field(min_length=1)]
    """A shell command that prints one JSON object. It has no network access."""
    run: Annotated[str, Field(min_length=1)] | None = None
    """A shell command that executes the change without the hidden data, and writes to the directory `$BAKEOFF_OUTPUT`.
    `score` then reads that directory in a fork of the base."""
    generate: Annotated[str, Field(min_length=1)] | None = None
    """A shell command that reads the hidden data, and writes the inputs of `run` to the directory `$BAKEOFF_DATA`."""
    quality: StringList = ()
    """Keys for which a higher value is better."""
    speed: StringList = ()
    """Keys for which a lower value is better."""
    control: Annotated[dict[str, Tolerance], BeforeValidator(_parse_control_entries)] = {}
    """Keys whose value must not change, each with its tolerance."""
    protect: Annotated[tuple[PathPattern, ...], ScalarOrList] = ()
    """Gitignore patterns of paths that a change may not modify, in addition to the files that the commands name."""
    rounds: Annotated[int, Field(le=MAX_ROUNDS)] = 7
    """The number of times that each side is scored after the warm-up."""
    timeout: Duration = 600
    """The time limit of one run of each command."""

    @field_validator("rounds")
    @classmethod
    def _validate_rounds(cls, rounds: int) -> int:
        if rounds < MIN_ROUNDS:
            raise ValueError(f"got {rounds}; with fewer than {MIN_ROUNDS} rounds, noise is too often taken for a gain")
        return rounds

    @model_validator(mode="after")
    def _validate_metric_keys(self) -> Self:
        if not (self.quality or self.speed):
            raise ValueError("at least one `quality` or `speed` key is required to detect an improvement")
        keys = self.metric_keys
        for key in keys:
            if keys.count(key) > 1:
                raise ValueError(f"the key `{key}` is named twice")
        return self

    @model_validator(mode="after")
    def _validate_commands(self) -> Self:
        if self.generate and not self.run:
            raise ValueError("`generate` writes the inputs of `run`, so `run` is required")
        return self

    @property
    def commands(self) -> list[str]:
        """Those of `generate`, `run` and `score` that are set."""
        return list(filter(None, (self.generate, self.run, self.score)))

    @property
    def printed_keys(self) -> list[str]:
        """The keys that the score command must print."""
        return [key for key in self.metric_keys if not (self.run and key == RUN_SECONDS_KEY)]

    @property
    def metrics(self) -> list[Metric]:
        """The quality metrics, then the speed metrics, then the controls."""
        metrics = [Metric(key, "quality") for key in self.quality]
        metrics += [Metric(key, "speed") for key in self.speed]
        metrics += [Metric(key, "control", tolerance) for key, tolerance in self.control.items()]
        return metrics

    @property
    def metric_keys(self) -> list[str]:
        """The keys of `metrics`, in the same order."""
        return [metric.key for metric in self.metrics]
