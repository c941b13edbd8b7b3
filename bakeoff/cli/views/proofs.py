"""The output of the checks that `init` runs."""

import textwrap

from bakeoff.cli.output import print_stdout
from harness.utils.text import get_last_lines
from suites.scaffold.checks import CheckResult, CheckStep
from suites.scaffold.proof import COMMAND_KEYS, RepositoryProof
from suites.scaffold.repair import RepairResult

PRINTED_LOG_LINE_COUNT = 12
MAX_PRINTED_LINE_LENGTH = 240


def serialize_proof(proof: RepositoryProof, repair: RepairResult | None) -> dict[str, object]:
    """Return `proof`, and the curator's `repair` if there was one, as a JSON value of the key `proofs`."""
    return {
        "proved": proof.is_proved,
        "check": _serialize_check(proof.main_check) if proof.main_check else None,
        "other_commits": list(map(_serialize_check, proof.other_checks)),
        "tried": list(map(_serialize_check, proof.all_checks)),
        "curator": _serialize_repair(repair) if repair else None,
    }


def print_proof(proof: RepositoryProof) -> None:
    """Print the test counts of the settings that work, or else the error of each recipe that was tried."""
    if proof.main_check and proof.is_proved:
        print_stdout(f"{proof.name}: the settings work ({proof.main_check.recipe_name}).")
        for check in [proof.main_check, *proof.other_checks]:
            print_stdout(f"  At {check.probe.commit[:10]} ({check.probe.date}): {_describe_check(check)}")
        failed_checks = [check for check in proof.other_checks if not check.is_working]
        if failed_checks:
            _print_log(failed_checks[0].log)
            print_stdout("  Mining may reject the commits of that time.")
        if proof.has_unchecked_commits:
            print_stdout("  To save time, some older commits were not checked.")
        if omitted_count := proof.main_check.omitted_test_count:
            print_stdout(f"  {omitted_count:,} of those tests run only when `{{tests}}` names their files.")
            print_stdout("  Make `test` find them by itself, or grading misses their regressions.")
        elif not proof.main_check.is_conclusive:
            print_stdout("  Tests that fail or are skipped give no task. A dependency or a service may be missing.")
    elif proof.all_checks:
        print_stdout(f"{proof.name}: no recipe works.")
        recipe_name_by_log: dict[str, str] = {}
        for check in proof.all_checks:
            print_stdout(f"- {check.recipe_name}, at {check.probe.commit[:10]}: {_describe_check(check)}")
            command = getattr(check.repository, check.failed_step or CheckStep.TEST)
            if isinstance(command, str):
                print_stdout(f"    $ {command}")
            log_tail = get_last_lines(check.log, PRINTED_LOG_LINE_COUNT)
            _print_log(f"As for {recipe_name_by_log[log_tail]}." if log_tail in recipe_name_by_log else log_tail)
            recipe_name_by_log.setdefault(log_tail, check.recipe_name)
    else:
        print_stdout(f"No known test runner was found in {proof.name}.")


def print_repair(repair: RepairResult, currency: str) -> None:
    """Print the curator's errors, and the number and cost of its runs."""
    for error in dict.fromkeys(repair.errors):
        print_stdout(textwrap.indent(error, "  "))
    if repair.usages:
        prefix = "SIMULATED. " if repair.simulated else ""
        cost_text = "unknown" if repair.cost is None else f"{repair.cost:,.2f} {currency}".strip()
        print_stdout(f"  {prefix}Runs of the curator: {len(repair.usages)}. Cost: {cost_text}.")


def _serialize_repair(repair: RepairResult) -> dict[str, object]:
    return {"runs": len(repair.usages), "cost": repair.cost, "simulated": repair.simulated, "errors": repair.errors}


def _serialize_check(check: CheckResult) -> dict[str, object]:
    return {
        "recipe": check.recipe_name,
        **check.repository.model_dump(include=set(COMMAND_KEYS)),
        "commit": check.probe.commit,
        "date": check.probe.date,
        "failed_step": check.failed_step,
        "whole_suite": check.is_whole_suite,
        "tests": check.counts.total,
        "passed": check.counts.passed,
        "failed": check.counts.failed,
        "skipped": check.counts.skipped,
        "omitted_from_whole_suite": check.omitted_test_count,
        "setup_seconds": round(check.setup_seconds, 1),
        "build_seconds": round(check.build_seconds, 1),
        "test_seconds": round(check.test_seconds, 1),
        "log": None if check.is_conclusive else check.log,
    }


def _describe_check(check: CheckResult) -> str:
    counts = check.counts
    if check.has_timed_out:
        timeout_key = "setup_timeout" if check.failed_step == CheckStep.SETUP else "test_timeout"
        return f"`{check.failed_step}` exceeded `{timeout_key}`."
    if not counts.total:
        return f"`{check.failed_step}` failed."
    scope = "the whole suite" if check.is_whole_suite else "a few test files"
    return (
        f"{scope} ran {counts.total:,} tests in {check.test_seconds:.1f} s: "
        f"{counts.passed:,} passed, {counts.failed:,} failed, {counts.skipped:,} skipped."
    )


def _print_log(log: str) -> None:
    lines = [line[:MAX_PRINTED_LINE_LENGTH] for line in get_last_lines(log, PRINTED_LOG_LINE_COUNT).splitlines()]
    print_stdout(textwrap.indent("\n".join(lines), "    "))
