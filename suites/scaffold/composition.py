"""Composition of one recipe for each era into the settings of one repository.

Where the recipes differ, a command tests the checked-out files with `if`. It never falls back after a failure, so a log
always shows the error of the step that was meant to run.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from harness.sandbox.base import WORKSPACE_PATH
from harness.workspace.environments import MANIFEST_PATTERNS, extract_command_paths
from suites.scaffold.eras import Era
from suites.scaffold.package_tree import PackageTree
from suites.scaffold.recipe import Recipe, merge_settings

NON_POSIX_REGEX_PATTERN = re.compile(r"\(\?|\\[AZdDn]|[*+]\?|\[[^\]]*\\")
"""Matches the syntax that Python's regular expressions have and `grep -E` does not."""
MAX_SEARCHED_FILE_CHARACTERS = 50_000
MAX_SEARCHED_LINE_LENGTH = 60
MANIFEST_NAMES = tuple(name for name in MANIFEST_PATTERNS if "*" not in name and "lock" not in name)

type Steps = tuple[str, ...]


@dataclass(frozen=True)
class _ShellCondition:
    """A test of one file: that it exists or, if `pattern` is not empty, that a line contains it."""

    path: str
    """Relative to the repository's root."""
    pattern: str = ""
    is_regex: bool = False

    def evaluate_on(self, tree: PackageTree) -> bool:
        """Return the result that the shell command has in a checkout of `tree`."""
        if not self.pattern:
            return tree.tree.find_entry(self.path) is not None
        regex = re.compile(self.pattern if self.is_regex else re.escape(self.pattern))
        return any(map(regex.search, tree.tree.read_text(self.path).split("\n")))

    def format_command(self, package: str) -> str:
        """Return the shell command, for the working directory `package`."""
        relative_path = os.path.relpath(self.path, package or ".")
        path = f"{WORKSPACE_PATH}/{self.path}" if relative_path.startswith(("..", "-")) else relative_path
        if not self.pattern:
            return f"test -e {shlex.quote(path)}"
        separator = ["-e"] if self.pattern.startswith("-") else []
        return shlex.join(["grep", "-qsE" if self.is_regex else "-qsF", *separator, self.pattern, path])


@dataclass
class _Variant:
    """The steps of one command, and the eras that need them."""

    steps: Steps
    trees: list[PackageTree]
    recipes: list[Recipe]


def compose_settings(eras: Sequence[Era], recipes: Sequence[Recipe]) -> dict[str, Any]:
    """Return the non-empty settings under which each of `eras` uses the recipe at its index in `recipes`."""
    newest_recipe = recipes[0]
    setup_steps = [*_compose_steps(eras, recipes, lambda recipe: recipe.setup), newest_recipe.format_setup]
    settings = {
        "setup": " && ".join(filter(None, setup_steps)),
        "build": " && ".join(_compose_steps(eras, recipes, lambda recipe: recipe.build)),
        "test": " && ".join(_compose_steps(eras, recipes, lambda recipe: (recipe.test,))),
        **merge_settings(newest_recipe.settings, *(recipe.settings for recipe in reversed(recipes))),
    }

    end_trees = [tree for era in eras for tree in (era.trees[0], era.trees[-1])]
    test_paths = settings.get("test_paths", [])
    used_test_paths = [
        pattern
        for pattern in test_paths
        if pattern.startswith("!") or any(tree.has_matching_path([pattern]) for tree in end_trees)
    ]
    if any(not pattern.startswith("!") for pattern in used_test_paths):
        settings["test_paths"] = used_test_paths
    if not any(settings.get("services", {}).values()):
        settings["services"] = list(settings.get("services", {}))
    return {key: value for key, value in settings.items() if value}


def sort_by_similarity(recipes: Sequence[Recipe], reference: Recipe) -> list[Recipe]:
    """Return `recipes`, ordered by how many steps differ from those of `reference`, and then as they are given."""

    def collect_steps(recipe: Recipe) -> set[str]:
        return {*recipe.setup, *recipe.build, recipe.test}

    return sorted(recipes, key=lambda recipe: len(collect_steps(reference) - collect_steps(recipe)))


