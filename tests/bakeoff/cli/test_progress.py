"""How a batch's progress appears in a log and on a terminal."""

import pty
import re
import sys

import pytest

from bakeoff.cli import progress
from harness.utils.activity import set_current_step, track_activity
from harness.utils.progress import ProgressStatus
from tests.support.processes import wait_until

TERMINAL_SCRIPT = """
from bakeoff.cli.progress import open_progress_display
from harness.utils.progress import ProgressStatus

with open_progress_display() as reporter:
    reporter.begin("Attempts [b]", 4)
    reporter.set_status_provider(lambda: ProgressStatus(2, 0, None, 61))
    reporter.advance("t1")
"""


def test_progress_display_logs_escaped_lines_and_heartbeats(capsys, monkeypatch):
    monkeypatch.setattr(progress, "PROGRESS_HEARTBEAT_SECONDS", 0.05)
    summary = "[1/240 done, 8 running, 1 error, 1,234.50 spent, 1:01:40 left]"
    lines = []

    def has_heartbeat():
        lines.extend(capsys.readouterr().err.splitlines())
        return summary in lines

    with progress.open_progress_display() as reporter:
        reporter.begin("Attempts", 240)
        reporter.set_status_provider(lambda: ProgressStatus(8, 1, 1234.5, 3700))
        reporter.advance("t1 \x1b[2J")
        wait_until(has_heartbeat)
    assert "Attempts: 240 to do" in lines
    assert f"{summary} t1 \\x1b[2J" in lines


def test_progress_display_names_current_step_of_slow_item(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LOGGED_STEP_SECONDS", 0.02)
    lines = []

    def has_step_line():
        lines.extend(capsys.readouterr().err.splitlines())
        return any(line.startswith("sample 1a2b: running `setup` (0:00:") for line in lines)

    with progress.open_progress_display(), track_activity("sample 1a2b", "reading its history"):
        set_current_step("running `setup`")
        wait_until(has_step_line)
        bar_progress = progress.BarProgress()
        monkeypatch.setattr(progress, "DRAWN_STEP_SECONDS", 0)
        bar_progress.display.console.print(bar_progress.display.renderable)
        assert "sample 1a2b: running `setup`" in capsys.readouterr().err


@pytest.mark.slow
def test_progress_display_draws_bar_on_terminal(capfd, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert pty.spawn([sys.executable, "-c", TERMINAL_SCRIPT]) == 0
    assert re.search(r"Attempts \[b\] .* 1/4 done, 2 running, 0 errors, 0:01:01 left", capfd.readouterr().out)
