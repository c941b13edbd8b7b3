"""Tests of `suite curate`, with a script as the curator and a mock provider."""

import json
import shlex

import pytest

from gates.curation import run_curator
from harness.agents.spending import compute_captured_cost
from harness.errors import InfrastructureError, InvalidInputError
from harness.oracles.tests import RequiredTests
from harness.runner.egress import record_egress
from harness.storage.curation import CuratorRun
from harness.storage.egress import Egress
from harness.storage.exposure_record import read_disclosures
from harness.storage.ledger_snapshot import LedgerSnapshot
from harness.storage.tasks import get_task, read_tasks
from reports.declared import read_declared_facts
from reports.findings.builder import build_report
from suites.curation.selection import SkipReason
from suites.editing.edits import edit_statement
from suites.egress.audit import audit_paths
from suites.egress.recipients import record_declared_egress
from suites.tasks.exposure import compute_exposures
from tests.support.model_server import ModelReply, ModelServer, RawResponse
from tests.support.repos import create_sample_repo
from tests.support.trials import TrialBuilder

REQUEST = "The greeting should print `hello, dear visitor`."
GREETING_SOURCE = "echo hello, dear visitor\n" + "".join(
    f"# Line {number} explains why the greeting addresses every visitor so politely.\n" for number in range(4)
)
FAIR_TEST = "tests::test_greeting.sh"
UNFAIR_TEST = "tests::test_farewell.sh"
VENDOR_HOST = "api.vendor.example"
TERMS = {"runs_in_our_sandbox": True, "non_interactive": True, "uploads_repository": False, "trains_on_code": False}

# It sends its step, its input files and the workspace's sources to the model, and stores the reply as its answer.
CURATOR_SCRIPT = """
import glob, json, os
from urllib.request import Request, urlopen
env = os.environ
paths = glob.glob(env["BAKEOFF_CURATION_INPUT"] + "/*") + glob.glob("src/*") + [env["BAKEOFF_STATEMENT"]]
messages = [{"role": "user", "name": os.path.basename(path), "content": open(path).read()} for path in paths]
body = json.dumps({"model": env["BAKEOFF_MODEL"], "user": env["BAKEOFF_CURATION_STEP"], "messages": messages})
url = env["BAKEOFF_API_URL"] + "/chat/completions"
reply = json.load(urlopen(Request(url, body.encode(), {"content-type": "application/json"})))
open(env["BAKEOFF_CURATION_ANSWER"], "w").write(reply["choices"][0]["message"]["content"])
"""


def encode_verdicts(entailment_by_test) -> str:
    verdicts = [
        {"tests": [number], "reason": "A reason.", "entailed_by": entailment_by_test[test_id]}
        for number, test_id in enumerate(sorted(entailment_by_test), start=1)
    ]
    return json.dumps({"verdicts": verdicts})


VERDICTS = encode_verdicts({FAIR_TEST: "statement", UNFAIR_TEST: "nothing"})


@pytest.fixture(scope="module")
def mined_builder(tmp_path_factory):
    directory = tmp_path_factory.mktemp("curation")
    repo = create_sample_repo(directory / "repo")
    files = {
        "src/greeting.sh": GREETING_SOURCE,
        "src/farewell.sh": "echo bye\n",
        "tests/test_greeting.sh": '[ "$(. src/greeting.sh)" = "hello, dear visitor" ]\n',
        "tests/test_farewell.sh": '[ "$(. src/farewell.sh)" = bye ]\n',
    }
    repo.commit("Print a polite greeting for each visitor", files)
    return TrialBuilder.from_repo(directory / "trial", repo).mine_tasks()


@pytest.fixture
def builder(mined_builder, tmp_path):
    return mined_builder.copy_to(tmp_path / "trial")


@pytest.fixture
def replies():
    return {"write": ModelReply(REQUEST), "verify": ModelReply(VERDICTS)}


@pytest.fixture
def server(builder, replies, monkeypatch):
    """A provider that gives `replies` by step. The builder's curator calls it."""
    monkeypatch.setenv("CURATOR_KEY", "dummy-curator-key")
    with ModelServer(
        lambda request: replies.get(request.body.get("user"), ModelReply()), "dummy-curator-key"
    ) as server:
        curator = {
            "command": f"python3 -I -S -c {shlex.quote(CURATOR_SCRIPT)}",
            "model": "curator-1",
            "api": {"kind": "openai", "url": server.url, "key_env": "CURATOR_KEY", "retries": 0},
            "simulated": True,
        }
        builder.update_protocol(curator=curator, spending={"prices": {"curator-1": {"input": 1000, "output": 1000}}})
        yield server


def get_only_task(builder):
    [task] = read_tasks(builder.open_trial().ledger).values()
    return task


def list_sent_files(server, step) -> list[dict[str, str]]:
    bodies = [call.body for call in server.calls if call.body.get("user") == step]
    return [{message["name"]: message["content"] for message in body["messages"]} for body in bodies]


