"""The review page, in a real browser."""

import re
import time
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from gates.review.records import SubmittedReview
from gates.review.results import read_review_result
from gates.review.server.clock import HEARTBEAT_INTERVAL_SECONDS
from gates.review.state import get_current_review_set
from tests.support.review import CHALLENGER, INCUMBENT, launch_chromium, serve_reviews

pytestmark = pytest.mark.slow

expect.set_options(timeout=30_000)

# Sums the time for which the diff is visible. Comparing the server's clock with it does not depend on machine speed.
MEASURE_VISIBLE_TIME_SCRIPT = """addEventListener("DOMContentLoaded", () => {
  const review = document.getElementById("review");
  let visibleSince = null;
  const recordVisibility = (isVisible) => {
    const now = performance.now();
    if (visibleSince !== null) localStorage.visibleMs = Number(localStorage.visibleMs ?? 0) + now - visibleSince;
    visibleSince = isVisible ? now : null;
  };
  new MutationObserver(() => recordVisibility(!review.hidden)).observe(review, { attributes: true });
  addEventListener("pagehide", () => recordVisibility(false));
})"""
SET_TAB_HIDDEN_SCRIPT = """(isHidden) => {
  Object.defineProperty(document, "hidden", { value: isHidden, configurable: true });
  document.dispatchEvent(new Event("visibilitychange"));
}"""
SIMULATE_ACTIVITY_SCRIPT = "window.activityTimer = setInterval(() => dispatchEvent(new Event('wheel')), 50)"
COUNT_UNLABELLED_SCRIPT = """(controls) =>
  controls.filter((control) => !(control.ariaLabel || control.labels?.length || control.textContent.trim())).length"""
