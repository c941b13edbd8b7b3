"""The search of an export's history: its reduction of similar files, its prefilter, its workers and its cache."""

import base64
import gzip
import io
import re
import tarfile
from compression import zstd
from random import Random
from unittest import mock

import pytest

from harness.errors import InfrastructureError
from harness.storage.tasks import TaskDropped, read_tasks
from harness.utils.cache import get_cache_directory
from harness.utils.filesystem import remove_tree
from harness.workspace.factory import WorkspaceFactory
from suites.egress.base64_scanner import Base64Scanner
from suites.egress.normalization import decode_escapes, extract_ascii_alphanumerics
from suites.egress.phrases import MAX_PHRASE_LENGTH
from suites.export import history_scan, object_scanner, secret_prefilter
from suites.export.changed_regions import extract_changed_regions
from suites.export.inspection import ExportRefusedError
from suites.export.object_scanner import ObjectBatch, SearchTerms, scan_objects
from suites.export.secret_scanner import SecretScanner, create_line_detectors
from tests.suites.export.kits import create_split_trial, export_kit
from tests.support.repos import GitRepo, create_sample_repo
from tests.support.trials import copy_trial

GITHUB_TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3
LATER_TEST = '[ "$(. src/feature_3.sh)" = "the answer of feature 3 is 21" ]\n'
SECRET_LINES = (
    f"GH={GITHUB_TOKEN}",
    "url = https://ci:tr0ub4dor@index.test",
    "aws_secret_key = '" + "aB3/" * 10 + "'",
    "IBM_CLOUD_API_KEY: " + "aB3-" * 11,
    "glagent-" + "a1" * 40,
    "x\u00a0AKC" + "a1B2" * 5,
    "0123abcd" * 4 + "-us12",
    "xoxb-1234567890-abcdefabcdef",
)


def generate_lines(rng, line_count):
    """Return random lines of code, with blank stretches, escapes and wrapped base64."""
    choices = [
        lambda: b"    name_%x = call(%d)\n" % (rng.getrandbits(40), rng.getrandbits(20)),
        lambda: b"}" + b" " * rng.randrange(400) + b"\n",
        lambda: b'"%%41\\u0042&amp;%d"\n' % rng.getrandbits(8),
        lambda: base64.encodebytes(rng.randbytes(rng.randrange(30, 600))),
    ]
    return [rng.choices(choices, weights=(20, 4, 2, 1))[0]() for _ in range(line_count)]


def list_searchable_items(text):
    """Return the lines, the decoded base64 and every longest phrase of `text`."""
    letters = extract_ascii_alphanumerics(decode_escapes(text)).replace(b"\n", b"")
    phrases = {letters[index : index + MAX_PHRASE_LENGTH] for index in range(len(letters) - MAX_PHRASE_LENGTH + 1)}
    return phrases | set(text.split(b"\n")) | {contents for _, contents in Base64Scanner().feed(text + b" ")}


def test_changed_regions_hold_everything_that_previous_version_lacks():
    rng = Random(1)
    reduced_bytes = total_bytes = 0
    for _ in range(40):
        lines = generate_lines(rng, 150)
        previous_text = b"".join(lines)
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(lines))
            moved_lines = lines[: rng.randrange(8)]
            lines[index : index + rng.randrange(8)] = rng.choice([[], moved_lines, generate_lines(rng, 2)])
        text = b"".join(lines)

        regions = extract_changed_regions(text, previous_text)

        assert list_searchable_items(text) <= list_searchable_items(previous_text) | list_searchable_items(regions)
        reduced_bytes += len(regions)
        total_bytes += len(text)
    assert reduced_bytes < total_bytes / 2


def scan_for_secrets(text):
    scanner = SecretScanner({})
    list(scanner.scan_chunks("file", iter([text.encode()])))
    return scanner.list_secrets()


def test_vectorized_prefilter_finds_same_secrets_and_excludes_ordinary_lines(monkeypatch):
    text = "\n".join(SECRET_LINES)
    expected_secrets = scan_for_secrets(text)
    patterns = [pattern for detector in create_line_detectors() for pattern in detector.denylist]

    monkeypatch.setattr(secret_prefilter, "MIN_VECTORIZED_BYTES", 0)

    assert len(expected_secrets) >= len(SECRET_LINES)
    assert scan_for_secrets(text) == expected_secrets
    assert not list(secret_prefilter.iter_candidate_lines([b"def test_a_long_function_name():"], patterns))


def test_scanner_reports_each_private_key_with_same_header():
    keys = [f"-----BEGIN RSA PRIVATE KEY-----\n{body}\n-----END RSA PRIVATE KEY-----\n" for body in ("AAAA", "BBBB")]

    assert len(scan_for_secrets("".join(keys))) == 2