def build_vendor_api(url="http://127.0.0.1:9/v1") -> dict:
    """Return an API on this machine that declares `VENDOR_HOST` behind it."""
    return {"kind": "openai", "url": url, "providers": [VENDOR_HOST]}


def add_vendor_challenger(builder) -> None:
    builder.update_protocol(policy={"source_may_go_to": [VENDOR_HOST]})
    builder.update_agent("theirs", model="vendor-1", recipient="vendor", api=build_vendor_api(), terms=TERMS)


def build_script_curator(write_command: str, verify_command: str = "exit 9") -> dict:
    command = f'if [ "$BAKEOFF_CURATION_STEP" = write ]; then {write_command}; else {verify_command}; fi'
    return {"command": command, "simulated": True}


def build_answer_command(text: str) -> str:
    return f'printf %s {shlex.quote(text)} > "$BAKEOFF_CURATION_ANSWER"'


@pytest.mark.slow
def test_curate_rewrites_request_waives_test_and_resumes(builder, server, replies, tmp_path):
    builder.update_agent("ours", model="our-1", api={"kind": "openai", "url": server.url})
    original_task = get_only_task(builder)
    replies["verify"] = ModelReply("All fair.")

    failed = builder.run_command_json("suite", "curate", expected_exit_code=3, in_process=True)

    assert failed["tasks"][0]["status"] == "failed"
    assert failed["tasks"][0]["step"] == "verify"
    assert get_only_task(builder) == original_task

    replies["verify"] = ModelReply(VERDICTS)
    assert "SIMULATED" in builder.run_command("suite", "curate", in_process=True).stdout
    assert builder.run_command_json("suite", "curate", in_process=True)["runs"] == 0

    trial = builder.open_trial()
    task = get_only_task(builder)
    assert task.statement_by == "model"
    assert trial.blobs.get_text(task.statement).startswith(REQUEST)
    assert RequiredTests.model_validate_json(trial.blobs.get(task.oracle)).fail_to_pass == (FAIR_TEST,)

    [write_files] = list_sent_files(server, "write")
    _, verify_files = list_sent_files(server, "verify")
    assert "addresses every visitor" in write_files["reference.patch"]
    assert verify_files.keys() == {"statement.md", "task.md", "tests.patch", "required_tests.json", "base.sh"}
    assert json.loads(verify_files["required_tests.json"]) == {"1": UNFAIR_TEST, "2": FAIR_TEST}
    assert verify_files["task.md"].startswith(REQUEST)
    assert "addresses every visitor" not in "".join(verify_files.values())

    assert ["solution" in egress.parts for egress in trial.ledger.read_records(Egress)] == [True, False, False]
    assert not read_disclosures()
    assert compute_captured_cost(trial.ledger) == pytest.approx(3 * 0.147)

    report, _ = build_report(LedgerSnapshot(trial.ledger), read_declared_facts(trial))
    assert report.curators[0].shares_provider_with == ("ours",)
    assert any("curator-1" in limit and "ours (incumbent)" in limit for limit in report.limits)

    (tmp_path / "proxy.log").write_text(write_files["reference.patch"])
    audit = audit_paths(trial, [tmp_path / "proxy.log"])
    assert audit.gateway_findings
    assert not audit.leaks
    assert audit_paths(trial, [tmp_path / "proxy.log"], "theirs").leaks


@pytest.mark.slow
def test_curator_at_challenger_host_exposes_tasks_only_if_allowed(builder, server):
    add_vendor_challenger(builder)
    builder.protocol["curator"] |= {"simulated": False, "recipient": "another-name"}
    builder.protocol["curator"]["api"]["providers"] = [VENDOR_HOST]
    trial = builder.open_trial()

    with pytest.raises(InvalidInputError) as raised:
        run_curator(trial)
    assert raised.value.code == "curator_exposes_tasks"
    assert not server.calls

    assert not run_curator(trial, allow_exposure=True).failures
    exposures = compute_exposures(trial.ledger, agent="theirs", recipient="vendor", side="challenger", configuration="")
    assert get_only_task(builder).id in exposures
    assert {disclosure.recipient for disclosure in read_disclosures()} == {"another-name", "vendor"}


@pytest.mark.slow
def test_curator_at_neutral_host_neither_exposes_nor_retires_tasks(builder, server):
    add_vendor_challenger(builder)
    builder.protocol["policy"]["neutral_hosts"] = [VENDOR_HOST]
    builder.protocol["curator"]["api"]["providers"] = [VENDOR_HOST]
    builder.protocol["suite"]["dev"] = 0

    assert not run_curator(builder.open_trial()).failures

    assert builder.run_command_json("suite", "split", in_process=True)["held_out"] == [get_only_task(builder).id]
    assert {egress.recipient for egress in builder.open_trial().ledger.read_records(Egress)} == {"curator"}