READING_SECONDS = 1.5
INTERRUPTION_SECONDS = 2.5
CLOCK_TOLERANCE_SECONDS = 1.4


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page in a new context. An uncaught JavaScript error fails the test."""
    with browser.new_context() as context:
        context.add_init_script(MEASURE_VISIBLE_TIME_SCRIPT)
        errors = []
        context.on("weberror", lambda event: errors.append(event.error))
        yield context.new_page()
        assert errors == []


def open_diff(page):
    page.locator("#resume").click()
    expect(page.locator("#review")).to_be_visible()


def submit_review(page, verdict_key="1"):
    """Fill in and submit the form by keyboard. The repeated submission must have no effect."""
    for key in (verdict_key, "6", "Control+Enter", "Control+Enter"):
        page.keyboard.press(key)
    expect(page.locator("#overlay-title")).to_have_text(re.compile("Review saved|All done"))


def assert_overlay_visible(page, title):
    expect(page.locator("#overlay-title")).to_have_text(title)
    expect(page.locator("#review")).to_be_hidden()


def format_traffic(requests):
    """Return the URL, response headers and response body of every request."""
    responses = [request.response() for request in requests]
    return "".join(f"{response.url} {response.all_headers()} {response.text()}" for response in responses)


def test_page_completes_review_set_without_revealing_names(trial, page):
    requests = []
    page.on("requestfinished", lambda request: requests.append(request))
    with serve_reviews(trial) as (links, _):
        for link, verdict_key in zip(links.values(), "123", strict=True):
            requests.clear()
            page.goto(link)
            for _ in range(4):
                open_diff(page)
                expect(page.locator("#statement")).to_contain_text("<script>")
                expect(page.locator("#files")).to_contain_text("<img src=x")
                submit_review(page, verdict_key)
            assert_overlay_visible(page, "All done. Thank you!")
            assert page.title() == "Blind review"

            traffic = format_traffic(requests)
            assert "widen the step" in traffic
            assert all(request.url.startswith(link) for request in requests)
            assert not re.search(rf"{INCUMBENT}|zebra|task-\d", traffic, re.IGNORECASE)

    result = read_review_result(trial.ledger, CHALLENGER)
    assert result.reviews_done == 12
    assert len(trial.ledger.read_records(SubmittedReview)) == 12
    assert result.findings.agreement.raw == 0


def test_page_keeps_time_and_draft_across_interruptions(trial, page):
    with serve_reviews(trial) as (links, server):
        page.goto(links["Ana"])
        time.sleep(INTERRUPTION_SECONDS)
        open_diff(page)
        page.keyboard.press("r")
        page.get_by_label("Note (optional)").fill("<b>half done</b>")
        time.sleep(READING_SECONDS)

        page.get_by_role("button", name="Pause").click()
        assert_overlay_visible(page, "Paused")
        time.sleep(INTERRUPTION_SECONDS)
        open_diff(page)
        time.sleep(READING_SECONDS)

        page.reload()
        assert_overlay_visible(page, "Paused")
        time.sleep(INTERRUPTION_SECONDS)
        open_diff(page)

        page.evaluate(SET_TAB_HIDDEN_SCRIPT, True)
        assert_overlay_visible(page, "Paused")
        time.sleep(INTERRUPTION_SECONDS)
        page.evaluate(SET_TAB_HIDDEN_SCRIPT, False)
        expect(page.locator("#review")).to_be_visible()

        page.wait_for_event("response", lambda response: response.url.endswith("/heartbeat"))
        server.kill()
        assert_overlay_visible(page, "The server does not answer")

    time.sleep(INTERRUPTION_SECONDS)
    with serve_reviews(trial, port=urlsplit(links["Ana"]).port) as (links_after_restart, _):
        assert links_after_restart == links
        open_diff(page)
        submit_review(page)

    (review,) = trial.ledger.read_records(SubmittedReview)
    visible_seconds = page.evaluate("localStorage.visibleMs / 1000")
    # The wait for a heartbeat adds between zero and one more interval, depending on the phase of the page's timer.
    assert review.seconds > 2 * READING_SECONDS + HEARTBEAT_INTERVAL_SECONDS
    assert review.seconds == pytest.approx(visible_seconds, abs=CLOCK_TOLERANCE_SECONDS)
    assert trial.blobs.get_text(review.note) == "<b>half done</b>"


def test_page_stops_clock_on_second_tab_and_on_idle_timeout(create_single_task_trial, page):
    with serve_reviews(create_single_task_trial(idle_after="1s")) as (links, _):
        second_page = page.context.new_page()
        for tab in (page, second_page):
            tab.add_init_script(SIMULATE_ACTIVITY_SCRIPT)
            tab.goto(links["reviewer-1"])
            open_diff(tab)
        assert_overlay_visible(page, "Open in another tab")

        second_page.evaluate("clearInterval(activityTimer)")
        assert_overlay_visible(second_page, "Paused while you were away")


def test_page_supports_navigation_search_and_recusal(trial, page):
    """The steps share one test, because starting the server is slow."""
    with serve_reviews(trial) as (links, _):
        page.goto(links["Bo"])
        open_diff(page)
        check_context_expansion(page)
        check_folded_files(page)
        check_repository_search(page)
        check_controls_have_labels(page)
        check_responsive_layout(page)

        page.get_by_role("button", name="Wrote the real fix?").click()
        page.get_by_role("button", name="Step aside", exact=True).click()
        assert_overlay_visible(page, "You stepped aside")
    assert get_current_review_set(trial.ledger).required_review_count == 10


def check_context_expansion(page):
    file_panel = page.get_by_role("region", name="app/steps.py")
    expect(file_panel.locator("mark")).to_have_count(2)
    expect(file_panel).not_to_contain_text("step_15")
    file_panel.get_by_label("Show the previous 20 lines").click()
    page.keyboard.press("s")
    expect(file_panel.locator(".split")).to_contain_text("step_15")


def check_folded_files(page):
    file_panel = page.get_by_role("region", name="uv.lock")
    expect(file_panel).to_have_count(0)
    page.get_by_role("button", name="1 file folded away").click()
    page.get_by_label("Show or hide uv.lock").click()
    expect(file_panel).to_contain_text("version = 2")


def check_repository_search(page):
    page.keyboard.press("/")
    page.keyboard.type("needle")
    page.locator("#search-results .excerpt").click()
    expect(page.locator("#viewer .search-match")).to_have_text("NEEDLE = 'in the base'")
    page.keyboard.press("Escape")
    expect(page.get_by_role("region", name="app/steps.py")).to_be_visible()


def check_controls_have_labels(page):
    assert page.locator("button, input, textarea, progress").evaluate_all(COUNT_UNLABELLED_SCRIPT) == 0


def check_responsive_layout(page):
    page.keyboard.press("r")
    code_box = page.get_by_role("region", name="app/steps.py").bounding_box()
    form_box = page.locator("#form").bounding_box()
    assert 700 < code_box["x"] + code_box["width"] <= form_box["x"]

    page.keyboard.press("Escape")
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
