"""Tests of the order in which recipes are checked, and of the choice among them. The checks are synthetic."""

from datetime import date
from itertools import count

from suites.scaffold.checks import CaseCounts, CheckResult, CheckScope, CheckStep
from suites.scaffold.eras import Era, Probe
from suites.scaffold.recipe import Recipe
from suites.scaffold.search import REFINEMENT_BUDGET_SECONDS, RecipeSearch, guess_settings

NEWEST_PROBE = Probe("new", date(2026, 1, 1), True, ())
OLDEST_PROBE = Probe("old", date(2024, 1, 1), True, ())
ALL_PASS = CaseCounts(passed=100)


class EmptyTree:
    def has_matching_path(self, patterns):
        return False


def build_era(*names, oldest_probe=NEWEST_PROBE, speculative_names=()) -> Era:
    """Return an era with a recipe for each `SETUP/TEST` in `names`."""
    recipes = []
    for name in names:
        setup, test = name.split("/")
        recipes.append(Recipe(name, (setup,), (), test, needs_proof=name in speculative_names))
    return Era(NEWEST_PROBE, oldest_probe, [EmptyTree()], recipes)


def run_search(era, outcomes, **options):
    """Return the result and the checks' keys. `outcomes` has a failed step or counts by `NAME@COMMIT`."""
    checked_keys = []

    def check_settings(settings, recipe_name, probe, scope):
        key = f"{settings['setup']}/{settings['test']}@{probe.commit}"
        checked_keys.append(key)
        outcome = outcomes.get(key, ALL_PASS)
        if isinstance(outcome, CheckStep):
            return CheckResult(recipe_name, None, probe, outcome, "")
        is_whole_suite = scope == CheckScope.SUITE or (scope != CheckScope.SELECTION and not outcome.has_failed_group)
        return CheckResult(recipe_name, None, probe, None, "", outcome, is_whole_suite)

    return RecipeSearch([era], check_settings, **options).find_settings(), checked_keys


def test_search_skips_failed_setup_and_stops_at_first_working_recipe():
    result, checked_keys = run_search(build_era("a/x", "a/y", "b/x", "b/y"), {"a/x@new": CheckStep.SETUP})

    assert checked_keys == ["a/x@new", "b/x@new"]
    assert result.settings == {"setup": "b", "test": "x"}


def test_search_prefers_more_passes_while_a_test_file_fails_whole():
    outcomes = {
        "a/x@new": CaseCounts(passed=50, failed=1, has_failed_group=True),
        "b/x@new": CaseCounts(passed=70, skipped=30),
        "c/x@new": CheckStep.TEST,
    }

    result, _ = run_search(build_era("a/x", "b/x", "c/x"), outcomes)

    assert result.main_check.recipe_name == "b/x"


def test_search_runs_whole_suite_last_if_a_selected_file_always_fails():
    outcomes = dict.fromkeys(["a/x@new", "b/x@new"], CaseCounts(passed=5, failed=1, has_failed_group=True))

    result, checked_keys = run_search(build_era("a/x", "b/x"), outcomes)

    assert checked_keys == ["a/x@new", "b/x@new", "a/x@new"]
    assert result.main_check.is_whole_suite


def test_search_prefers_recipe_that_also_works_at_oldest_commit():
    outcomes = {"a/x@old": CheckStep.SETUP, "b/x@new": CaseCounts(passed=99)}

    result, _ = run_search(build_era("a/x", "b/x", "c/x", oldest_probe=OLDEST_PROBE), outcomes)

    assert result.settings["setup"] == "c"
    assert [check.is_working for check in result.other_checks] == [True]


def test_search_replaces_recipe_under_which_an_old_test_file_fails_whole():
    outcomes = {"a/x@old": CaseCounts(passed=8, failed=1, has_failed_group=True)}

    result, _ = run_search(build_era("a/x", "b/x", oldest_probe=OLDEST_PROBE), outcomes)

    assert result.settings["setup"] == "b"


def test_search_reports_failure_at_oldest_commit():
    result, _ = run_search(build_era("a/x", oldest_probe=OLDEST_PROBE), {"a/x@old": CheckStep.BUILD})

    assert result.main_check.is_working
    assert [check.failed_step for check in result.other_checks] == [CheckStep.BUILD]


def test_search_starts_no_check_after_its_budget():
    get_time = count(step=REFINEMENT_BUDGET_SECONDS + 1).__next__
    era = build_era("a/x", "b/x", oldest_probe=OLDEST_PROBE)

    result, checked_keys = run_search(era, {"a/x@new": CaseCounts(passed=1, skipped=1)}, get_time=get_time)

    assert checked_keys == ["a/x@new"]
    assert result.has_unchecked_commits


def test_speculative_recipe_is_never_written_without_proof():
    era = build_era("a/x", "b/x", "c/x", speculative_names=["a/x"])
    outcomes = {"a/x@new": CheckStep.TEST, "b/x@new": CheckStep.SETUP, "c/x@new": CheckStep.BUILD}

    result, _ = run_search(era, outcomes)

    assert result.settings["setup"] == "c"
    assert guess_settings([era])["setup"] == "b"
