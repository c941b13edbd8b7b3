"""The search for recipes that work. Each is checked as part of the composed settings that would be written."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from suites.scaffold.checks import CheckResult, CheckScope, CheckStep
from suites.scaffold.composition import compose_settings, sort_by_similarity
from suites.scaffold.eras import Era, Probe
from suites.scaffold.recipe import Recipe

MAX_RECIPES_PER_PROBE = 10
MAX_SETUPS_PER_PROBE = 5
REFINEMENT_BUDGET_SECONDS = 240
"""Once a recipe works, checks of other recipes start for this long. Then checks of other commits do, for as long."""


class SettingsChecker(Protocol):
    """Checks composed settings as `checks.check_settings` does."""

    def __call__(self, settings: dict[str, Any], recipe_name: str, probe: Probe, scope: CheckScope) -> CheckResult: ...


@dataclass(frozen=True)
class SearchResult:
    """The best settings that were found, and their checks."""

    settings: dict[str, Any]
    main_check: CheckResult
    """The check of the whole suite, at the newest candidate."""
    other_checks: list[CheckResult]
    """The checks at other commits."""
    has_unchecked_commits: bool = False
    """Whether the budget ended before each era was checked at both ends."""


def guess_settings(eras: Sequence[Era]) -> dict[str, Any]:
    """Return the settings of the best recipes that need no proof."""
    recipes_by_era = [[recipe for recipe in era.recipes if not recipe.needs_proof] or era.recipes for era in eras]
    main_recipe = recipes_by_era[eras.index(get_main_era(eras))][0]
    return compose_settings(eras, [sort_by_similarity(recipes, main_recipe)[0] for recipes in recipes_by_era])


def get_main_era(eras: Sequence[Era]) -> Era:
    """Return the era of the newest candidate, or the newest era if there is no candidate."""
    return next((era for era in eras if era.newest_probe.is_candidate_base), eras[0])


class RecipeSearch:
    """Chooses a recipe for each of `eras`. `get_time` returns a monotonic time in seconds."""

    def __init__(
        self, eras: Sequence[Era], check_settings: SettingsChecker, get_time: Callable[[], float] = time.monotonic
    ) -> None:
        self._eras = eras
        self._check_settings = check_settings
        self._get_time = get_time
        self._main_index = eras.index(get_main_era(eras))
        self._recipe_by_index: dict[int, Recipe] = {}
        self._deadline: float | None = None
        self._checked_settings: list[tuple[CheckResult, dict[str, Any]]] = []

    def find_settings(self) -> SearchResult:
        """Search the main era and, if one of its recipes works, the others.

        A recipe is preferred if it works at both ends of its era.
        """
        main_check, *other_checks = self._search_era(self._main_index)
        if main_check.is_working:
            for index in range(len(self._eras)):
                if index != self._main_index:
                    other_checks += self._search_era(index)

        settings = self._compose_settings({})
        if main_check.is_working and not self._was_checked_with(main_check, settings):
            # Another era's choice changed the commands. Mining needs their environment in any case.
            final_check = self._check_settings(settings, main_check.recipe_name, main_check.probe, CheckScope.SELECTION)
            if not final_check.is_working:
                return SearchResult(self._get_checked_settings(main_check), main_check, [])

        end_probes = {probe for era in self._eras for probe in (era.newest_probe, era.oldest_probe)}
        unchecked_probes = end_probes - {check.probe for check in [main_check, *other_checks]}
        return SearchResult(settings, main_check, other_checks, bool(unchecked_probes) and self._is_over_budget())

    def _search_era(self, index: int) -> list[CheckResult]:
        """Choose the recipe of the era at `index`. Return its check at the newest probe, and any at the oldest."""
        era = self._eras[index]
        recipes = self._list_ordered_recipes(index, self._recipe_by_index)
        is_main = index == self._main_index
        scope = CheckScope.SUITE_IF_SELECTION_RUNS if is_main else CheckScope.SELECTION
        checked_recipes = []
        for recipe, check in self._iter_checks(index, recipes, era.newest_probe, scope):
            checked_recipes.append((recipe, check))
            if check.is_conclusive or (check.runs_every_file and not is_main):
                break
        if not checked_recipes:
            return []

        usable_recipes = [item for item in checked_recipes if item[1].is_working or not item[0].needs_proof]
        recipe, newest_check = max(usable_recipes or checked_recipes, key=lambda item: item[1].score)
        self._recipe_by_index[index] = recipe
        outscored_recipes = [other for other, check in checked_recipes if check.score < newest_check.score]
        if is_main:
            if newest_check.counts.total and not newest_check.is_whole_suite:
                newest_check = self._check_recipe(index, recipe, era.newest_probe, CheckScope.SUITE)
            self._deadline = self._get_time() + REFINEMENT_BUDGET_SECONDS
        if not newest_check.is_working or era.oldest_probe == era.newest_probe:
            return [newest_check]

        alternatives = [other for other in recipes if other is not recipe and other not in outscored_recipes]
        return self._extend_to_oldest_probe(index, [recipe, *alternatives], newest_check)

    def _extend_to_oldest_probe(
        self, index: int, recipes: Sequence[Recipe], newest_check: CheckResult
    ) -> list[CheckResult]:
        """Choose the first recipe that is better than `recipes[0]` at the oldest probe, and as good at the newest.

        The others are checked only if `recipes[0]` cannot run some test file at the oldest probe.
        """
        era = self._eras[index]
        oldest_checks = []
        for recipe, oldest_check in self._iter_checks(index, recipes, era.oldest_probe, CheckScope.SELECTION):
            oldest_checks.append(oldest_check)
            if recipe is recipes[0] and oldest_check.runs_every_file:
                break
            if not oldest_check.is_working or oldest_check.score <= oldest_checks[0].score:
                continue
            scope = CheckScope.SUITE if newest_check.is_whole_suite else CheckScope.SELECTION
            check = self._check_recipe(index, recipe, era.newest_probe, scope)
            if check.score >= newest_check.score:
                self._recipe_by_index[index] = recipe
                return [check, oldest_check]
        return [newest_check, *oldest_checks[:1]]

    def _iter_checks(
        self, index: int, recipes: Sequence[Recipe], probe: Probe, scope: CheckScope
    ) -> Iterator[tuple[Recipe, CheckResult]]:
        """Check each of `recipes`, except those that would repeat a failure, until a limit is reached."""
        failures: list[tuple[Recipe, CheckStep | None]] = []
        for recipe in recipes:
            if len(failures) >= MAX_RECIPES_PER_PROBE or self._is_over_budget():
                return
            setup_count = len({recipe.setup, *(other.setup for other, _ in failures)})
            if setup_count > MAX_SETUPS_PER_PROBE or any(_repeats_failure(recipe, *failure) for failure in failures):
                continue

            check = self._check_recipe(index, recipe, probe, scope)
            yield recipe, check
            if check.has_timed_out and check.failed_step == CheckStep.TEST:
                return
            failures.append((recipe, check.failed_step))

    def _check_recipe(self, index: int, recipe: Recipe, probe: Probe, scope: CheckScope) -> CheckResult:
        settings = self._compose_settings({index: recipe})
        namesakes = [other for other in self._eras[index].recipes if other.name == recipe.name]
        ordinal = namesakes.index(recipe) + 1
        recipe_name = recipe.name or "the detected commands"
        recipe_name += f", variant {ordinal}" if ordinal > 1 else ""
        check = self._check_settings(settings, recipe_name, probe, scope)
        self._checked_settings.append((check, settings))
        if check.is_working and self._deadline is None:
            self._deadline = self._get_time() + REFINEMENT_BUDGET_SECONDS
        return check

    def _compose_settings(self, overrides: dict[int, Recipe]) -> dict[str, Any]:
        """Compose the chosen recipes. An era that has none yet gets the one that would be tried first."""
        recipe_by_index = self._recipe_by_index | overrides
        recipes = [
            recipe_by_index.get(index) or self._list_ordered_recipes(index, recipe_by_index)[0]
            for index in range(len(self._eras))
        ]
        return compose_settings(self._eras, recipes)

    def _list_ordered_recipes(self, index: int, recipe_by_index: dict[int, Recipe]) -> Sequence[Recipe]:
        recipes = self._eras[index].recipes
        return recipes if index == self._main_index else sort_by_similarity(recipes, recipe_by_index[self._main_index])

    def _is_over_budget(self) -> bool:
        return self._deadline is not None and self._get_time() > self._deadline

    def _get_checked_settings(self, check: CheckResult) -> dict[str, Any]:
        return next(settings for other, settings in self._checked_settings if other is check)

    def _was_checked_with(self, check: CheckResult, settings: dict[str, Any]) -> bool:
        return self._get_checked_settings(check) == settings


def _repeats_failure(recipe: Recipe, checked_recipe: Recipe, failed_step: CheckStep | None) -> bool:
    """Return whether `recipe` has the same commands as `checked_recipe`, up to the step at which that failed."""
    if failed_step == CheckStep.SERVICES:
        return recipe.settings.get("services") == checked_recipe.settings.get("services")
    if recipe.setup != checked_recipe.setup:
        return False
    if failed_step == CheckStep.BUILD:
        return recipe.build == checked_recipe.build and recipe.settings == checked_recipe.settings
    return failed_step == CheckStep.SETUP
