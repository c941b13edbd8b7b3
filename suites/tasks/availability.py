"""Which tasks a gate can draw. It depends only on what is known before any agent runs them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from harness.errors import InvalidInputError
from harness.protocol.model import Protocol
from harness.storage.tasks import SplitName, Task, read_tasks_in_split
from harness.trial import Trial

ELIGIBILITY_REPAIR = (
    "`bakeoff suite list` says why a task is not eligible, and `bakeoff suite edit ID` or `bakeoff suite curate` "
    "can repair it."
)


def is_drawable(protocol: Protocol, task: Task) -> bool:
    """Return whether gate 2, gate 3 or the held-out comparison may use `task`, if it is valid and in their split."""
    return task.eligible and task.lines_changed >= protocol.suite.min_lines


@dataclass(frozen=True)
class TaskAvailability:
    """The tasks of one split that its gates can draw, and the counts of the others."""

    tasks: tuple[Task, ...]
    ineligible_count: int
    undersized_count: int
    """The tasks below the size floor, whether or not they are eligible."""

    @classmethod
    def from_tasks(cls, protocol: Protocol, split: SplitName, tasks: Iterable[Task]) -> Self:
        """Classify `tasks`, which belong to `split`. The size floor does not apply to dev tasks."""
        tasks = list(tasks)
        min_lines = 0 if split == "dev" else protocol.suite.min_lines
        sized_tasks = [task for task in tasks if task.lines_changed >= min_lines]
        eligible_tasks = tuple(task for task in sized_tasks if task.eligible)
        return cls(eligible_tasks, len(sized_tasks) - len(eligible_tasks), len(tasks) - len(sized_tasks))

    @classmethod
    def from_split(cls, trial: Trial, split: SplitName) -> Self:
        """Classify the valid tasks of `split`."""
        return cls.from_tasks(trial.protocol, split, read_tasks_in_split(trial.ledger, split))

    def describe_exclusions(self) -> str:
        """Return a phrase that counts the excluded tasks by reason, or "" if there are none."""
        phrases = []
        if self.ineligible_count:
            phrases.append(f"{self.ineligible_count} not eligible")
        if self.undersized_count:
            phrases.append(f"{self.undersized_count} below `suite.min_lines`")
        return " and ".join(phrases)

    def append_exclusions(self, text: str) -> str:
        """Return `text`, followed by a sentence that counts the excluded tasks if there are any."""
        exclusions = self.describe_exclusions()
        return f"{text} Not counted: {exclusions}." if exclusions else text

    def build_shortage_error(self, cause: str, next_step: str, *, code: str) -> InvalidInputError:
        """Return an error for too few tasks, which also counts the excluded ones and says how to include them."""
        if self.ineligible_count:
            next_step += f" {ELIGIBILITY_REPAIR}"
        if self.undersized_count:
            next_step += " A lower `suite.min_lines` includes smaller tasks."
        return InvalidInputError(self.append_exclusions(cause), next_step, code=code)