@pytest.mark.slow
def test_refused_key_stops_curation(builder, server, replies):
    replies["write"] = RawResponse(401)

    with pytest.raises(InfrastructureError) as raised:
        run_curator(builder.open_trial())

    assert raised.value.code == "key_refused"
    assert len(builder.open_trial().ledger.read_records(CuratorRun)) == 1


@pytest.mark.slow
def test_edit_during_curation_is_kept(builder, server, replies):
    def edit_and_reply(request):
        if request.body.get("user") == "verify":
            edit_statement(builder.open_trial(), get_only_task(builder), "Greet each visitor.")
        return replies.get(request.body.get("user"), ModelReply())

    server.script = edit_and_reply

    assert run_curator(builder.open_trial()).failures
    assert get_only_task(builder).statement_by == "person"


@pytest.mark.parametrize(
    "write_command",
    [
        "true",
        f"{build_answer_command(REQUEST)}; exit 1",
        'ln -s input/request.md "$BAKEOFF_CURATION_ANSWER"',
        build_answer_command("Sorry, cannot comply."),
    ],
    ids=["no_answer", "nonzero_exit", "symlink", "vague"],
)
def test_failed_write_step_leaves_task_unchanged(builder, write_command):
    task = get_only_task(builder)
    trial = builder.update_protocol(curator=build_script_curator(write_command)).open_trial()

    result = run_curator(trial)

    assert result.failures[task.id].step == "write"
    assert get_task(trial.ledger, task.id) == task


@pytest.mark.slow
def test_task_without_entailed_test_is_not_eligible_until_edited(builder):
    verdicts = encode_verdicts({FAIR_TEST: "nothing", UNFAIR_TEST: "nothing"})
    curator = build_script_curator(build_answer_command(REQUEST), build_answer_command(verdicts))

    result = run_curator(builder.update_protocol(curator=curator).open_trial())

    assert not result.failures
    assert not result.tasks[0].eligible
    assert edit_statement(builder.open_trial(), result.tasks[0], f"{REQUEST} The farewell is `bye`.").eligible


@pytest.fixture
def synthetic_builder(mined_builder, tmp_path):
    builder = TrialBuilder.from_repo(tmp_path / "synthetic", mined_builder.repo, held_out={"runs_per_task": 1})
    return builder.add_synthetic_tasks(dev_count=2, held_out_count=2)


def test_sealed_attempted_and_person_written_tasks_are_skipped(synthetic_builder):
    builder = synthetic_builder.add_synthetic_attempts("ours", lambda task_index, run: True, split="dev")
    task = get_task(builder.open_trial().ledger, "dev-0")
    builder.add_records(task.model_copy(update={"statement_by": "person"})).register()

    result = run_curator(builder.update_protocol(curator={"command": "exit 9"}).open_trial())

    assert result.skip_reasons == {
        "dev-0": SkipReason.PERSON_WRITTEN,
        "dev-1": SkipReason.ATTEMPTED,
        "held_out-0": SkipReason.SEALED,
        "held_out-1": SkipReason.SEALED,
    }


@pytest.mark.parametrize(
    ("settings", "policy", "expected_code"),
    [
        (None, None, "curator_not_set"),
        ({"side": "incumbent"}, None, "invalid_setting"),
        ({"api": build_vendor_api()}, None, "curator_declined"),
        ({"terms": {"trains_on_code": True}}, {"source_may_go_to": [VENDOR_HOST]}, "curator_declined"),
        (
            {"api": build_vendor_api(), "recipient": "Ours"},
            {"source_may_go_to": [VENDOR_HOST]},
            "curator_exposes_tasks",
        ),
    ],
)
def test_refused_curator_changes_nothing(synthetic_builder, settings, policy, expected_code):
    curator = settings and {"command": "true", "model": "curator-1"} | settings
    trial = synthetic_builder.update_protocol(curator=curator, policy=policy).open_trial()
    head_hash = trial.ledger.read_head_hash()

    with pytest.raises(InvalidInputError) as raised:
        run_curator(trial)

    assert raised.value.code == expected_code
    assert trial.ledger.read_head_hash() == head_hash


@pytest.mark.parametrize("is_other_trial", [False, True])
def test_register_rejects_tasks_that_a_curator_sent_to_a_later_challenger(builder, tmp_path, is_other_trial):
    builder.protocol["suite"]["dev"] = 0
    builder.split_tasks().update_protocol(held_out={"runs_per_task": 1})
    sender = builder.copy_to(tmp_path / "other") if is_other_trial else builder
    task_id = get_only_task(builder).id
    egress = Egress(
        tasks=[task_id], recipient="curator", route="rewrite", parts=["solution"], agent="curator", hosts=[VENDOR_HOST]
    )
    record_egress(sender.open_trial(), egress)
    add_vendor_challenger(builder)

    with pytest.raises(InvalidInputError) as raised:
        builder.register()
    assert raised.value.code == "curator_egress_unattributed"

    record_declared_egress(builder.open_trial(), "vendor", [task_id], None, (), "")
    assert builder.register().seal
