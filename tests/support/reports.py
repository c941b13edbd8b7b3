"""Synthetic trials with prices and vendor terms, one for each kind of report."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Self

from gates.registration.records import RunParticipants
from gates.registration.terms import collect_agent_facts
from gates.review.records import ItemOrigin, ReviewItem, ReviewSet, UnblindingKey
from gates.review.simulation import submit_simulated_reviews
from harness.agents.configuration import compute_configuration_hash
from harness.storage.ledger import GENESIS_HASH
from harness.storage.ledger_snapshot import LedgerSnapshot
from harness.storage.tasks import Split, read_tasks_in_split
from harness.utils.hashing import hash_bytes, hash_values, to_canonical_json
from reports.declared import read_declared_facts
from reports.findings.builder import build_report
from reports.model import FINGERPRINT_PLACEHOLDER, Report
from reports.rendering.manifest import MANIFEST_FILE_NAME, build_fingerprinted_files
from suites.tasks.validity import attach_current_settings
from tests.support.tasks import build_task
from tests.support.trials import PRIVATE_TEXT, SYNTHETIC_AS_OF, TrialBuilder, resolve_first

ACCEPTABLE_TERMS = {
    "runs_in_our_sandbox": True,
    "non_interactive": True,
    "uploads_repository": False,
    "trains_on_code": False,
    "model_commitment_months": 12,
}
NULL_RESULT_MEANING = "We could not see a gap. Price and support then decide."


def build_report_agent(side, **settings) -> dict:
    """Return the settings of an agent that passes screening. Its command, if any, contains PRIVATE_TEXT."""
    command = {} if "harness" in settings else {"command": f"/opt/{PRIVATE_TEXT}/run"}
    return {"side": side, **command, "terms": dict(ACCEPTABLE_TERMS), **settings}


class ReportTrialBuilder(TrialBuilder):
    """A split trial of synthetic tasks, with the incumbent `ours` and the challenger `vendor`."""

    def __init__(self, directory: Path, dev_count=4, held_out_count=20, fresh_count=40, run_count=3) -> None:
        protocol = {
            "name": "Platform agent trial",
            "repositories": {"service": {"source": PRIVATE_TEXT, "test": f"{PRIVATE_TEXT} {{junit}}"}},
            "agents": {
                "ours": build_report_agent("incumbent", model="our-model", tuning={"months": 14, "commits": 63}),
                "vendor": build_report_agent("challenger", model="their-model"),
            },
            "policy": {"contract_months": 12},
            "costs": {
                "currency": "€",
                "switching_engineer_weeks": 8,
                "engineer_week": 4000,
                "offers": {
                    "ours": {"per_year": 60000},
                    "vendor": {"seats": 100, "seats_per_year": "90k", "usage_per_year": "50,000", "support": "4 hours"},
                },
            },
            "gate_3": {"tasks": fresh_count, "runs_per_task": run_count, "null_result_means": NULL_RESULT_MEANING},
        }
        super().__init__(directory, protocol)
        self._add_tasks(["dev"] * dev_count + ["held_out"] * held_out_count + ["fresh"] * fresh_count)

    def _add_tasks(self, splits) -> None:
        """Record one task for each item of `splits`, with the id format and the size of a mined task."""
        trial = self.open_trial()
        blob = trial.blobs.put(PRIVATE_TEXT)
        tasks = []
        split_by_task = {}
        for depth, split in enumerate(splits, start=1):
            age = timedelta(days=0 if split == "fresh" else 100)
            date = datetime(2027, 1, 1, tzinfo=UTC) - age + timedelta(seconds=depth)
            task_id = f"t{hash_values(depth)[:11]}"
            task = build_task(task_id, "service", depth, date, blob, lines_changed=20 + depth % 30)
            tasks.append(attach_current_settings(trial, task))
            split_by_task[task_id] = split
        fresh_from = SYNTHETIC_AS_OF - timedelta(days=55)
        self.add_records(*tasks, Split(as_of=SYNTHETIC_AS_OF, fresh_from=fresh_from, tasks=split_by_task))

    def add_gate_3_attempts(self, get_incumbent_result, get_challenger_result) -> Self:
        """Record both agents' attempts on the fresh tasks. See `add_synthetic_attempts` for the callbacks."""
        self.add_synthetic_attempts("ours", get_incumbent_result)
        return self.add_synthetic_attempts("vendor", get_challenger_result)

    def record_lineup(self) -> Self:
        """Record the agents as `bakeoff run` does, so that the report also compares attempts outside any seal."""
        trial = self.open_trial()
        return self.add_records(
            RunParticipants(agents={name: collect_agent_facts(trial, name) for name in self.agents})
        )

    def add_reviews(self, time_ratio: float) -> Self:
        """Record reviews of the held-out tasks, in which `vendor` takes `time_ratio` times as long as `ours`."""
        trial = self.open_trial()
        agents = ("ours", "vendor")
        task_ids = [task.id for task in read_tasks_in_split(trial.ledger, "held_out")]
        blob = trial.blobs.put(PRIVATE_TEXT)
        items = []
        origins = {}
        for task_id in task_ids:
            for agent in agents:
                item_id = f"{task_id}-{agent}"
                items.append(ReviewItem(id=item_id, task=task_id, blinded_diff=blob))
                origins[item_id] = ItemOrigin(
                    agent=agent, attempt="", lines=30, folded_files=0, treatments={"trailers": 1}
                )
        review_set = ReviewSet(
            id="set",
            incumbent="ours",
            challengers=["vendor"],
            tasks=task_ids,
            simulated=False,
            not_worse_ratio=1.25,
            idle_seconds=120,
            no_diff=dict.fromkeys(agents, ()),
            configurations={agent: compute_configuration_hash(trial, agent) for agent in agents},
            items=items,
            queues=[list(origins), list(origins)],
            names=blob,
            key=trial.blobs.put(UnblindingKey(origins=origins).model_dump_json()),
        )
        trial.ledger.append(review_set)
        submit_simulated_reviews(trial, {"ours": 10, "vendor": 10 * time_ratio})
        return self

    def build_report(self) -> Report:
        """Return the report's data, without rendering it."""
        trial = self.open_trial()
        return build_report(LedgerSnapshot(trial.ledger), read_declared_facts(trial))[0]


