"""The user's exposure record, and what one trial inherits from another through it."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from gates.resolution.comparisons import compute_trial_comparisons
from harness.errors import InfrastructureError, IntegrityError, InvalidInputError
from harness.runner.egress import DEMO_PROTOCOL_MARKER, record_egress
from harness.storage.egress import Egress
from harness.storage.exposure_record import get_exposure_record_path, merge_exposure_record, read_disclosures
from harness.storage.tasks import get_task, read_split
from suites.egress.inheritance import find_unnamed_recipients, inherit_exposure, synchronize_exposure
from suites.tasks.exposure import compute_exposures
from tests.support.model_server import ModelReply, ModelServer, build_api_settings, build_chat_command
from tests.support.repos import create_sample_repo
from tests.support.tasks import record_feature_tasks
from tests.support.trials import PRIVATE_TEXT, TrialBuilder, build_start_record, resolve_first

GATE_3 = {"tasks": 6, "runs_per_task": 1, "null_result_means": "Nothing changes."}


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return create_sample_repo(tmp_path_factory.mktemp("inheritance") / "repo", 4, 0)


@pytest.fixture
def create_builder(tmp_path, repo):
    """Return a function that starts a trial. All such trials have the same synthetic tasks."""

    def create(name, record_split=True):
        builder = TrialBuilder.from_repo(tmp_path / name, repo, gate_3=GATE_3, suite={"as_of": "2027-01-04"})
        return builder.add_synthetic_tasks(2, 2, 6, record_split=record_split)

    return create


def send_tasks(builder, *task_ids, recipient="theirs", route="export", parts=("statement", "snapshot"), **fields):
    egress = Egress(tasks=task_ids, recipient=recipient, route=route, parts=parts, **fields)
    record_egress(builder.open_trial(), egress)


def read_exposed_ids(builder, agent="theirs", side="challenger", configuration="c"):
    trial = builder.open_trial()
    inherit_exposure(trial)
    return set(compute_exposures(trial.ledger, agent=agent, recipient=agent, side=side, configuration=configuration))


@pytest.mark.slow
def test_register_rejects_tasks_that_another_trial_sent(create_builder):
    send_tasks(create_builder("first"), "fresh-1", recipient="THEIRS")
    second = create_builder("second")

    with pytest.raises(InvalidInputError) as error:
        second.register()

    assert error.value.code == "too_few_fresh_tasks"
    assert read_exposed_ids(second) == {"dev-0", "dev-1", "held_out-0", "held_out-1", "fresh-0", "fresh-1"}
    assert PRIVATE_TEXT not in get_exposure_record_path().read_text()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_inherited_exposure_equals_exposure_in_original_trial(create_builder, seed):
    rng = random.Random(seed)
    first = create_builder("first")
    task_ids = list(read_split(first.open_trial().ledger))
    for _ in range(3):
        send_tasks(
            first,
            *rng.sample(task_ids, 2),
            recipient=rng.choice(["ours", "theirs", "other", None]),
            route=rng.choice(["export", "declared", "leak", "rewrite"]),
            parts=rng.choice([("statement",), ("snapshot",)]),
        )
    second = create_builder("second")

    assert read_exposed_ids(second) == read_exposed_ids(first)
    assert read_exposed_ids(second, "ours", "incumbent") == read_exposed_ids(first, "ours", "incumbent")


def test_synchronize_exposure_is_idempotent_and_skips_own_egress(create_builder):
    first = create_builder("first")
    send_tasks(first, "fresh-0")
    send_tasks(first, "fresh-2")
    second = create_builder("second")
    synchronize_exposure(second.open_trial())
    ledgers = [first.open_trial().ledger, second.open_trial().ledger]
    head_hashes = [ledger.read_head_hash() for ledger in ledgers]

    synchronize_exposure(first.open_trial())
    synchronize_exposure(second.open_trial())

    assert [ledger.read_head_hash() for ledger in ledgers] == head_hashes
    assert len(read_disclosures()) == 2


def test_copy_of_trial_inherits_later_egress_of_original(create_builder, tmp_path):
    first = create_builder("first")
    copy = first.copy_to(tmp_path / "copy")
    send_tasks(first, "dev-0")
    assert read_exposed_ids(copy) == {"dev-0"}


def test_ancestors_are_exposed_when_trials_share_no_task(tmp_path, repo):
    source_trial = TrialBuilder.from_repo(tmp_path / "source", repo).open_trial()
    tasks = record_feature_tasks(source_trial, repo)
    first = TrialBuilder.from_repo(tmp_path / "first", repo).add_records(tasks[2])
    second = TrialBuilder.from_repo(tmp_path / "second", repo).add_records(tasks[0], tasks[1], tasks[3])

    send_tasks(first, tasks[2].id)

    assert read_exposed_ids(second) == {tasks[0].id, tasks[1].id}


def test_same_change_on_another_base_is_exposed_without_its_ancestors(create_builder):
    first = create_builder("first")
    second = create_builder("second")
    task = get_task(first.open_trial().ledger, "fresh-0")
    first.add_records(
        task.model_copy(update={"commit": "a" * 40, "base_commit": "b" * 40, "depth": 0, "fingerprint": "f"})
    )
    second.add_records(task.model_copy(update={"fingerprint": "f"}))

    send_tasks(first, "fresh-0")

    assert read_exposed_ids(second) == {"fresh-0"}


def test_other_recipient_is_reported_but_not_copied(create_builder):
    send_tasks(create_builder("first"), "dev-1", recipient="other")
    second = create_builder("second")

    assert read_exposed_ids(second) == set()
    assert second.open_trial().ledger.read_records(Egress) == []
    assert find_unnamed_recipients(second.open_trial()) == {"other": {"dev-0", "dev-1"}}


@pytest.mark.slow
def test_inherited_traffic_is_exempt_only_for_unchanged_incumbent(create_builder):
    first = create_builder("first")
    for agent in ("ours", "theirs"):
        send_tasks(first, "dev-0", recipient=agent, route="model_api", agent=agent, configuration="c")
    second = create_builder("second")

    assert read_exposed_ids(second) == {"dev-0"}
    assert read_exposed_ids(second, "ours", "incumbent") == set()
    assert read_exposed_ids(second, "ours", "incumbent", configuration="tuned") == {"dev-0"}


@pytest.mark.parametrize(("is_sent_first", "expected_label"), [(True, "EXPLORATORY"), (False, "CAPABILITY")])
def test_label_falls_only_if_other_trial_sent_tasks_before_attempts(create_builder, is_sent_first, expected_label):
    builder = create_builder("first").register()
    if is_sent_first:
        send_tasks(create_builder("second"), "fresh-5")
    builder.add_synthetic_attempts("ours", resolve_first(0)).add_synthetic_attempts("theirs", resolve_first(6))
    if not is_sent_first:
        send_tasks(create_builder("second"), "fresh-5")

    assert len(read_exposed_ids(builder)) == 10
    [comparison] = compute_trial_comparisons(builder.open_trial().ledger)
    assert comparison.label == expected_label


def test_inherited_egress_retires_no_task(create_builder):
    send_tasks(create_builder("first"), "fresh-5")
    second = create_builder("second", record_split=False)
    assert read_exposed_ids(second)
    assert "retired" not in read_split(second.split_tasks().open_trial().ledger).values()


def test_simulated_run_is_not_recorded_but_declaration_is(create_builder):
    builder = create_builder("first")
    trial = builder.open_trial()
    start = build_start_record(trial, get_task(trial.ledger, "dev-0"), "theirs", 1, "dev", "run")
    builder.add_records(start)

    send_tasks(builder, "dev-0", route="model_api", agent="theirs", configuration=start.configuration)
    synchronize_exposure(builder.open_trial())
    assert not get_exposure_record_path().exists()

    builder.run_command("egress", "record", "--to", "theirs", "--task", "dev-0", in_process=True)
    assert [disclosure.route for disclosure in read_disclosures()] == ["declared"]


def test_demo_trial_records_only_declarations_and_inherits_nothing(create_builder, tmp_path):
    send_tasks(create_builder("first"), "fresh-5")
    protocol = {"repositories": {"shipping": {"source": "shipping", "test": "true {junit}"}}, "agents": {}}
    builder = TrialBuilder(tmp_path / "demo", protocol).update_agent("theirs", side="challenger", command="true")
    builder.add_synthetic_tasks(2)
    protocol_path = builder.directory / "protocol.yaml"
    protocol_path.write_bytes(DEMO_PROTOCOL_MARKER + b"\n" + protocol_path.read_bytes())
    assert read_exposed_ids(builder) == set()

    send_tasks(builder, "dev-0")
    send_tasks(builder, "dev-0", route="declared")

    assert [disclosure.route for disclosure in read_disclosures()] == ["export", "declared"]


@pytest.mark.slow
def test_model_call_is_recorded_before_provider_receives_it(tmp_path):
    recorded_routes = []

    def get_response(call):
        recorded_routes.extend(disclosure.route for disclosure in read_disclosures())
        return ModelReply()

    builder = TrialBuilder.from_sample_repo(tmp_path, suite={"dev": 1}).mine_tasks().split_tasks()
    with ModelServer(get_response) as provider:
        builder.update_agent("theirs", command=build_chat_command(), simulated=False, **build_api_settings(provider))
        builder.run_command("run", "--agent", "theirs", in_process=True)

    assert recorded_routes == ["model_api"]


@pytest.mark.slow
def test_egress_of_earlier_release_is_passed_on_to_teammate(create_builder, tmp_path, monkeypatch):
    shared_path = tmp_path / "shared.jsonl"
    first = create_builder("first").record_egress("dev", "theirs")
    first.run_command("egress", "share", "--out", shared_path, in_process=True)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "teammate"))
    second = create_builder("second")
    assert read_exposed_ids(second) == set()

    assert second.run_command_json("egress", "merge", shared_path, in_process=True)["added"] == 1
    assert merge_exposure_record(shared_path) == 0

    audit = second.run_command_json("egress", "audit", in_process=True)
    assert audit["recipients"]["theirs"]["dev"] == ["dev-0", "dev-1"]
    assert len(audit["exposure_record"]["commits"]["theirs"]) == 2
    assert "export (another trial)" in second.run_command("egress", "audit", in_process=True).stdout


def test_merge_of_invalid_file_adds_nothing(create_builder, tmp_path, monkeypatch):
    send_tasks(create_builder("first"), "dev-0")
    shared_path = tmp_path / "shared.jsonl"
    shared_path.write_bytes(get_exposure_record_path().read_bytes() + b'{"origin": ')
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "teammate"))

    with pytest.raises(InvalidInputError) as error:
        merge_exposure_record(shared_path)

    assert error.value.code == "invalid_exposure_record"
    assert read_disclosures() == []


@pytest.mark.slow
def test_concurrent_writers_lose_no_disclosure(create_builder):
    builders = [create_builder(f"trial-{index}") for index in range(4)]
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(lambda index: send_tasks(builders[index % 4], "fresh-5", recipient=f"r{index}"), range(24)))
    assert len(read_disclosures()) == 24


def test_incomplete_last_line_is_dropped_and_other_damage_is_reported(create_builder):
    builder = create_builder("first")
    send_tasks(builder, "dev-0")
    path = get_exposure_record_path()
    path.write_bytes(path.read_bytes() + b'{"origin": "' + b"0" * 9000)
    send_tasks(builder, "dev-1")
    assert len(read_disclosures()) == 2

    path.write_bytes(b"x" + path.read_bytes())
    with pytest.raises(IntegrityError) as error:
        read_disclosures()
    assert error.value.code == "exposure_record_damaged"


def test_unwritable_record_stops_egress(create_builder, monkeypatch):
    builder = create_builder("first")
    monkeypatch.setenv("XDG_STATE_HOME", os.fspath(builder.directory / "protocol.yaml"))

    with pytest.raises(InfrastructureError) as error:
        send_tasks(builder, "dev-0")

    assert error.value.code == "exposure_record_not_writable"
    assert builder.open_trial().ledger.read_records(Egress) == []


def test_audit_counts_unplaced_and_retired_tasks(create_builder):
    builder = create_builder("first", record_split=False)
    send_tasks(builder, "fresh-5", parts=("statement",))
    assert "1 unplaced" in builder.run_command("egress", "audit", in_process=True).stdout

    builder.split_tasks()
    assert builder.run_command_json("egress", "audit", in_process=True)["recipients"]["theirs"]["retired"] == [
        "fresh-5"
    ]
