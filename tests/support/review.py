"""Review sets built without running an agent, the review server, an HTTP client and a browser."""

import json
import shutil
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager
from datetime import UTC, datetime
from http.client import HTTPMessage
from pathlib import Path
from typing import Any, NamedTuple

from gates.review.set_builder import build_review_set
from gates.review.state import get_current_review_set, read_unblinding_key
from harness.git.changes import format_patch
from harness.git.trees import REGULAR_FILE_MODE, GitFile
from harness.storage.attempts import Attempt, AttemptCaptured, AttemptStarted
from harness.storage.tasks import Task
from harness.trial import Trial
from harness.workspace.factory import WorkspaceFactory
from tests.support.cli import BAKEOFF_EXECUTABLE
from tests.support.fork_server import start_forked_command
from tests.support.processes import wait_until
from tests.support.tasks import build_task
from tests.support.trials import TrialBuilder

INCUMBENT = "aardvark"
CHALLENGER = "zebracorp"
CHALLENGER_MODEL = "zebra-large-2026-09-01"
_CHROMIUM_OPTIONS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
)


class HttpResponse(NamedTuple):
    """A response's status code, headers and body. `content` is parsed if the body is JSON, and is text otherwise."""

    status: int
    headers: HTTPMessage
    content: Any


def commit_files(directory, files):
    """Initialize a repository in `directory`, commit `files` (path to text), and return the commit id."""
    for path, text in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(text)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (("init", "-q"), ("add", "-A"), (*identity, "commit", "-qm", "Start")):
        subprocess.run(["git", *command], cwd=directory, check=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=directory, text=True).strip()


def create_review_trial(directory: Path, source: Path, task_specs, *, repository_settings=None, **gate_2) -> Trial:
    """Return a trial on the repository `source`, with an open review set.

    `task_specs` holds one (base commit, statement, {agent: {path: new text or None}}) for each task. The first agent
    is the incumbent. `gate_2` holds the settings of that section.
    """
    incumbent, *challengers = task_specs[0][2]
    agents = {incumbent: {"side": "incumbent", "command": "true"}}
    for challenger in challengers:
        agents[challenger] = {"side": "challenger", "command": "true", "model": CHALLENGER_MODEL}
    protocol = {
        "repositories": {"app": {"source": str(source), "test": "true {junit}", **(repository_settings or {})}},
        "agents": agents,
        "gate_2": {"tasks": len(task_specs), **gate_2},
    }
    trial = TrialBuilder(directory, protocol).open_trial()
    workspace_factory = WorkspaceFactory.from_trial(trial)
    empty_blob = trial.blobs.put("")
    date = datetime(2026, 1, 1, tzinfo=UTC)
    tasks = []
    attempts = []
    for index, (base_commit, statement, files_by_agent) in enumerate(task_specs):
        commits = {"commit": "", "base_commit": base_commit, "environment_commit": base_commit}
        statement_blob = trial.blobs.put(statement)
        task = build_task(f"task-{index}", "app", index, date, empty_blob, statement=statement_blob, **commits)
        tasks.append(task)
        for agent, files in files_by_agent.items():
            changes = {
                path: None if text is None else GitFile(REGULAR_FILE_MODE, text.encode())
                for path, text in files.items()
            }
            diff_blob = trial.blobs.put(format_patch(workspace_factory.get_base_tree(task), changes))
            attempts.append(_build_attempt(task, agent, diff_blob, empty_blob))
    configurations = {agent: f"hash of {agent}" for agent in agents}
    review_set = build_review_set(trial, trial.protocol.gate_2, tasks, attempts, configurations)
    trial.ledger.append(*tasks, review_set)
    return trial


def _build_attempt(task: Task, agent: str, diff_blob: str, empty_blob: str) -> Attempt:
    start = AttemptStarted(
        attempt=f"{task.id}-{agent}",
        task=task.id,
        agent=agent,
        run=1,
        configuration="",
        conditions="",
        purpose="gate_2",
        split="held_out",
        simulated=False,
    )
    capture = AttemptCaptured(
        attempt=start.attempt,
        diff=diff_blob,
        stdout=empty_blob,
        stderr=empty_blob,
        exit_code=0,
        stopped_by=None,
        seconds=1,
    )
    return Attempt(start, 0, capture=capture)


def read_agent_by_item(trial: Trial) -> dict[str, str]:
    """Return the agent of each review item, from the blinding key. Only a test may read it while the set is open."""
    key = read_unblinding_key(trial, get_current_review_set(trial.ledger).review_set)
    return {item_id: origin.agent for item_id, origin in key.origins.items()}


@contextmanager
def serve_reviews(trial: Trial, *options, port=0, subcommand=("review", "serve")):
    """Run `bakeoff review serve` or another `subcommand`, and yield the links and the server's process."""
    command = [BAKEOFF_EXECUTABLE, "-C", trial.directory, *subcommand, "--json"]
    with start_forked_command([*command, "--port", port, *options]) as server:
        wait_until(lambda: "\n" in server.read_stream("stdout") or not server.process.is_alive(), timeout=120)
        assert server.process.is_alive(), server.read_stream("stderr")
        try:
            yield json.loads(server.read_stream("stdout").splitlines()[0])["links"], server.process
        finally:
            server.process.terminate()
            server.wait_for_exit()


def send_request(url, body=None, headers=None, context=None) -> HttpResponse:
    """GET `url`, or POST `body` as JSON. An error status does not raise. `context` is an `ssl.SSLContext`."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json", **(headers or {})})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    try:
        response = opener.open(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        text = response.read().decode()
    content = json.loads(text) if "json" in response.headers["Content-Type"] else text
    return HttpResponse(response.status, response.headers, content)


@contextmanager
def launch_chromium():
    """Yield a Playwright browser that runs the system's Chromium."""
    from playwright.sync_api import sync_playwright  # Lazy: most importers of this module need no browser.

    candidates = [shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome")]
    executable = next((path for path in candidates if path), None)
    assert executable, "Chromium is missing: run scripts/setup"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=_CHROMIUM_OPTIONS)
        yield browser
        browser.close()
