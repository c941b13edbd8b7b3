"""A whole trial in stored format 1. Never rewrite the archive: add another for a new format."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.cli import run_bakeoff, run_bakeoff_json

pytestmark = pytest.mark.slow

ARCHIVE_PATH = Path(__file__).with_name("format-1.tar.gz")
PYTHON_API_PAGE = Path(__file__).parents[2] / "docs/python.md"


@pytest.fixture
def trial_directory(tmp_path):
    shutil.unpack_archive(ARCHIVE_PATH, tmp_path, filter="data")
    return tmp_path / "trial"


def test_stored_trial_gives_the_same_result_and_verifies(trial_directory):
    expected = json.loads((trial_directory / "expected.json").read_text())
    result = run_bakeoff_json(trial_directory, "gate", "3")
    assert result["difference"] == pytest.approx(expected.pop("difference"))
    assert {key: result[key] for key in expected} == expected
    assert result["attempts_run"] == 0
    assert run_bakeoff_json(trial_directory, "gate", "2")["reviews_done"] == 8

    run_bakeoff(trial_directory, "report", "--no-pdf", "--internal")
    seal = (trial_directory / "seal").read_text()
    assert run_bakeoff_json(trial_directory, "verify", "--regrade", "--seal", seal)["ok"]


def test_documented_python_example_runs_on_the_stored_trial(trial_directory, tmp_path, monkeypatch, capsys):
    trial_directory.rename(tmp_path / "bakeoff-demo")
    monkeypatch.chdir(tmp_path)
    rows = [f"t{index},0,1\n" for index in range(20)]
    Path("results.csv").write_text("".join(["task,ours,vendor\n", *rows]))
    [example] = re.findall(r"(?s)```python\n(.*?)```", PYTHON_API_PAGE.read_text())

    exec(example)

    assert re.search(r"(?ms)^CAPABILITY .*^challenger_wins EXPLORATORY", capsys.readouterr().out)
