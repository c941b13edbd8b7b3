"""Conversion of a candidate commit to a task proposal."""

from harness.git.changes import diff_trees
from harness.trial import Trial
from suites.mining.candidates import CandidateCommit, CandidateFinder
from suites.statements.authorship import is_agent_authored
from suites.statements.issue_tracker import Tracker
from suites.statements.sources import collect_statement_sources
from suites.validation.admission import TaskProposal
from suites.validation.environment_commits import select_environment_commits


def build_candidate_proposal(
    trial: Trial, finder: CandidateFinder, candidate: CandidateCommit, tracker: Tracker
) -> TaskProposal:
    """Return the change of `candidate` against its first parent, with the texts that describe it."""
    commit = candidate.commit
    base_commit = commit.parents[0]
    base_tree = finder.mirror.get_tree(base_commit)
    changes = diff_trees(base_tree, finder.mirror.get_tree(commit.id))

    merged_commits = finder.list_merged_commits(commit)
    sources = collect_statement_sources(commit, merged_commits, base_tree, changes, finder.path_classifier, tracker)
    is_agent_written = is_agent_authored([commit, *merged_commits], trial.protocol.suite.agent_authors)

    environment_commits = [base_commit]
    if trial.protocol.get_repository(candidate.repository).setup:
        chain, base_index = finder.get_first_parent_chain(base_commit)
        environment_commits = select_environment_commits(chain, base_index, finder.path_classifier)

    return TaskProposal(
        repository=candidate.repository,
        commit=commit.id,
        base_commit=base_commit,
        changes=changes,
        date=commit.date,
        statement_sources=sources,
        flags=("agent_written",) if is_agent_written else (),
        environment_commits=environment_commits,
    )
