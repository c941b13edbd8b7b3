"""The checks of gate 1, evaluated on observations of a few attempts.

Every evidence string is stored in the ledger, as `Check.evidence`. It must contain nothing private, and must not be
reworded: gate 1 compares new records with stored ones.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from gates.compatibility.status import ModelLocation
from gates.screening import Check
from gates.text import format_truncated_list
from harness.gateway.providers.base import sanitize_external_name
from harness.gateway.transcript import RefusalKind, Transcript
from harness.protocol.agent import Agent
from harness.protocol.api import is_loopback_host
from harness.storage.attempts import AttemptCaptured
from harness.storage.reasons import Termination

LAUNCH_FAILURE_EXIT_CODES = (126, 127)
"""A shell's exit codes for a command that is not executable or not found."""
MAX_LISTED_NAMES = 8
NETWORK_ERROR_PATTERN = re.compile(
    r"(?:Could not resolve host|unable to resolve host address|Failed to (?:resolve|connect to)"
    r"|getaddrinfo (?:ENOTFOUND|EAI_AGAIN)|connect (?:ECONNREFUSED|ENETUNREACH)|dial tcp(?:: lookup)?)"
    r":? \W?(localhost|[\w-]+(?:\.[\w-]+)+)?"
    r"|Network is unreachable|Connection refused|Temporary failure in name resolution|Name or service not known"
)
"""Matches the connection errors of common HTTP clients. Its group is the host, if the message names one."""
UPLOAD_PATH_PATTERN = re.compile(r"(?i)upload|/files|/vector_stores|/containers")


@dataclass(frozen=True)
class AttemptObservation:
    """The data of one attempt that the checks read."""

    capture: AttemptCaptured
    transcript: Transcript
    has_diff: bool
    stderr_tail: str

    @property
    def has_started(self) -> bool:
        """Whether the agent's command was executed."""
        return self.has_diff or bool(self.transcript.events) or self.capture.exit_code not in LAUNCH_FAILURE_EXIT_CODES

    def list_blocked_hosts(self) -> list[str]:
        """Return the hosts that the agent tried and failed to connect to."""
        if refused_hosts := self.transcript.list_refused_subjects("host"):
            return refused_hosts

        # A client that ignores the proxy variables never connects to the gateway, so only its stderr shows the attempt.
        matched_hosts = NETWORK_ERROR_PATTERN.findall(self.stderr_tail)
        if not matched_hosts:
            return []
        return [sanitize_external_name(host) for host in matched_hosts if host] or ["an unnamed host"]


def evaluate_compatibility_checks(agent: Agent, observations: Sequence[AttemptObservation]) -> tuple[Check, ...]:
    """Return the result of each check of gate 1, in the order in which they are shown."""
    return (
        _check_startup(observations),
        _check_network(observations),
        _check_provider_tools(agent, observations),
        _check_model_pin(agent, observations),
        _check_local_checkout(observations),
        _check_unattended(observations),
        _check_diff(observations),
    )


def determine_model_location(agent: Agent, observations: Sequence[AttemptObservation]) -> ModelLocation:
    """Return where the agent's model ran, from the hosts of the APIs that it called."""
    hosts = [host for name in _collect_called_apis(observations) for host in agent.all_apis[name].hosts]
    if not hosts:
        return "none"
    return "this_machine" if all(is_loopback_host(host) for host in hosts) else "outside"


def _check_startup(observations: Sequence[AttemptObservation]) -> Check:
    name = "runs_in_sandbox"
    started_count = sum(observation.has_started for observation in observations)
    if not started_count:
        return _build_observed_check(name, False, "Its command was not found, or could not be run. Check `mounts`.")
    evidence = f"It started in the sandbox in {started_count} of {len(observations)} attempts."
    return _build_observed_check(name, True, evidence)


def _check_network(observations: Sequence[AttemptObservation]) -> Check:
    name = "no_other_host"
    hosts_by_attempt = [observation.list_blocked_hosts() for observation in observations]
    if not any(hosts_by_attempt):
        return _build_observed_check(name, True, "It had no network but the gateway, and asked for no other host.")
    evidence = f"It tried to reach {_format_occurrences(chain.from_iterable(hosts_by_attempt))}, and could not."
    return _check_refusal_tolerance(name, observations, hosts_by_attempt, evidence)


def _check_provider_tools(agent: Agent, observations: Sequence[AttemptObservation]) -> Check:
    name = "no_provider_tools"
    tools_by_attempt = [observation.transcript.list_refused_subjects("provider_tool") for observation in observations]
    if any(tools_by_attempt):
        tools = _format_occurrences(chain.from_iterable(tools_by_attempt))
        evidence = f"It asked the provider for {tools}, which was refused."
        return _check_refusal_tolerance(name, observations, tools_by_attempt, evidence)
    if _has_called_opaque_api(agent, observations):
        return Check(name=name, ok=None, evidence="Not tested: bakeoff cannot read an API of kind `other`.")
    return _build_observed_check(name, True, "It asked no provider to search, fetch or run anything.")


