"""`suite review`, through its server and a real browser."""

from urllib.parse import urljoin, urlsplit

import pytest
from playwright.sync_api import expect

from gates.registration.records import Registration
from gates.review.authors.app import serve_author_reviews
from gates.review.authors.attribution import Author
from gates.review.authors.links import get_or_create_author_link_paths
from gates.review.server.listener import ReviewServerConfig
from harness.errors import InvalidInputError
from harness.storage.ledger_snapshot import LedgerSnapshot
from harness.storage.tasks import get_task
from reports.declared import read_declared_facts
from reports.findings.builder import build_report
from suites.editing.edits import drop_task, edit_statement
from suites.tasks.approvals import hash_oracle
from suites.tasks.listing import read_required_tests
from tests.support.authors import AUTHOR_BY_TASK, HTML_MARKUP
from tests.support.review import launch_chromium, send_request, serve_reviews
from tests.support.tasks import build_stub_task

pytestmark = pytest.mark.slow

expect.set_options(timeout=30_000)

SUBCOMMAND = ("suite", "review")
NEW_REQUEST = "Multiplying by four\n\n`quadruple(3)` should return 12."


@pytest.fixture
def page():
    """An uncaught JavaScript error fails the test."""
    with launch_chromium() as browser:
        page = browser.new_page()
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert errors == []


def test_seal_reflects_edit_waiver_and_drop(builder, trial, page):
    original_task = get_task(trial.ledger, "quadruple")
    with serve_reviews(trial, subcommand=SUBCOMMAND) as (links, _):
        page.goto(links["Ana Ruiz"])
        expect(page.locator("#progress-label")).to_have_text("3 of 3 left")
        expect(page.locator("#request-text")).to_contain_text(HTML_MARKUP)
        expect(page.locator("#tests")).to_contain_text(HTML_MARKUP)
        expect(page.locator("#fix-files")).to_contain_text("return value * 4")
        expect(page.get_by_label("test_helper")).to_be_disabled()

        # The draft survives a conflicting edit, and is saved only once the author has seen that edit.
        page.locator("#edit").click()
        page.locator("#request").fill(NEW_REQUEST)
        edit_statement(trial, original_task, "A statement from another tab")
        page.locator("#save").click()
        expect(page.locator("#draft-conflict")).to_be_visible()
        expect(page.locator("#request-text")).to_have_text("A statement from another tab")
        page.locator("#save").click()
        expect(page.locator("#editor")).to_be_hidden()

        page.get_by_label("test_zero").uncheck()
        expect(page.locator("#test-count")).to_have_text("1 of 3")
        page.locator("#approve").click()
        expect(page.locator("#request-text")).to_contain_text("triple")
        page.locator("#drop").click()
        page.locator("#confirm-drop").click()
        expect(page.locator("#progress-label")).to_have_text("1 of 3 left")

        builder.register()
        page.reload()
        expect(page.locator("#notice")).to_contain_text("sealed")
        expect(page.locator("#approve, #drop, #edit, #tests input:enabled").filter(visible=True)).to_have_count(0)
        assert page.title() == "Your tasks"

    sealed_tasks = trial.ledger.find_last_record(Registration).terms.tasks
    task = get_task(trial.ledger, "quadruple")
    assert list(sealed_tasks) == ["double", "quadruple", "quintuple"]
    assert task.statement.startswith(sealed_tasks["quadruple"].statement)
    assert trial.blobs.get_text(task.statement).startswith(NEW_REQUEST)
    assert hash_oracle(task).startswith(sealed_tasks["quadruple"].oracle)
    assert read_required_tests(trial, task).fail_to_pass == ("test_positive",)

    snapshot = LedgerSnapshot(trial.ledger, len(trial.ledger.read_lines()))
    report, _ = build_report(snapshot, read_declared_facts(trial))
    counts = report.approvals.model_dump(include={"sealed", "tasks", "approved", "edited", "dropped"})
    assert counts == {"sealed": True, "tasks": 3, "approved": 1, "edited": 1, "dropped": 1}


def test_link_opens_only_own_tasks_until_it_is_replaced(trial):
    with serve_reviews(trial, subcommand=SUBCOMMAND) as (links, _):
        assert list(links) == ["Ana Ruiz", "Bo Chen"]
        ana_link, bo_link = links.values()
        head_hash = trial.ledger.read_head_hash()
        response = send_request(f"{ana_link}tasks/double")
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        body = {"version": response.content["version"], "request": "New", "test_ids": [], "is_required": False}

        assert [task["id"] for task in send_request(f"{bo_link}status").content["tasks"]] == ["quintuple"]
        missing_response = send_request(f"{bo_link}tasks/missing")
        responses = [send_request(f"{bo_link}tasks/double{suffix}") for suffix in ("", "/code")]
        for action in ("approve", "statement", "tests", "drop"):
            responses.append(send_request(f"{bo_link}tasks/double/{action}", body))
        assert {response.status for response in responses} == {404}
        assert {response.content for response in responses} == {missing_response.content}
        assert send_request(f"{ana_link}tasks/double/drop", body, {"Sec-Fetch-Site": "cross-site"}).status == 403
        assert send_request(f"{ana_link}tasks/double/drop", {}).status == 400
        assert trial.ledger.read_head_hash() == head_hash

        authors = [Author("Ana Ruiz", "ana@example.com"), Author("Bo Chen", "bo@example.com")]
        paths = get_or_create_author_link_paths(trial, authors, relinked_labels=["Bo Chen"])
        assert paths["Ana Ruiz"] == urlsplit(ana_link).path
        assert send_request(f"{ana_link}tasks/double/approve", body).status == 200
        assert send_request(f"{bo_link}status").status == 404
        assert send_request(urljoin(bo_link, f"{paths['Bo Chen']}status")).status == 200


def test_server_does_not_start_without_authors(trial):
    def get_error_code(*relinked_labels):
        with pytest.raises(InvalidInputError) as raised:
            serve_author_reviews(trial, ReviewServerConfig("127.0.0.1", 0), relinked_labels, pytest.fail, pytest.fail)
        return raised.value.code

    assert get_error_code("Nobody") == "author_not_found"
    for task_id in AUTHOR_BY_TASK:
        drop_task(trial, task_id, "")
    assert get_error_code() == "no_tasks"
    trial.ledger.append(build_stub_task("added", 1, 1))
    assert get_error_code() == "no_authors"
