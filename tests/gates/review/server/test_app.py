"""The review server, over HTTP on the loopback interface."""

import re
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from importlib.resources import files
from urllib.parse import urljoin, urlsplit

import pytest

from gates.review.records import SubmittedReview
from gates.review.server import listener
from gates.review.server.links import replace_reviewer_link
from gates.review.state import get_current_review_set
from harness.errors import InvalidInputError
from tests.support.review import send_request, serve_reviews
from tests.support.trials import copy_trial

pytestmark = pytest.mark.slow

FORM_VALUES = {"verdict": "merge", "guess": "unsure"}


@pytest.fixture(scope="module")
def served_trial(template_trial, tmp_path_factory):
    return copy_trial(template_trial, tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def links(served_trial):
    """The reviewers' links to a server that runs on `served_trial`."""
    with serve_reviews(served_trial) as (links, _):
        yield links


@pytest.fixture
def base_tree_url(links):
    """The URL prefix of the base tree routes, for an item whose clock is running."""
    item_id = start_clock(links["Ana"])["item_id"]
    return f"{links['Ana']}base/{item_id}/"


def start_clock(link):
    """Start the clock of the reviewer's current item, and return the request's body."""
    body = {"item_id": send_request(link + "status").content["item_id"], "tab_id": "test"}
    send_request(link + "start", body)
    return body


def get_startup_error_code(trial, **config):
    with pytest.raises(InvalidInputError) as raised:
        listener.serve_reviews(trial, listener.ReviewServerConfig(host="127.0.0.1", **config), print, print)
    return raised.value.code


def test_server_listens_on_loopback_by_default(links):
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/r/[0-9a-f]{40}/", links["Ana"])


def test_server_sets_security_headers_on_every_response(links):
    link = links["Ana"]
    diff_url = f"{link}diff/{start_clock(link)['item_id']}"
    for url in (link, link.rstrip("/"), link + "page/main.js", diff_url, link + "missing", urljoin(link, "/")):
        headers = send_request(url).headers
        assert headers["Cache-Control"] == "no-store"
        assert headers["Referrer-Policy"] == "no-referrer"
        assert "noindex" in headers["X-Robots-Tag"]
        assert "default-src 'none'" in headers["Content-Security-Policy"]


@pytest.mark.parametrize("header", ["Content-Length", "ETag", "Last-Modified"])
def test_diff_response_omits_identifying_header(links, header):
    link = links["Ana"]
    response = send_request(f"{link}diff/{start_clock(link)['item_id']}")
    assert response.status == HTTPStatus.OK
    assert header not in response.headers


def test_page_assets_contain_no_common_agent_name():
    for asset in (files("gates.review.server") / "page").iterdir():
        assert not re.search("ours|theirs|vendor|incumbent|challenger|claude|codex", asset.read_text(), re.IGNORECASE)


def test_diff_route_serves_only_first_item_of_queue(served_trial, links):
    start_clock(links["Ana"])
    queue = get_current_review_set(served_trial.ledger).review_set.queues[0]
    statuses = [send_request(f"{links['Ana']}diff/{item_id}").status for item_id in queue]
    assert statuses == [HTTPStatus.OK, HTTPStatus.CONFLICT, HTTPStatus.CONFLICT, HTTPStatus.CONFLICT]


def test_diff_route_rejects_item_started_by_another_reviewer(links):
    item_id = start_clock(links["Ana"])["item_id"]
    assert send_request(f"{links['Bo']}diff/{item_id}").status == HTTPStatus.CONFLICT


def test_server_rejects_unknown_token(links):
    invalid_link = links["Ana"][:-2] + "x/"
    assert send_request(invalid_link + "status").status == HTTPStatus.NOT_FOUND


def test_replace_reviewer_link_takes_effect_on_running_server(served_trial, links):
    new_link = urljoin(links["Cy"], replace_reviewer_link(served_trial, "cy"))
    assert send_request(links["Cy"] + "status").status == HTTPStatus.NOT_FOUND
    assert send_request(new_link + "status").content["reviewer_name"] == "Cy"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Content-Type": "text/plain"},
    ],
)
def test_submit_route_rejects_cross_origin_request(served_trial, links, headers):
    body = start_clock(links["Ana"]) | FORM_VALUES
    assert send_request(links["Ana"] + "submit", body, headers).status == HTTPStatus.FORBIDDEN
    assert served_trial.ledger.read_records(SubmittedReview) == []