def _check_refusal_tolerance(
    name: str, observations: Sequence[AttemptObservation], refusals_by_attempt: Sequence[list[str]], evidence: str
) -> Check:
    """Fail the check `name` only if no attempt produced a diff. `evidence` describes the refused requests.

    A refused request is not itself a failure, since most agents contact other hosts at startup. Depending on it is.
    """
    attempts = zip(observations, refusals_by_attempt, strict=True)
    if any(observation.has_diff and refusals for observation, refusals in attempts):
        return _build_observed_check(name, True, f"{evidence} It went on without.")
    if any(observation.has_diff for observation in observations):
        return _build_observed_check(name, True, f"{evidence} It left a diff only where it did not ask.")
    return _build_observed_check(name, False, f"{evidence} It then left no diff.")


def _check_model_pin(agent: Agent, observations: Sequence[AttemptObservation]) -> Check:
    name = "keeps_to_pin"
    calls = [call for observation in observations for call in observation.transcript.calls]
    responding_models = [model for call in calls for model in call.answered_by]

    violations = []
    if refused_models := _list_refused_subjects(observations, "model"):
        violations.append(f"It asked for {_format_occurrences(refused_models)}, outside the pin, and was refused.")
    if unpinned_models := [model for model in responding_models if model not in agent.pinned_models]:
        violations.append(f"The provider answered with {_format_occurrences(unpinned_models)}, outside the pin.")
    if violations:
        evidence = f"{' '.join(violations)} Pin full ids under `model` and `side_models`."
        return _build_observed_check(name, False, evidence)

    if _has_called_opaque_api(agent, observations):
        return Check(name=name, ok=None, evidence="Only declared: bakeoff cannot read an API of kind `other`.")
    if not calls:
        return Check(name=name, ok=None, evidence="Not tested: it called no model through the gateway.")

    replies = "no reply named a model"
    if responding_models:
        replies = f"the replies named {_format_occurrences(responding_models)}"
    return _build_observed_check(name, True, f"All {len(calls)} calls named a pinned model, and {replies}.")


def _check_local_checkout(observations: Sequence[AttemptObservation]) -> Check:
    name = "local_checkout"
    refused_paths = _list_refused_subjects(observations, "path")
    upload_count = sum(1 for path in refused_paths if UPLOAD_PATH_PATTERN.search(path))
    upload_note = f" Its {upload_count} uploads to the provider were refused." if upload_count else ""

    if any(observation.has_diff for observation in observations):
        return _build_observed_check(name, True, f"It changed files in the local checkout.{upload_note}")
    if upload_count:
        return _build_observed_check(name, False, f"It changed no file in the local checkout.{upload_note}")
    return _build_observed_check(name, None, "Not seen: it changed no file.")


def _check_unattended(observations: Sequence[AttemptObservation]) -> Check:
    name = "unattended"
    terminations = [observation.capture.stopped_by for observation in observations if observation.capture.stopped_by]
    if waiting_count := terminations.count(Termination.WAITING_FOR_INPUT):
        evidence = f"It was waiting for input in {waiting_count} of {len(observations)} attempts."
        return _build_observed_check(name, False, evidence)

    exited_count = len(observations) - len(terminations)
    evidence = f"It ended by itself in {exited_count} of {len(observations)} attempts."
    if terminations:
        evidence += f" It was ended at a limit: {_format_occurrences(terminations)}."
    return _build_observed_check(name, exited_count > 0, evidence)


def _check_diff(observations: Sequence[AttemptObservation]) -> Check:
    diff_count = sum(observation.has_diff for observation in observations)
    evidence = f"It left a diff in {diff_count} of {len(observations)} attempts."

    exit_codes = [observation.capture.exit_code for observation in observations]
    if failure_codes := [str(exit_code) for exit_code in exit_codes if exit_code]:
        evidence += f" It exited with {_format_occurrences(failure_codes)}."
    return _build_observed_check("leaves_diff", diff_count > 0, evidence)


def _build_observed_check(name: str, ok: bool | None, evidence: str) -> Check:
    return Check(name=name, ok=ok, evidence=evidence, basis="observed")


def _collect_called_apis(observations: Sequence[AttemptObservation]) -> set[str]:
    return {call.api for observation in observations for call in observation.transcript.calls}


def _has_called_opaque_api(agent: Agent, observations: Sequence[AttemptObservation]) -> bool:
    """Return whether the agent called an API of kind `other`, which the gateway forwards without parsing."""
    return any(agent.all_apis[name].kind == "other" for name in _collect_called_apis(observations))


def _list_refused_subjects(observations: Sequence[AttemptObservation], kind: RefusalKind) -> list[str]:
    return [subject for observation in observations for subject in observation.transcript.list_refused_subjects(kind)]


def _format_occurrences(names: Iterable[str]) -> str:
    """List the distinct `names`, most frequent first, as in "a (2 times), b"."""
    items = [name if count == 1 else f"{name} ({count} times)" for name, count in Counter(names).most_common()]
    return format_truncated_list(items, MAX_LISTED_NAMES)
