from decimal import Decimal
from xml.etree import ElementTree

import matplotlib
import pytest

from harness.scoring.comparison import CALIBRATION_RUNS, CandidateVerdict, ScoreComparison, ScoreSample
from harness.scoring.decision import CandidateReason
from harness.scoring.plot import render_rounds_plot
from harness.scoring.settings import ScoringSettings

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error")]


def build_comparison(key="ms", score="100", round_count=5):
    scores = {key: Decimal(score)}
    samples = [ScoreSample(0, "calibration", number + 1, scores, 0) for number in range(CALIBRATION_RUNS)]
    for round_number in range(1, round_count + 1):
        samples += [ScoreSample(side_index, "round", round_number, scores, 0) for side_index in (0, 1)]
    verdict = CandidateVerdict(CandidateReason.NO_GAIN, "", {}, ())
    return ScoreComparison(ScoringSettings(score="true", speed=key, rounds=5), [verdict], samples)


def extract_labels(svg):
    return [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]


@pytest.mark.parametrize(
    ("name", "expected"),
    [(r"$\frac$ <b>&", r"$\frac$ <b>&"), ("a\x1b\n\udcffb", "a???b"), ("変更", "変更")],
    ids=["markup", "unprintable", "missing glyph"],
)
def test_plot_renders_names_as_text(name, expected):
    labels = extract_labels(render_rounds_plot(build_comparison(), [name]))

    assert f"DISCARD: {expected}" in labels


def test_plot_renders_metric_key_as_text():
    labels = extract_labels(render_rounds_plot(build_comparison(key="$a^$"), ["patch"]))

    assert "$a^$ (less is better)" in labels


@pytest.mark.parametrize(("score", "round_count"), [("0", 5), ("-3", 5), ("1e300", 5), ("1e-300", 5), ("100", 0)])
def test_plot_handles_degenerate_scores(score, round_count):
    svg = render_rounds_plot(build_comparison(score=score, round_count=round_count), ["patch"])

    assert "base alone" in extract_labels(svg)


def test_plot_neither_reads_nor_changes_matplotlib_settings():
    expected_svg = render_rounds_plot(build_comparison(), ["patch"])

    with matplotlib.rc_context({"font.size": 30, "axes.grid": True}):
        svg = render_rounds_plot(build_comparison(), ["patch"])

        assert matplotlib.rcParams["font.size"] == 30
    assert svg == expected_svg