def _compose_steps(eras: Sequence[Era], recipes: Sequence[Recipe], get_steps: Callable[[Recipe], Steps]) -> Steps:
    """Return the steps that all recipes start with, one `if` for those that differ, and the steps that all end with.

    An era that no condition separates from a newer one uses the newer era's steps.
    """
    variant_by_steps: dict[Steps, _Variant] = {}
    for era, recipe in zip(eras, recipes, strict=True):
        variant = variant_by_steps.setdefault(get_steps(recipe), _Variant(get_steps(recipe), [], []))
        variant.trees += era.trees
        variant.recipes.append(recipe)

    variants = list(variant_by_steps.values())
    while (branches := _list_branches(variants)) is None:
        variants.pop()
    if len(variants) == 1:
        return variants[0].steps

    prefix = _find_common_prefix([variant.steps for variant in variants])
    suffix = _find_common_prefix([variant.steps[len(prefix) :][::-1] for variant in variants])[::-1]
    clauses: list[str] = []
    for condition, variant in branches:
        body = " && ".join(variant.steps[len(prefix) : len(variant.steps) - len(suffix)])
        if condition:
            clauses.append(f"{'elif' if clauses else 'if'} {condition}; then {body or 'true'};")
        elif body:
            clauses.append(f"else {body};")
    return (*prefix, " ".join([*clauses, "fi"]), *suffix)


def _find_common_prefix(sequences: Sequence[Steps]) -> Steps:
    prefix = []
    for steps in zip(*sequences, strict=False):
        if len(set(steps)) > 1:
            break
        prefix.append(steps[0])
    return tuple(prefix)


def _list_branches(variants: Sequence[_Variant]) -> list[tuple[str, _Variant]] | None:
    """Return each variant after the shell condition that selects it, which is "" for the last. None if one has none."""
    if len(variants) == 1:
        return [("", variants[0])]

    for condition in _iter_conditions(variants):
        for variant in variants:
            other_variants = [other for other in variants if other is not variant]
            other_trees = [tree for other in other_variants for tree in other.trees]
            if all(map(condition.evaluate_on, variant.trees)) and not any(map(condition.evaluate_on, other_trees)):
                other_branches = _list_branches(other_variants)
                command = condition.format_command(variant.trees[0].package)
                return other_branches and [(command, variant), *other_branches]
    return None


def _iter_conditions(variants: Sequence[_Variant]) -> Iterator[_ShellCondition]:
    """Yield conditions that may separate `variants`, starting with those most likely to cause their difference."""
    package = variants[0].trees[0].package
    directories = list(dict.fromkeys([package, ""]))
    for variant in variants:
        for file_name, regex in dict.fromkeys(item for recipe in variant.recipes for item in recipe.conditions):
            if not NON_POSIX_REGEX_PATTERN.search(regex):
                yield from (_ShellCondition(os.path.join(parent, file_name), regex, True) for parent in directories)

    paths_by_variant = [extract_command_paths(" ; ".join(variant.steps), package) for variant in variants]
    for paths in paths_by_variant:
        yield from (_ShellCondition(path) for path in paths if not all(path in other for other in paths_by_variant))

    words_by_variant = [set(re.findall(r"\w+", " ".join(variant.steps))) for variant in variants]
    differing_words = set.union(*words_by_variant) - set.intersection(*words_by_variant)

    def rank_line(condition: _ShellCondition) -> tuple[bool, bool, int]:
        has_differing_word = any(word in condition.pattern for word in differing_words if len(word) > 2)
        return not has_differing_word, bool(re.search(r"\d", condition.pattern)), len(condition.pattern)

    yield from sorted(dict.fromkeys(_iter_line_conditions(variants, directories)), key=rank_line)

    for variant in variants:
        yield from (
            _ShellCondition(os.path.join(package, name)) for name in variant.trees[0].tree.list_directory(package)
        )


def _iter_line_conditions(variants: Sequence[_Variant], directories: Sequence[str]) -> Iterator[_ShellCondition]:
    """Yield a condition for each short line, and each key, that the manifests have in only one variant."""
    for path in (os.path.join(directory, name) for directory in directories for name in (*MANIFEST_NAMES, "tox.ini")):
        texts = [variant.trees[0].tree.read_text(path)[:MAX_SEARCHED_FILE_CHARACTERS] for variant in variants]
        for text in texts:
            for line in map(str.strip, text.splitlines()):
                for pattern in {re.sub(r"([=:]).*", r"\1", line): None, line: None}:
                    is_usable = 0 < len(pattern) <= MAX_SEARCHED_LINE_LENGTH and pattern.isascii()
                    if is_usable and pattern.isprintable() and sum(pattern in other for other in texts) == 1:
                        yield _ShellCondition(path, pattern)
