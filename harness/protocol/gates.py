"""The `gate_1`, `gate_2`, `gate_3` and `held_out` sections."""

from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, field_validator

from harness.protocol.fields import ConfigName, ConfigSection, Duration, NormalizedText, PathPatternList, StringList

MAX_REVIEWERS = 500
MAX_TASKS = 100_000
MAX_RUNS = 100

RunCount = Annotated[int, Field(ge=1, le=MAX_RUNS)]


class Gate1(ConfigSection):
    """Gate 1: the compatibility check on dev tasks."""

    tasks: PositiveInt = 5
    """How many dev tasks each agent runs."""


def _parse_reviewers(value: object) -> object:
    """Convert a count, or a comma-separated string, to a list of names."""
    if isinstance(value, int) or (isinstance(value, str) and value.strip().lstrip("+-").isdecimal()):
        reviewer_count = min(int(value), MAX_REVIEWERS + 1)  # one over the limit is enough for validation to fail
        return [f"reviewer-{number}" for number in range(1, reviewer_count + 1)]
    if isinstance(value, str):
        return [name.strip() for name in value.split(",")]
    return value


class Gate2(ConfigSection):
    """Gate 2: the blind review of diffs."""

    tasks: PositiveInt = 20
    """How many held-out tasks are reviewed."""
    reviewers: Annotated[tuple[ConfigName, ...], BeforeValidator(_parse_reviewers)] = (
        "reviewer-1",
        "reviewer-2",
        "reviewer-3",
    )
    """A count, or a list of names. Each reviewer reads every diff."""
    not_worse_ratio: PositiveFloat = 1.25
    """Review time is "not worse" up to this ratio of the challenger's minutes to the incumbent's."""
    idle_after: Duration = 120
    """How long a reviewer may be idle before the timer pauses and the diff is hidden."""
    hide_names: StringList = ()
    """More names to remove from the diffs, besides those of the agents, their vendors and their models."""
    hide_paths: PathPatternList = ()
    """More files that an agent keeps for itself, as gitignore patterns. Reviewers do not see them."""
    fold_paths: PathPatternList = ()
    """More generated files, as gitignore patterns. They are listed, but collapsed."""
    format_files: PathPatternList = ()
    """The files that a repository's `format` line is given. By default, those of the formatter's own language."""

    @field_validator("reviewers")
    @classmethod
    def _validate_reviewers(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not 1 <= len(names) <= MAX_REVIEWERS:
            raise ValueError(f"give between 1 and {MAX_REVIEWERS} reviewers")
        if len({name.casefold() for name in names}) < len(names):
            raise ValueError("give each reviewer a different name")
        return names


class NotWorse(ConfigSection):
    """The margins of "not worse" in a decision rule."""

    cost_ratio: Annotated[float, Field(ge=1)] = 1.25
    """Cost per resolved task is "not worse" up to this multiple of the incumbent's."""
    wall_time_ratio: Annotated[float, Field(ge=1)] = 1.25
    """Wall time is "not worse" up to this multiple of the incumbent's."""
    rejection_points: Annotated[float, Field(ge=0, le=100)] = 10
    """The rejection rate is "not worse" up to this many points above the incumbent's."""


class Decision(ConfigSection):
    """The decision rule of a sealed comparison."""

    challenger_wins: NormalizedText = "resolution advantage > 13 points"
    """When the challenger wins, in the rule language of docs/gate-3.md."""
    incumbent_holds: NormalizedText = "incumbent advantage > 13 points"
    """When the incumbent holds."""
    null_result: NormalizedText = "otherwise"
    """Always `otherwise`."""
    not_worse: NotWorse = NotWorse.model_construct()
    """What "not worse" allows. For review time, see `gate_2.not_worse_ratio`."""

    @field_validator("null_result")
    @classmethod
    def _require_otherwise(cls, text: str) -> str:
        if text.lower() != "otherwise":
            raise ValueError("a null result is any outcome that the other two rules do not match, so write `otherwise`")
        return "otherwise"


class HeldOut(ConfigSection):
    """The sealed comparison on held-out tasks."""

    runs_per_task: RunCount = 1
    """Runs of each agent on each held-out task."""
    challengers: StringList = ()
    """Who is compared with the incumbent. By default, every challenger that gate 0 admits."""
    decision: Decision = Decision.model_construct()
    """The rule. By default, a 13-point margin either way."""


class Gate3(ConfigSection):
    """Gate 3: the sealed comparison on fresh tasks."""

    tasks: Annotated[int, Field(ge=1, le=MAX_TASKS)] = 40
    """How many fresh tasks to run. Where there are more, the sealed seed draws them."""
    runs_per_task: RunCount = 3
    """Runs of each agent on each task."""
    challengers: StringList = ()
    """Who is compared with the incumbent. By default, every admitted challenger that has its own harness."""
    decision: Decision = Decision.model_construct()
    """The rule. By default, a 13-point margin either way."""
    null_result_means: NormalizedText
    """The team's own words, written before any result: what a null result will mean, and what happens then."""

    @field_validator("null_result_means")
    @classmethod
    def _require_text(cls, text: str) -> str:
        if not text:
            raise ValueError("say what a null result will and will not mean, and what happens then")
        return text