def create_gate_3_trial(directory, get_incumbent_result, get_challenger_result, **counts) -> ReportTrialBuilder:
    """Return a registered trial with both agents' gate 3 attempts. `counts` go to `ReportTrialBuilder`."""
    builder = ReportTrialBuilder(directory, **counts).register()
    return builder.add_gate_3_attempts(get_incumbent_result, get_challenger_result)


def _create_slow_review_trial(directory) -> ReportTrialBuilder:
    builder = ReportTrialBuilder(directory)
    builder.protocol["gate_2"] = {"reviewers": [f"{PRIVATE_TEXT}-1", f"{PRIVATE_TEXT}-2"]}
    rule = "resolution advantage > 13 points AND review time not worse"
    builder.protocol["gate_3"]["decision"] = {"challenger_wins": rule}
    builder.register().add_reviews(time_ratio=1.8)
    return builder.add_gate_3_attempts(resolve_first(16), resolve_first(30))


def _create_slow_agent_trial(directory) -> ReportTrialBuilder:
    builder = ReportTrialBuilder(directory)
    rule = "resolution advantage > 13 points AND wall time < 1 min"
    builder.protocol["gate_3"]["decision"] = {"challenger_wins": rule}
    return builder.register().add_gate_3_attempts(resolve_first(16), resolve_first(30))


def _create_fit_only_trial(directory) -> ReportTrialBuilder:
    builder = ReportTrialBuilder(directory).update_protocol(gate_3=None, held_out={})
    builder.agents["vendor"] = build_report_agent("challenger", harness="ours", model="their-model")
    builder.register()
    builder.add_synthetic_attempts("ours", resolve_first(16), "held_out")
    return builder.add_synthetic_attempts("vendor", resolve_first(5), "held_out")


