"""Detection of commits that a coding agent wrote."""

import re
from collections.abc import Sequence

from suites.tasks.mainline import CommitLogEntry

AGENT_NAME_ALTERNATION = (
    r"claude|codex|copilot|cursor|devin|aider|gemini|jules|openhands|opencode|sweep|windsurf|amp|chatgpt"
)
AGENT_ATTRIBUTION_PATTERN = re.compile(
    # A tag or a footer in the message.
    rf"(?im)\[({AGENT_NAME_ALTERNATION})\]"
    rf"|generated (with|by) \W*({AGENT_NAME_ALTERNATION})\b"
    r"|\(aider\)"
    rf"|^made-with: ({AGENT_NAME_ALTERNATION})\b"
    # A trailer with a vendor's domain, a name that no person has, or a bot account.
    r"|^(co-authored|assisted|generated)-by:.*("
    r"@anthropic\.com|@cursor\.com|@aider\.chat|@all-hands\.dev|@ampcode\.com"
    r"|\b(codex|copilot|opencode|chatgpt|claude (code|opus|sonnet|haiku))\b"
    rf"|\b({AGENT_NAME_ALTERNATION})[\w-]*(\[bot\]| <noreply)"
    r")"
)
CREDIT_TRAILER_PATTERN = re.compile(r"(?im)^[\w-]+-by:(.*)$")


def is_agent_authored(commits: Sequence[CommitLogEntry], agent_authors: Sequence[str]) -> bool:
    """Return whether any of `commits` credits a well-known coding agent, or one of `agent_authors`.

    `agent_authors` are matched as case-insensitive substrings of the author and of every `*-by:` trailer.
    """
    for commit in commits:
        # The author is appended as a trailer, so that the same patterns cover both.
        message = f"{commit.message}\nCo-authored-by: {commit.author}"
        if AGENT_ATTRIBUTION_PATTERN.search(message):
            return True

        credited_names = "\n".join(CREDIT_TRAILER_PATTERN.findall(message)).casefold()
        if any(author.casefold() in credited_names for author in agent_authors):
            return True
    return False