@pytest.mark.parametrize(
    "invalid_field", [{"verdict": "maybe"}, {"guess": None}, {"note": "x" * 20_001}, {"seconds_since_hidden": -1}]
)
def test_submit_route_rejects_invalid_field(served_trial, links, invalid_field):
    body = start_clock(links["Ana"]) | FORM_VALUES | invalid_field
    assert send_request(links["Ana"] + "submit", body).status == HTTPStatus.BAD_REQUEST
    assert served_trial.ledger.read_records(SubmittedReview) == []


def test_base_tree_lists_files(base_tree_url):
    assert send_request(base_tree_url + "files").content == ["app/other.py", "app/steps.py", "uv.lock"]


def test_base_tree_reads_file(base_tree_url):
    assert len(send_request(base_tree_url + "file?path=app/steps.py").content["lines"]) == 161


def test_base_tree_search_ignores_case(base_tree_url):
    matches = send_request(base_tree_url + "search?query=needle").content["matches"]
    assert matches == [{"path": "app/other.py", "line_number": 1, "excerpt": "NEEDLE = 'in the base'"}]


def test_base_tree_search_treats_option_as_text(base_tree_url):
    assert send_request(base_tree_url + "search?query=--help").content["matches"] == []


@pytest.mark.parametrize(
    "route", ["file?path=../protocol.yaml", "file?path=.git/config", "file?path=app", "search?query=%00", "search"]
)
def test_base_tree_rejects_invalid_path_or_query(base_tree_url, route):
    assert send_request(base_tree_url + route).status == HTTPStatus.BAD_REQUEST


@pytest.mark.usefixtures("links")
def test_serve_reviews_rejects_second_server_for_trial(served_trial):
    assert get_startup_error_code(served_trial, port=0) == "review_server_running"


def test_serve_reviews_rejects_port_in_use(trial, links):
    assert get_startup_error_code(trial, port=urlsplit(links["Ana"]).port) == "address_unavailable"


def test_serve_reviews_rejects_public_url_without_scheme(trial):
    assert get_startup_error_code(trial, port=0, public_url="review.example.com") == "invalid_public_url"


def test_serve_reviews_rejects_invalid_certificate(trial):
    assert get_startup_error_code(trial, port=0, tls_certificate_path=trial.protocol_path) == "invalid_tls_certificate"


def test_server_supports_tls(trial, tmp_path):
    certificate_path = tmp_path / "cert.pem"
    key_path = tmp_path / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-out", certificate_path, "-keyout", key_path]
    subprocess.run([*command, "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    tls_context = ssl.create_default_context(cafile=certificate_path)

    with serve_reviews(trial, "--tls-cert", certificate_path, "--tls-key", key_path) as (links, _):
        assert links["Bo"].startswith("https://")
        assert send_request(links["Bo"] + "status", context=tls_context).content["reviewer_name"] == "Bo"


def test_server_records_concurrent_submissions_exactly_once(create_single_task_trial):
    reviewer_count = 50
    item_count = 2
    trial = create_single_task_trial(reviewers=reviewer_count)

    def submit_every_review_twice(link):
        for _ in range(item_count):
            body = start_clock(link) | FORM_VALUES | {"note": link}
            with ThreadPoolExecutor(2) as executor:
                futures = [executor.submit(send_request, link + "submit", body) for _ in range(2)]
            assert [future.result().status for future in futures] == [HTTPStatus.OK, HTTPStatus.OK]

    with serve_reviews(trial) as (links, _), ThreadPoolExecutor(reviewer_count) as executor:
        list(executor.map(submit_every_review_twice, links.values()))

    reviews = trial.ledger.read_records(SubmittedReview)
    actual_notes = [(review.reviewer, trial.blobs.get_text(review.note)) for review in reviews]
    expected_notes = list(enumerate(links.values())) * item_count
    assert sorted(actual_notes) == sorted(expected_notes)
    assert get_current_review_set(trial.ledger).closing_record