def _create_late_amendment_trial(directory) -> ReportTrialBuilder:
    builder = create_gate_3_trial(directory, resolve_first(20), resolve_first(25))
    builder.protocol["gate_3"]["decision"] = {"challenger_wins": "resolution advantage > 5 points"}
    return builder.amend_registration("The margin was too strict.")


def _create_declined_trial(directory) -> ReportTrialBuilder:
    terms = ACCEPTABLE_TERMS | {"trains_on_code": True, "model_commitment_months": 3}
    return ReportTrialBuilder(directory).update_agent("vendor", terms=terms)


def _get_result_with_errors(task_index, run):
    if task_index < 24:
        return True
    return "timeout" if task_index < 34 else "error"


def _define_scenario(get_incumbent_result, get_challenger_result):
    return lambda directory: create_gate_3_trial(directory, get_incumbent_result, get_challenger_result)


SCENARIOS = {
    "win": _define_scenario(resolve_first(18), lambda task_index, run: task_index < 26 + 2 * run),
    "hold": _define_scenario(resolve_first(30), resolve_first(16)),
    "nothing_detected": _define_scenario(resolve_first(22), lambda task_index, run: 3 <= task_index < 23 + run),
    "interval_includes_zero": _define_scenario(resolve_first(14), lambda task_index, run: 8 <= task_index < 28),
    "under_margin": _define_scenario(resolve_first(20), resolve_first(25)),
    "review_time_worse": _create_slow_review_trial,
    "other_condition": _create_slow_agent_trial,
    "fit_only": _create_fit_only_trial,
    "amended_late": _create_late_amendment_trial,
    "declined": _create_declined_trial,
    "not_registered": ReportTrialBuilder,
    "unfinished": _define_scenario(resolve_first(20), lambda task_index, run: True if task_index < 17 else None),
    "errors": _define_scenario(resolve_first(20), _get_result_with_errors),
}
"""For each kind of report, a function that takes a directory and returns a `ReportTrialBuilder`."""


def rewrite_ledger(path: Path, edit_entries) -> None:
    """Call `edit_entries` on the ledger's list of parsed lines, then recompute the hash chain so that it is valid."""
    entries = [json.loads(line) for line in path.read_text().splitlines()]
    edit_entries(entries)
    previous_hash = GENESIS_HASH
    for number, entry in enumerate(entries, start=1):
        entry.pop("hash", None)
        entry["number"] = number
        entry["previous"] = previous_hash
        entry["hash"] = hash_bytes(to_canonical_json(entry))
        previous_hash = entry["hash"]
    path.write_bytes(b"".join(to_canonical_json(entry) + b"\n" for entry in entries))


def replace_in_file(path: Path, old_text: str, new_text: str) -> None:
    """Replace the first occurrence of `old_text`, which must be in the file."""
    content = path.read_text()
    assert old_text in content
    path.write_text(content.replace(old_text, new_text, 1))


def recompute_manifest(directory: Path) -> str:
    """Make the manifest and the fingerprint of an extracted bundle agree with its files. Return the fingerprint."""
    files = {path.name: path.read_bytes() for path in directory.iterdir()}
    old_fingerprint = hash_bytes(files.pop(MANIFEST_FILE_NAME)).encode()
    for name, content in files.items():
        files[name] = content.replace(old_fingerprint, FINGERPRINT_PLACEHOLDER.encode())
    files, fingerprint = build_fingerprinted_files(files)
    for name, content in files.items():
        (directory / name).write_bytes(content)
    return fingerprint


def find_last_unresolved_entry(entries) -> dict:
    """Return the last of the ledger's parsed lines that grades an attempt as unresolved."""
    return next(entry for entry in reversed(entries) if entry["data"].get("outcome") == "unresolved")
