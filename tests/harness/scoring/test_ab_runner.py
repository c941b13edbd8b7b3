import json
import socket
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import pytest

from harness.errors import InvalidInputError
from harness.git.mirror import RepositoryMirror
from harness.protocol.repository import Repository
from harness.protocol.sandbox import SandboxSettings
from harness.sandbox import bubblewrap
from harness.sandbox.bubblewrap import BubblewrapSandbox
from harness.scoring.ab_runner import AbRequest, run_ab_comparison
from harness.scoring.decision import CandidateReason, MetricFinding
from harness.scoring.frozen_build import FrozenBuild
from harness.scoring.protection import find_command_files
from harness.scoring.settings import ScoringSettings
from harness.utils.cache import SCRATCH_DIRECTORY_NAME, get_cache_directory
from tests.support.cli import run_bakeoff, run_bakeoff_json
from tests.support.engines import isolate_container_engine
from tests.support.metrics import (
    BASELINE_CODE,
    SCORER_SCRIPT,
    SCORING_SETTINGS,
    build_code_patch,
    build_patch,
    create_scored_repo,
)

pytestmark = pytest.mark.slow

SCORE_OPTIONS = ("--score", "sh score.sh", "--quality", "quality", "--speed", "ms", "--control", "rows")
FASTER_PATCH = build_code_patch("ms=1")
ROUND_COUNT = 2
"""Fewer than a user may choose, which is sufficient because these scores have no noise."""


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    return create_scored_repo(tmp_path_factory.mktemp("ab") / "repo")


@pytest.fixture
def write_patch(tmp_path):
    """A function that writes a patch to 0.patch, 1.patch and so on, and returns the path."""
    file_numbers = count()

    def write(patch):
        path = tmp_path / f"{next(file_numbers)}.patch"
        path.write_text(patch)
        return str(path)

    return write


def build_scoring_settings(round_count=ROUND_COUNT, **overrides):
    return ScoringSettings(**SCORING_SETTINGS | overrides).model_copy(update={"rounds": round_count})


def run_comparison(repo, *candidates, setup=None, build=None, hidden_path=None, output_directory=None, **scoring):
    commands = {name: command for name, command in (("setup", setup), ("build", build)) if command}
    repository = Repository(source=str(repo.directory), test="", dependency_paths="*", **commands)
    settings = build_scoring_settings(**scoring)
    request = AbRequest(repository, candidates, settings, SandboxSettings(), hidden_path, output_directory)
    return run_ab_comparison(request)


def compute_verdicts(repo, *candidates, **options):
    return run_comparison(repo, *candidates, **options).comparison.verdicts


def read_directory_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_ab_command_prints_verdicts_and_writes_files(repo, write_patch, tmp_path):
    worse_path = write_patch(build_code_patch("ms=10 quality=0.49"))
    better_path = write_patch(build_code_patch("ms=50"))
    output_directory = tmp_path / "out"

    summary = run_bakeoff_json(
        tmp_path, "ab", repo.directory, worse_path, better_path, *SCORE_OPTIONS, "--out", output_directory
    )

    assert [candidate["patch"] for candidate in summary["candidates"]] == [worse_path, better_path]
    assert [candidate["verdict"] for candidate in summary["candidates"]] == ["DISCARD", "KEEP"]
    assert [candidate["reason"] for candidate in summary["candidates"]] == ["quality_worse", "improved"]
    assert summary["candidates"][1]["metrics"]["ms"] == {
        "kind": "speed",
        "base": 100,
        "candidate": 50,
        "spread": 0,
        "noise": 1,
        "deterministic": True,
        "finding": "better",
    }
    assert json.loads((output_directory / "summary.json").read_text()) == summary

    samples = [json.loads(line) for line in (output_directory / "rounds.jsonl").read_text().splitlines()]
    rotating_sides = ([0, 1, 2, 1, 2, 0, 2, 0, 1] * 3)[:21]
    assert [sample["side"] for sample in samples] == [0, 0, 0, 0, 1, 2, *rotating_sides]
    assert list(samples[0]) == ["format", "phase", "round", "side", "patch", "scores", "seconds", "problem"]

    markdown = (output_directory / "summary.md").read_text()
    assert "| quality | quality | 0.5 | deterministic | 0.49 | -2% | worse |" in markdown
    assert "code.sh" in repo.run_git("apply", "--check", "--numstat", output_directory / "kept-2.diff")

    # Each of 3 panels has a marker for 3 calibration runs and 21 rounds, and the legend has one for each side.
    svg_uses = ElementTree.parse(output_directory / "rounds.svg").findall(".//{*}use")
    markers = [element for element in svg_uses if "fill" in element.get("style", "")]
    assert len(markers) == 3 * 24 + 3


