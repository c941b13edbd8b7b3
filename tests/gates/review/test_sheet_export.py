"""Exporting diffs and sheets, and importing the filled sheets."""

import csv
import subprocess

import pytest

from gates.review.results import read_review_result
from gates.review.sheet_export import export_review_sheets
from gates.review.sheet_import import import_review_sheets
from harness.errors import InvalidInputError
from tests.support.review import CHALLENGER, INCUMBENT, read_agent_by_item


def fill_sheet(path, minutes_by_item):
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    with path.open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"minutes": minutes_by_item[row["diff"]], "verdict": "merge"} for row in rows)


def test_export_contains_no_agent_name(trial, tmp_path):
    export_review_sheets(trial, tmp_path / "out")
    exported_text = "\n".join(f"{path.name} {path.read_text()}" for path in (tmp_path / "out").glob("*/*")).lower()
    assert "widen the step" in exported_text
    assert INCUMBENT not in exported_text
    assert "zebra" not in exported_text


def test_exported_diff_applies_to_base_commit(trial, source_repository, tmp_path):
    directories = export_review_sheets(trial, tmp_path / "out")
    (diff_path,) = directories["Ana"].glob("001-*.diff")
    subprocess.run(["git", "apply", "--check", diff_path], cwd=source_repository.directory, check=True)


def test_exported_sheets_import_once_as_declared_reviews(trial, tmp_path):
    minutes_by_agent = {INCUMBENT: 20, CHALLENGER: 30}
    minutes_by_item = {item_id: minutes_by_agent[agent] for item_id, agent in read_agent_by_item(trial).items()}
    sheet_paths = [directory / "sheet.csv" for directory in export_review_sheets(trial, tmp_path / "out").values()]
    for path in sheet_paths:
        fill_sheet(path, minutes_by_item)

    assert import_review_sheets(trial, sheet_paths) == 12
    assert import_review_sheets(trial, sheet_paths) == 0

    result = read_review_result(trial.ledger, CHALLENGER)
    assert result.declared_reviews == 12
    assert result.findings.ratio.estimate == pytest.approx(1.5)


def test_export_rejects_nonempty_directory(trial):
    with pytest.raises(InvalidInputError) as raised:
        export_review_sheets(trial, trial.directory)
    assert raised.value.code == "output_directory_not_empty"
