"""The proof of one repository's settings, and their replacement in protocol.yaml by settings that work."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.protocol.repository import Repository
from harness.sandbox.base import SandboxError
from harness.storage.tasks import read_tasks
from harness.trial import Trial
from harness.utils.activity import track_activity
from harness.utils.progress import ProgressReporter
from suites.scaffold.checks import CheckResult, CheckScope, check_settings, create_workspace_factory
from suites.scaffold.eras import Era, Probe, list_probes
from suites.scaffold.protocol_editor import update_repository
from suites.scaffold.recipe import merge_settings
from suites.scaffold.search import RecipeSearch, guess_settings
from suites.tasks.sealed_ids import is_registered

COMMAND_KEYS = ("setup", "build", "test")
PLACEHOLDER_TEST_COMMAND = (
    "echo 'Write the test command in protocol.yaml: it must write JUnit XML to {junit}' >&2; exit 1"
)
CURRENT_SETTINGS_NAME = "protocol.yaml"
SEARCH_TEST_TIMEOUT_SECONDS = 3600
"""Replaces the default `test_timeout` during a search, so that a long suite can be timed."""
TEST_TIMEOUT_FACTOR = 3
"""`test_timeout` is raised to this multiple of the whole suite's time, since grading shares the machine."""


@dataclass
class RepositoryProof:
    """The checks that `init` ran on the repository `name`."""

    name: str
    main_check: CheckResult | None = None
    """The check of the protocol's settings at the newest candidate. None if there was no command to check."""
    other_checks: list[CheckResult] = field(default_factory=list)
    """The checks of those settings at other commits."""
    all_checks: list[CheckResult] = field(default_factory=list)
    """Every check, in order, including those of recipes that were not chosen."""
    has_unchecked_commits: bool = False
    """Whether the search ran out of time before it checked the older commits."""

    @property
    def is_proved(self) -> bool:
        """Whether the protocol's settings work."""
        return self.main_check is not None and self.main_check.is_working


class RepositoryProver:
    """Proves the settings of the repository `name`, whose detected recipes are in `eras`."""

    def __init__(self, trial: Trial, name: str, eras: Sequence[Era], progress: ProgressReporter) -> None:
        self.trial = trial
        self.proof = RepositoryProof(name)
        self.repository = trial.protocol.get_repository(name)
        self._eras = eras
        self.progress = progress
        self._guess = guess_settings(eras) if eras else {"test": PLACEHOLDER_TEST_COMMAND}

        guessed_repository = Repository.model_validate({"source": self.repository.source, **self._guess})
        self._edited_keys = {
            key
            for key in {*self.repository.model_fields_set, *COMMAND_KEYS}
            if getattr(self.repository, key) != getattr(guessed_repository, key)
        }
        self._user_settings = self.repository.model_dump(include={"source", *self._edited_keys} - set(COMMAND_KEYS))

    @property
    def can_replace_settings(self) -> bool:
        """False if tasks or a seal depend on the current settings."""
        has_tasks = any(task.repository == self.proof.name for task in read_tasks(self.trial.ledger).values())
        return not has_tasks and not is_registered(self.trial.ledger)

    def prove_settings(self) -> RepositoryProof:
        """Check the protocol's commands if the user edited them. Unless they work, search the detected recipes.

        The search's best settings are written if they work, or if the commands were not edited.
        """
        proof = self.proof
        has_edited_commands = not self._edited_keys.isdisjoint(COMMAND_KEYS)
        can_search = bool(self._eras) and self.can_replace_settings
        if (has_edited_commands or not can_search) and self.repository.test != PLACEHOLDER_TEST_COMMAND:
            proof.main_check = self._run_check(
                self.repository, CURRENT_SETTINGS_NAME, self.list_probes()[0], CheckScope.SUITE
            )
        if proof.is_proved or not can_search:
            return proof

        result = RecipeSearch(self._eras, self.check_settings).find_settings()
        if result.main_check.is_working or not has_edited_commands:
            self.adopt_settings(result.settings, result.main_check, result.other_checks)
            proof.has_unchecked_commits = result.has_unchecked_commits
        return proof

    def list_probes(self) -> list[Probe]:
        """Return the bases of the candidates under the protocol's settings, newest first, or else other commits."""
        mirror = create_workspace_factory(self.trial, self.proof.name, self.repository).get_mirror(self.proof.name)
        probes = list_probes(mirror, self.repository, self.trial.protocol.suite.as_of)
        return [probe for probe in probes if probe.is_candidate_base] or probes

    def check_settings(
        self, settings: Mapping[str, Any], recipe_name: str, probe: Probe, scope: CheckScope
    ) -> CheckResult:
        """Check a recipe's `settings`, together with the user's own settings other than the commands."""
        repository = self.build_repository({"test_timeout": SEARCH_TEST_TIMEOUT_SECONDS, **settings})
        return self._run_check(repository, recipe_name, probe, scope)

    def build_repository(self, settings: Mapping[str, Any]) -> Repository:
        """Return the repository as `adopt_settings` would leave it. Raise `ValidationError` for invalid `settings`."""
        return Repository.model_validate(self._merge_user_settings(settings))

    def adopt_settings(
        self, settings: Mapping[str, Any], main_check: CheckResult, other_checks: Sequence[CheckResult]
    ) -> None:
        """Write `settings` to protocol.yaml, where each replaced command of the user's remains as a comment."""
        self.proof.main_check = main_check
        self.proof.other_checks = list(other_checks)

        values = self._merge_user_settings(settings)
        repository = Repository.model_validate(values)
        changes = {
            key: values.get(key)
            for key in dict.fromkeys([*COMMAND_KEYS, *values, *sorted(self.repository.model_fields_set)])
            if getattr(repository, key) != getattr(self.repository, key)
        }
        required_minutes = math.ceil(TEST_TIMEOUT_FACTOR * max(main_check.build_seconds, main_check.test_seconds) / 60)
        if main_check.is_working and required_minutes * 60 > repository.test_timeout:
            changes["test_timeout"] = f"{required_minutes}m"

        update_repository(self.trial.protocol_path, self.proof.name, changes, commented_keys=self._edited_keys)
        self.repository = repository

    def _merge_user_settings(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return `settings` under the user's own. Mappings such as `env` are merged, and other values are replaced."""
        user_settings = self._user_settings
        mappings = {key: value for key, value in user_settings.items() if isinstance(value, dict)}
        return {
            **settings,
            **user_settings,
            **merge_settings({key: settings.get(key, {}) for key in mappings}, mappings),
        }

    def _run_check(self, repository: Repository, recipe_name: str, probe: Probe, scope: CheckScope) -> CheckResult:
        name = self.proof.name
        self.progress.log_message(f"{name}: trying {recipe_name} at {probe.commit[:10]} ({probe.date})")
        workspace_factory = create_workspace_factory(self.trial, name, repository)
        try:
            workspace_factory.require_working_sandbox([name])
        except SandboxError as error:
            cause = f"protocol.yaml has {name}, but its commands cannot be checked. {error.cause}"
            raise SandboxError(cause, error.next_step, code=error.code) from error

        with track_activity(name, "preparing the sandbox"):
            check = check_settings(workspace_factory, name, recipe_name, probe, scope)
        if not check.is_working:
            self.progress.log_message(f"{name}: `{check.failed_step}` failed")
        self.proof.all_checks.append(check)
        return check