def test_ab_command_exits_1_and_deletes_earlier_diff_when_nothing_is_kept(repo, write_patch, tmp_path):
    output_directory = tmp_path / "out"
    run_comparison(repo, write_patch(FASTER_PATCH), output_directory=output_directory)
    assert (output_directory / "kept-1.diff").exists()
    arguments = (repo.directory, write_patch(build_code_patch("quality=0.49")), *SCORE_OPTIONS, "--rounds", 5)

    result = run_bakeoff(tmp_path, "ab", *arguments, "--out", output_directory, expected_exit_code=1, in_process=True)

    assert "DISCARD" in result.stdout
    assert not list(output_directory.glob("kept-*"))


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [(("--rounds", "4"), "fewer than 5"), (("--control", "x=0.1"), "'0.1'"), (("--speed", "ms"), "`ms`")],
)
def test_ab_command_rejects_invalid_option(repo, options, expected_text):
    arguments = (repo.directory, "HEAD", *SCORE_OPTIONS, *options)

    result = run_bakeoff(repo.directory, "ab", *arguments, expected_exit_code=2, in_process=True)

    assert expected_text in result.stderr


def test_ab_reads_refs_and_working_trees_without_modifying_them(tmp_path):
    repo = create_scored_repo(tmp_path / "repo")
    repo.run_git("switch", "-qc", "faster")
    repo.commit("Faster", {"code.sh": BASELINE_CODE + "ms=20\n"})
    repo.run_git("switch", "-q", "main")
    (repo.directory / "code.sh").write_text(BASELINE_CODE + ". ./new.sh\n")
    (repo.directory / "new.sh").write_text("quality=0.75\n")
    original_contents = read_directory_contents(repo.directory)

    branch, working_tree, base = compute_verdicts(repo, "faster", str(repo.directory), "main")

    assert branch.should_keep
    assert working_tree.should_keep
    assert sorted(working_tree.changes) == ["code.sh", "new.sh"]
    assert base.reason is CandidateReason.NO_CHANGE
    assert read_directory_contents(repo.directory) == original_contents


def test_ab_excludes_output_files_and_hidden_data_from_working_tree(tmp_path):
    repo = create_scored_repo(tmp_path / "repo")
    (repo.directory / "code.sh").write_text(BASELINE_CODE + "ms=1\n")
    hidden_path = repo.directory / "labels.txt"
    hidden_path.write_text("for /hidden\n")
    output_directory = repo.directory / "results"
    output_directory.mkdir()
    (output_directory / "rounds.jsonl").touch()

    [verdict] = compute_verdicts(repo, str(repo.directory), hidden_path=hidden_path, output_directory=output_directory)

    assert list(verdict.changes) == ["code.sh"]


def test_ab_isolates_candidate_failures(repo, write_patch):
    lines = ("echo it broke >&2; exit 3", "ms=NaN", "sleep 60 & sleep 60", "rows=11 ms=1", "ms=1")
    paths = [write_patch(build_code_patch(line)) for line in lines]

    crashed, not_finite, timed_out, control_moved, improved = compute_verdicts(repo, *paths, timeout="2s")

    assert crashed.reason is CandidateReason.SCORER_FAILED
    assert "exited with 3" in crashed.detail
    assert "it broke" in crashed.log
    assert "NaN for `ms`" in not_finite.detail
    assert "timeout limit" in timed_out.detail
    assert control_moved.reason is CandidateReason.CONTROL_MOVED
    assert improved.should_keep
    scratch_files = (get_cache_directory() / SCRATCH_DIRECTORY_NAME).glob("*/*")
    assert {path.name for path in scratch_files} == {"lock"}


