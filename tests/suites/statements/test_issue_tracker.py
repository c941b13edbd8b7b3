"""Tests of the reader for issue tracker exports."""

import json

import pytest

from harness.errors import InvalidInputError
from suites.statements.issue_tracker import read_tracker
from suites.statements.tracker_links import find_linked_entries

PLAIN_JIRA_EXPORT = b'Issue key,Summary,Description\nPAY-1,Refunds,"Too much,\nat times"\n'
SPREADSHEET_JIRA_EXPORT = (
    'Jira export\r\n\r\nSUMMARY;issue key;Description\r\nRefunds;pay-1;"Too much,\nat times"\r\n;;\r\n'
).encode("utf-8-sig")
URL = "https://github.com/shop/pay"
ISSUES = [{"number": number, "title": f"Issue {number}", "url": f"{URL}/issues/{number}"} for number in (1, 2, 3)]
PULL_REQUESTS = [
    {"number": 7, "title": "Pull 7", "body": "Like #3.\r\n<!-- Fixes #3 -->\r\nFixes #1, #2", "url": f"{URL}/pull/7"},
    {"number": 8, "title": "Pull 8", "closingIssuesReferences": [{"number": 2, "url": f"{URL}/issues/2"}]},
    {"number": 9, "title": "PAY-1 Pull 9", "body": "Closes other/repository#1"},
    {"iid": 1, "title": "Merge 1", "description": "Closes #3", "web_url": f"{URL}/-/merge_requests/1"},
]


def read_issue_texts(*paths):
    return {key: entry.text for key, entry in read_tracker(*paths).issues.items()}


def write_export(path, rows):
    path.write_text(json.dumps(rows))
    return path


@pytest.mark.parametrize("content", [PLAIN_JIRA_EXPORT, SPREADSHEET_JIRA_EXPORT], ids=["plain", "spreadsheet"])
def test_read_tracker_parses_jira_export(tmp_path, content):
    (tmp_path / "issues.csv").write_bytes(content)

    assert read_issue_texts(tmp_path / "issues.csv") == {"PAY-1": "Refunds\n\nToo much,\nat times"}


@pytest.mark.parametrize("number", ["1234", "#1234", "1,234", "1.234", "1\u00a0234", "1234.0", "１２３４"])
def test_read_tracker_normalizes_spreadsheet_number_formats(tmp_path, number):
    (tmp_path / "issues.csv").write_text(f'number,title,body\n"{number}",Refunds,\nTotal,,\n', "utf-8")

    assert read_issue_texts(tmp_path / "issues.csv") == {"1234": "Refunds"}


@pytest.mark.parametrize(
    ("text", "expected_code", "expected_pattern"),
    [
        ("", "no_rows", r"issues\.json"),
        ('[{"title": "no number"}]', "invalid_row", "(?s)row 1:.*gh issue list"),
        ('[{"number": null, "title": "a"}]', "invalid_issue_key", "row 1: 'None'"),
        ('[{"number": 1, "title": "a", "closingIssuesReferences": 2}]', "invalid_row", "row 1, field `closing"),
        ('{"number": 1, "title": "a"}\n{"number": 1, "title": "b"}', "duplicate_issue_key", r"row 2:.* 1\b"),
    ],
)
def test_read_tracker_rejects_invalid_export(tmp_path, text, expected_code, expected_pattern):
    (tmp_path / "issues.json").write_text(text)

    with pytest.raises(InvalidInputError, match=expected_pattern) as raised:
        read_tracker(tmp_path / "issues.json")

    assert raised.value.code == expected_code


def test_read_tracker_prefers_later_export_but_rejects_another_issue_with_same_number(tmp_path):
    old_path = write_export(tmp_path / "old.json", [{"number": 1, "title": "Refunds", "body": "Old"}])
    new_path = write_export(tmp_path / "new.json", [{"number": 1, "title": "Refunds", "body": "New"}])
    other_path = write_export(tmp_path / "other.json", [{"number": 1, "title": "Logins"}])

    assert read_issue_texts(old_path, new_path) == {"1": "Refunds\n\nNew"}
    with pytest.raises(InvalidInputError, match=r"other\.json.*old\.json"):
        read_tracker(old_path, other_path)


@pytest.mark.parametrize(
    ("message", "expected_titles"),
    [
        ("Merge pull request #7 from a/b\n\nRefunds", ["Pull 7", "Issue 1", "Issue 2"]),
        ("Refunds (#3) (#8)\n\nBody", ["Pull 8", "Issue 2"]),
        ("Refunds (#9)", ["PAY-1 Pull 9", "Refunds"]),
        ("Merge branch 'a'\n\nSee merge request shop/pay!1", ["Merge 1", "Issue 3"]),
        ("Refunds (#3)", ["Issue 3"]),
        ("Refunds\n\nSee #1. Fixes shop/pay#2.", ["Issue 2"]),
        (f"Refunds\n\nFixes {URL}/issues/2 and #1", ["Issue 2", "Issue 1"]),
        ("Refunds, as in #7 and #9", []),
        ("Fix regression from #1\n\nPrepares the ground for #2", []),
    ],
)
def test_find_linked_entries_follows_own_pull_request_and_its_issues(tmp_path, message, expected_titles):
    (tmp_path / "jira.csv").write_bytes(PLAIN_JIRA_EXPORT)
    paths = [write_export(tmp_path / "issues.json", ISSUES), write_export(tmp_path / "pulls.json", PULL_REQUESTS)]
    paths.append(tmp_path / "jira.csv")
    tracker = read_tracker(*paths)

    pull_request, issues = find_linked_entries(tracker, message, [])

    assert [entry.title for entry in (pull_request, *issues) if entry] == expected_titles
