"""The files that `publish_report` writes."""

import csv
import zipfile

import pytest

from harness.errors import InvalidInputError
from reports.publish import publish_report
from tests.support.reports import SCENARIOS, ReportTrialBuilder
from tests.support.trials import PRIVATE_TEXT

pytestmark = pytest.mark.slow


def read_csv_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def reviewed_report_paths(get_scenario, tmp_path_factory):
    trial = get_scenario("review_time_worse").open_trial()
    return publish_report(trial, tmp_path_factory.mktemp("report"), include_pdf=False, include_bundle=True).paths


def test_publish_report_omits_private_text_and_paths(get_scenario, reviewed_report_paths):
    texts = [path.read_text() for key, path in reviewed_report_paths.items() if key != "bundle"]
    with zipfile.ZipFile(reviewed_report_paths["bundle"]) as bundle:
        texts += [bundle.read(name).decode() for name in bundle.namelist()]

    for text in texts:
        assert PRIVATE_TEXT not in text
        assert str(get_scenario("review_time_worse").directory) not in text


def test_publish_report_csv_reproduces_rates(reviewed_report_paths):
    outcomes = [row["outcome"] for row in read_csv_rows(reviewed_report_paths["csv"]) if row["claims"] == "1"]

    assert len(outcomes) == 240
    assert outcomes.count("resolved") == 3 * (16 + 30)


def test_publish_report_csv_omits_unfinished_comparison(get_scenario, tmp_path):
    paths = publish_report(get_scenario("unfinished").open_trial(), tmp_path, include_pdf=False).paths

    assert len(paths["csv"].read_text().splitlines()) == 1


def test_publish_report_removes_stale_pdf_and_replaces_stale_bundle(tmp_path):
    builder = SCENARIOS["not_registered"](tmp_path)
    paths = publish_report(builder.open_trial(), include_pdf=False, include_bundle=True).paths
    stale_pdf_path = paths["html"].with_suffix(".pdf")
    stale_pdf_path.write_text("pending")

    published = publish_report(builder.register().open_trial(), include_pdf=False)

    assert zipfile.Path(paths["bundle"], "report.json").read_text() == published.paths["json"].read_text()
    assert not stale_pdf_path.exists()


def test_publish_report_rejects_offer_for_unknown_agent(tmp_path):
    builder = ReportTrialBuilder(tmp_path)
    builder.protocol["costs"]["offers"]["vendr"] = {}

    with pytest.raises(InvalidInputError, match="'vendr'") as raised:
        publish_report(builder.open_trial())

    assert raised.value.code == "agent_not_found"


def test_publish_report_rejects_file_as_output_directory(get_scenario, tmp_path):
    file_path = tmp_path / "file"
    file_path.touch()

    with pytest.raises(InvalidInputError) as raised:
        publish_report(get_scenario("declined").open_trial(), file_path)

    assert raised.value.code == "output_directory_not_writable"


def test_report_command_writes_other_files_without_pango(get_scenario, tmp_path):
    (tmp_path / "weasyprint.py").write_text("print('advice')\nraise OSError('cannot load library')")

    result = get_scenario("declined").run_command_json(
        "report", "--out", tmp_path, expected_exit_code=3, env={"PYTHONPATH": str(tmp_path)}
    )

    assert result["code"] == "pdf_libraries_missing"
    assert "--no-pdf" in result["next"]
    assert "Declined" in (tmp_path / "report.html").read_text()