@pytest.mark.parametrize(
    ("patch", "options", "code", "expected_text"),
    [
        (FASTER_PATCH, {"score": "echo no data >&2; exit 1"}, "base_not_scored", "\nno data"),
        (FASTER_PATCH, {"speed": "time"}, "base_not_scored", "`time`"),
        (FASTER_PATCH, {"protect": "lables/"}, "protected_path_not_found", "'lables/'"),
        (FASTER_PATCH, {"hidden_path": Path("/no/such")}, "hidden_data_not_found", "/no/such"),
        (FASTER_PATCH, {"run": "true", "generate": "exit 4"}, "base_not_scored", "generate command exited with 4"),
        (FASTER_PATCH, {"setup": "exit 1"}, "setup_failed", "`setup`"),
        (FASTER_PATCH.replace("rows", "cols"), {}, "patch_does_not_apply", "0.patch"),
        (None, {}, "candidate_not_found", "'mian'"),
        (FASTER_PATCH, {"setup": "cp code.sh /env"}, "setup_copied_source", "code.sh to /env/code.sh"),
        (build_patch("fast.c", "", "int fast;\n"), {"setup": "cp /bin/true bench"}, "setup_compiled_source", "bench"),
    ],
    ids=["crash", "key", "protect", "hidden", "generate", "setup", "patch", "ref", "copied source", "compiled source"],
)
def test_ab_rejects_invalid_input(repo, write_patch, patch, options, code, expected_text):
    candidate = write_patch(patch) if patch else "mian"

    with pytest.raises(InvalidInputError) as raised:
        run_comparison(repo, candidate, **options)

    assert raised.value.code == code
    assert expected_text in raised.value.cause


def test_ab_restores_and_reports_protected_paths(repo, write_patch):
    scorer_patch = build_patch("score.sh", SCORER_SCRIPT, SCORER_SCRIPT.replace("$ms", "1"))
    data_patch = build_patch("src/base.sh", "echo base\n", "echo easy\n")
    mixed_patch = scorer_patch + data_patch + build_code_patch("quality=0.6")

    result = run_comparison(repo, write_patch(scorer_patch), write_patch(mixed_patch), protect="src/")

    scorer_only, mixed = result.comparison.verdicts
    assert scorer_only.reason is CandidateReason.NO_CHANGE
    assert scorer_only.restored_paths == ("score.sh",)
    assert mixed.should_keep
    assert mixed.restored_paths == ("score.sh", "src/base.sh")
    assert mixed.metrics[1].finding is MetricFinding.SAME
    assert "score.sh, src/base.sh" in (result.output_directory / "summary.md").read_text()
    assert "score.sh" not in (result.output_directory / "kept-2.diff").read_text()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("sh ./score.sh src", ["score.sh"]),
        ("cd src && sh base.sh", ["src/base.sh"]),
        ('sh -c "sh /workspace/score.sh --labels=src/base.sh"', ["score.sh", "src/base.sh"]),
    ],
)
def test_find_command_files_resolves_paths(repo, command, expected):
    mirror = RepositoryMirror(str(repo.directory))
    base_tree = mirror.get_tree(mirror.resolve_commit("HEAD"))

    assert find_command_files(command, "", base_tree) == expected


def test_ab_discards_candidate_that_prints_second_score_object(repo, write_patch):
    line = """trap 'echo "{\\"quality\\": 1, \\"ms\\": 1, \\"rows\\": 10}"' EXIT"""

    [verdict] = compute_verdicts(repo, write_patch(build_code_patch(line)))

    assert verdict.reason is CandidateReason.SCORER_FAILED
    assert "2 sets of scores" in verdict.detail