@pytest.mark.slow
def test_workers_find_what_one_process_finds(tmp_path, monkeypatch):
    repo = GitRepo(tmp_path / "repo")
    filler = b"".join(generate_lines(Random(2), 200))
    files = {
        "a.txt": filler + b"the first phrase\n",
        "b.txt": filler + GITHUB_TOKEN.encode(),
        "c.gz": gzip.compress(b"the second phrase"),
        "the third phrase": "",
        "d.txt": "один\n".encode() + filler + b"\n",
        "e.txt": "один\n".encode() + filler + "два\n".encode(),
    }
    repo.commit("The fourth phrase", files)
    object_ids = [line.split()[0] for line in repo.run_git("rev-list", "--objects", "HEAD").splitlines()]
    batches = [ObjectBatch(repo.directory / ".git", object_ids[index : index + 4]) for index in range(0, 16, 4)]
    phrases = [b"firstphrase", b"secondphrase", b"thirdphrase", b"fourthphrase", "одиндва".encode()]
    terms = SearchTerms([*phrases, b"absentphrase"], {})

    for cpu_count in (1, 2):
        monkeypatch.setattr(object_scanner, "count_usable_cpus", lambda count=cpu_count: count)
        findings = scan_objects(batches, terms)

        assert set().union(*findings.phrases_by_location.values()) == set(phrases)
        assert [secret.kind for secret in findings.secrets] == ["GitHub Token"]

    with pytest.raises(InfrastructureError) as raised:
        scan_objects([*batches, ObjectBatch(repo.directory / ".git", ["1" * 40])], terms)
    assert raised.value.code == "export_not_readable"


@pytest.fixture(scope="module")
def template_trial(tmp_path_factory):
    """The history of the dev task has a secret, and the test of the last of two later tasks."""
    directory = tmp_path_factory.mktemp("history_scan")
    repo = create_sample_repo(directory / "repo", files={"deploy.env": f"GH={GITHUB_TOKEN}\n", "draft": LATER_TEST})
    repo.commit("Remove the drafts", {"deploy.env": None, "draft": None})
    for number in (1, 2, 3):
        repo.add_feature(number)
    return create_split_trial(directory, repo)


@pytest.fixture(autouse=True)
def empty_scan_cache():
    remove_tree(get_cache_directory() / "scans")


@pytest.fixture
def trial(template_trial, tmp_path):
    return copy_trial(template_trial, tmp_path)


def export_and_count_objects(trial):
    """Return the error with which the export is refused, and how many git objects it searched."""
    with (
        mock.patch.object(history_scan, "scan_objects", side_effect=scan_objects) as spy,
        pytest.raises(ExportRefusedError) as raised,
    ):
        export_kit(trial)
    return raised.value, sum(len(batch.object_ids) for call in spy.call_args_list for batch in call.args[0])


def read_cached_scans():
    return b"".join(zstd.decompress(path.read_bytes()) for path in get_cache_directory().glob("scans/*/*"))


def test_export_reuses_findings_after_refusal(trial):
    last_task = list(read_tasks(trial.ledger).values())[-1]
    first_error, first_count = export_and_count_objects(trial)
    get_base_tree = WorkspaceFactory.get_base_tree
    with mock.patch.object(WorkspaceFactory, "get_base_tree", autospec=True, side_effect=get_base_tree) as spy:
        second_error, second_count = export_and_count_objects(trial)
    trial.ledger.append(TaskDropped(task=last_task.id, why=trial.blobs.put("It is in the history.")))
    third_error, third_count = export_and_count_objects(trial)

    assert first_count > 0
    assert second_count == third_count == 0
    assert last_task not in [call.args[1] for call in spy.call_args_list]
    assert second_error.cause == first_error.cause
    assert re.search(rf"{last_task.id}: its oracle is in history/.*!draft \(blob \w{{12}}\)", second_error.cause)
    assert "deploy.env" in third_error.cause
    assert b"GitHub Token" in read_cached_scans()
    assert GITHUB_TOKEN.encode() not in read_cached_scans()
    assert b"answeroffeature" not in read_cached_scans()


@pytest.mark.parametrize("change", ["rules", "phrases", "api_keys", "damage"])
def test_export_searches_again_after_change(trial, monkeypatch, change):
    _, first_count = export_and_count_objects(trial)
    if change == "rules":
        monkeypatch.setattr(history_scan, "compute_rules_hash", lambda: "other")
    elif change == "phrases":
        last_task = list(read_tasks(trial.ledger).values())[-1]
        statement = trial.blobs.put("A sentence that no earlier search has covered.")
        trial.ledger.append(last_task.model_copy(update={"statement": statement}))
    elif change == "api_keys":
        monkeypatch.setattr("suites.export.inspection.read_api_keys", lambda _: {"KEY": b"the-key-of-the-api"})
    else:
        for path in get_cache_directory().glob("scans/*/*"):
            path.write_bytes(path.read_bytes()[:-1])

    _, second_count = export_and_count_objects(trial)

    assert second_count == first_count


def test_findings_are_not_cached_if_location_has_secret(tmp_path):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar_file:
        tar_file.addfile(tarfile.TarInfo(GITHUB_TOKEN))
    repo = create_sample_repo(tmp_path / "repo", files={"keys.tar": archive.getvalue()})
    repo.add_feature(1)

    error, _ = export_and_count_objects(create_split_trial(tmp_path, repo))

    assert error.code == "export_contains_secrets"
    assert GITHUB_TOKEN.encode() not in read_cached_scans()


def test_export_searches_ref_names_of_bundle(tmp_path):
    repo = create_sample_repo(tmp_path / "repo")
    repo.run_git("tag", GITHUB_TOKEN)
    repo.add_feature(1)

    with pytest.raises(ExportRefusedError) as raised:
        export_kit(create_split_trial(tmp_path, repo), format_name="harbor")

    assert "history.bundle" in raised.value.cause
