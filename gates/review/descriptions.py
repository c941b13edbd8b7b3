"""Plain sentences that describe a review result, for the terminal and the report."""

from collections.abc import Iterator

from gates.review.results import Agreement, Blinding, ReviewResult

SIMULATED_PREFIX = "SIMULATED. "


def describe_review_result(result: ReviewResult) -> Iterator[str]:
    """Yield the answer, with `SIMULATED_PREFIX` if the result is simulated, followed by the remarks."""
    prefix = SIMULATED_PREFIX if result.simulated else ""
    yield prefix + describe_review_answer(result)
    yield from list_review_remarks(result)


def describe_review_answer(result: ReviewResult) -> str:
    """Return the verdict with its review time ratio, or the progress of a pending set. It has no SIMULATED prefix."""
    agent_pair = f"{result.challenger} against {result.incumbent}"
    if result.verdict == "pending":
        return f"{agent_pair}: {result.reviews_done} of {result.reviews_needed} reviews are in."
    if not result.findings:
        return f"{agent_pair}: review time was not measured, because nobody read both diffs of any task."

    ratio = result.findings.ratio
    task_count = len(result.findings.tasks)
    verdict = result.verdict.replace("_", " ")
    interval = "one task, no interval" if ratio.low is None else f"95% interval {ratio.low:.2f} to {ratio.high:.2f}"
    return (
        f"{agent_pair}: review time is {verdict}. Its diffs took {ratio.estimate:.2f} times as long "
        f"({interval}; {task_count} of {result.tasks_drawn} tasks). The limit is {result.not_worse_ratio:g}."
    )


def list_review_remarks(result: ReviewResult) -> list[str]:
    """Return the sentences that qualify the answer: agreement, blinding, and each irregularity of the review set."""
    remarks = []
    if result.findings:
        remarks.append(_describe_agreement(result.findings.agreement))
        remarks.append(_describe_blinding(result.findings.blinding))
    for agent, task_ids in result.no_diff.items():
        if task_ids:
            remarks.append(f"Left out of the ratio, because {agent} left no diff to read: {', '.join(task_ids)}.")
    if result.closed_early:
        remarks.append(f"The lead closed the gate after {result.reviews_done} of {result.reviews_needed} reviews.")
    if result.declared_reviews:
        remarks.append(
            f"{result.declared_reviews} of the {result.reviews_done} times are declared on a sheet, not observed."
        )
    if result.stepped_aside:
        remarks.append(f"Times that a reviewer stepped aside from a task: {result.stepped_aside}.")
    if result.other_sets:
        remarks.append(f"Other review sets with {result.challenger}: {result.other_sets}.")
    return remarks


def _describe_agreement(agreement: Agreement) -> str:
    if agreement.raw is None:
        return "No diff had two reviewers, so agreement is unknown."

    alpha = "undefined when all verdicts are the same" if agreement.alpha is None else f"{agreement.alpha:.2f}"
    return (
        f"Two reviewers gave a diff the same verdict {agreement.raw:.0%} of the time (Krippendorff's alpha: {alpha})."
    )


def _describe_blinding(blinding: Blinding) -> str:
    rate = blinding.rate
    if rate is None:
        return "No reviewer ventured a guess at a diff's side."

    if blinding.unblinded:
        conclusion = "Reviewers could tell the sides apart"
    else:
        conclusion = "The guesses do not show that reviewers knew the sides"
    return (
        f"{conclusion}: {blinding.right} right guesses, {blinding.wrong} wrong and {blinding.unsure} unsure "
        f"({rate.estimate:.0%} right by task, 95% interval {rate.low:.0%} to {rate.high:.0%})."
    )