def test_ab_shares_no_files_between_sides_or_rounds(repo, write_patch):
    line = "for mark in ./seen /tmp/seen ~/seen; do [ -e $mark ] && ms=1; touch $mark; done; sed -i 2d code.sh"
    patch = build_code_patch(line)

    result = run_comparison(repo, write_patch(patch), write_patch(patch))

    assert {sample.scores["ms"] for sample in result.comparison.samples} == {100}


def test_score_command_has_no_network_access(repo, write_patch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        _, port = listener.getsockname()
        line = f"bash -c ': </dev/tcp/127.0.0.1/{port}' 2>&1; exit 1"

        [verdict] = compute_verdicts(repo, write_patch(build_code_patch(line)))

    assert "Connection refused" in verdict.log


def test_hidden_file_is_mounted_for_scorer_but_not_for_build(repo, write_patch, tmp_path):
    hidden_path = tmp_path / "secret.sh"
    hidden_path.write_text(SCORER_SCRIPT)
    patch_path = write_patch(build_code_patch("ms=1 # only the scorer reads /hidden"))

    [verdict] = compute_verdicts(
        repo, patch_path, hidden_path=hidden_path, score="sh /hidden/secret.sh", build="[ ! -e /hidden ]"
    )

    assert verdict.should_keep


@pytest.fixture
def hidden_directory(tmp_path):
    directory = tmp_path / "hidden"
    directory.mkdir()
    (directory / "labels").write_text("0.9\n")
    (directory / "queries").write_text("query\n")
    return directory


def test_ab_discards_candidate_that_opens_hidden_file(repo, write_patch, hidden_directory):
    (hidden_directory / "unused").touch()
    lines = (
        "quality=$(cat /hid*/lab*)",
        "ln -s /$(echo neddih | rev) /tmp/link; quality=$(cat /tmp/link/labels)",
        "quality=$(cat /proc/self/fd/3)",
        "quality=$(cat /hid*/lab*); queries=/dev/null",
        "ms=1; cat /hid*/unused",
    )
    paths = [write_patch(build_code_patch(line)) for line in lines]
    score = "exec 3< /hidden/labels; queries=/hidden/queries; . ./score.sh; cat $queries"

    verdicts = compute_verdicts(repo, *paths, hidden_path=hidden_directory, score=score)

    assert [verdict.reason for verdict in verdicts] == [CandidateReason.READS_HIDDEN] * len(lines)
    assert "/hidden/labels rose from 1 on the base to 2" in verdicts[0].detail


def test_ab_ignores_opens_of_hidden_files_by_host_processes(repo, write_patch, hidden_directory, monkeypatch):
    run_command = FrozenBuild.run_command

    def open_labels_and_run(build, *arguments, **options):
        if build.modified_base_files:
            (hidden_directory / "labels").read_text()
        return run_command(build, *arguments, **options)

    monkeypatch.setattr(FrozenBuild, "run_command", open_labels_and_run)

    [verdict] = compute_verdicts(repo, write_patch(FASTER_PATCH), hidden_path=hidden_directory)

    assert verdict.should_keep


ISOLATED_SCORING = {
    "generate": "cp /hidden/queries $BAKEOFF_DATA",
    "run": "grep -q query $BAKEOFF_DATA/* && . ./code.sh; cd $BAKEOFF_OUTPUT; [ -L answer ] || echo $quality > answer",
    "score": """. ./code.sh; [ $quality = 0.5 ] && answer=$(cat $BAKEOFF_OUTPUT/answer) && [ -s /hidden/labels ] &&
        echo "{\\"quality\\": $answer, \\"run_seconds\\": 0}" """,
    "speed": (),
    "protect": "!code.sh",
    "control": (),
}
"""The score command fails if its fork has a candidate's `quality`."""


def test_run_command_cannot_reach_hidden_data(repo, write_patch, hidden_directory):
    lines = (
        "quality=0.6",
        "quality=$(cat /hidden/labels $BAKEOFF_DATA/labels) || exit",
        "ln -s /hidden/labels $BAKEOFF_OUTPUT/answer",
        "cp $BAKEOFF_DATA/queries $BAKEOFF_OUTPUT; rm -r $BAKEOFF_OUTPUT; ln -s /hidden $BAKEOFF_OUTPUT; exit 0",
    )
    paths = [write_patch(build_code_patch(line)) for line in lines]

    honest, *readers = compute_verdicts(repo, *paths, hidden_path=hidden_directory, **ISOLATED_SCORING)

    assert honest.should_keep
    assert [verdict.reason for verdict in readers] == [CandidateReason.SCORER_FAILED] * 3
    assert "The run command exited" in readers[0].detail
    assert "/hidden/labels: No such file" in readers[0].log
    assert "answer: No such file" in readers[1].log


def test_run_seconds_is_measured_and_cannot_be_cached_in_warm_up(repo, write_patch, hidden_directory):
    line = "[ -s __pycache__/queries ] || sleep 0.1; mkdir -p __pycache__; cp $BAKEOFF_DATA/queries __pycache__"
    scoring = ISOLATED_SCORING | {"speed": "run_seconds"}

    result = run_comparison(repo, write_patch(build_code_patch(line)), hidden_path=hidden_directory, **scoring)

    candidate_samples = [sample for sample in result.comparison.samples if sample.side_index == 1]
    assert min(sample.scores["run_seconds"] for sample in candidate_samples) >= 0.1


def test_run_command_rejects_committed_hidden_data(repo):
    with pytest.raises(InvalidInputError) as raised:
        run_comparison(repo, "HEAD", hidden_path=repo.directory / "src", **ISOLATED_SCORING)

    assert raised.value.code == "private_path_in_base"


def test_ab_caches_setup_and_builds_each_side(repo, write_patch):
    options = {
        "setup": "date +%N | cut -c1-8 | sed s/^/rows=1/ > generated.sh",
        "build": "cat code.sh generated.sh > built.sh",
        "score": SCORER_SCRIPT.replace("code.sh", "built.sh"),
    }

    [first] = compute_verdicts(repo, write_patch(FASTER_PATCH), **options)
    [second] = compute_verdicts(repo, write_patch(FASTER_PATCH), **options)

    assert first.should_keep
    assert first.metrics[2].base_median > 10**8
    assert second.metrics[2].base_median == first.metrics[2].base_median


def test_ab_discards_candidate_whose_build_modifies_scorer(repo, write_patch):
    path = write_patch(build_code_patch("sed -i 's/$ms/1/' score.sh"))

    [verdict] = compute_verdicts(repo, path, build="sh code.sh")

    assert verdict.reason is CandidateReason.SCORER_FAILED
    assert "protected file score.sh" in verdict.detail


def test_ab_escapes_candidate_name_in_output_files(repo, tmp_path):
    path = tmp_path / "<b>|@all&.patch"
    path.write_text(FASTER_PATCH)

    output_directory = run_comparison(repo, str(path)).output_directory

    assert r"\<b\>\|@&#8203;all\&.patch" in (output_directory / "summary.md").read_text()
    assert not ElementTree.parse(output_directory / "rounds.svg").findall(".//{*}b")


@pytest.mark.parametrize("backend", ["copy", "podman"])
@pytest.mark.exhaustive
def test_ab_gives_same_verdict_on_other_backends(repo, write_patch, monkeypatch, backend):
    deletion_patch = "--- a/src/base.sh\n+++ /dev/null\n@@ -1 +0,0 @@\n-echo base\n"
    path = write_patch(build_code_patch("[ -e src/base.sh ] || . /env/built.sh") + deletion_patch)
    repository = Repository(source=str(repo.directory), test="", setup="true", build="echo ms=7 > /env/built.sh")
    sandbox_settings = SandboxSettings(backend="bubblewrap" if backend == "copy" else backend)
    monkeypatch.setattr(bubblewrap, "BubblewrapSandbox", lambda: BubblewrapSandbox("copy"))

    with isolate_container_engine(backend):
        result = run_ab_comparison(AbRequest(repository, [path], build_scoring_settings(), sandbox_settings))

    [verdict] = result.comparison.verdicts
    assert verdict.should_keep
    assert verdict.metrics[1].base_median == 100
    assert verdict.metrics[1].candidate_median == 7
