"""The schema of the YAML file that defines a metric or answer task."""

from typing import Annotated, Self

from pydantic import StringConstraints, model_validator

from harness.oracles.answer_data import AnswerQuestion
from harness.protocol.fields import ConfigSection, HostPath
from harness.scoring.settings import ScoringSettings

NonEmptyText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class TaskFile(ConfigSection):
    """One task. It has either a `metric` section or an `answer` section."""

    statement: NonEmptyText
    """What the agent is asked to do."""
    repository: str | None = None
    """The repository's name in the protocol. Required only if the protocol has several."""
    base: str | None = None
    """The commit that the agent starts from. By default, the tip of the repository's `branch`."""
    hidden: HostPath | None = None
    """A file or directory that is mounted at `/hidden` for the task's commands, and never for an agent."""
    reference: NonEmptyText | None = None
    """A correct solution: a patch file, a git ref, or a directory of files to copy over the base."""
    reference_command: NonEmptyText | None = None
    """For an answer task, a shell command that writes the reference's answer. By default, `answer.script`."""
    metric: ScoringSettings | None = None
    """How a metric task scores a change."""
    answer: AnswerQuestion | None = None
    """How an answer task generates its data and checks an answer."""

    @model_validator(mode="after")
    def _validate_kind_and_reference(self) -> Self:
        if (self.metric is None) == (self.answer is None):
            raise ValueError("give either a `metric` section or an `answer` section")
        if self.metric and (self.reference_command or not self.reference):
            raise ValueError("a metric task needs a `reference` that improves on the base, and no `reference_command`")
        if self.answer and not (self.reference_command or self.answer.script):
            raise ValueError("an answer task needs a `reference_command` that writes a correct answer")
        return self
