"""What a required test needs from a solution, and neither the statement nor the base supplies."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property
from pathlib import PurePosixPath

from tree_sitter import Node

from harness.git.commands import run_git
from harness.git.trees import GitTree
from harness.languages.base import get_text, list_operands
from harness.languages.syntax import get_callee_text, is_member, is_number, list_string_literals
from suites.checks.changed_files import ChangedFile
from suites.checks.new_names import NewName, find_new_names, list_changed_private_names
from suites.checks.new_values import (
    ERROR_TYPE_SUFFIXES,
    NewText,
    find_new_numbers,
    find_new_texts,
    list_new_error_types,
    split_fragments,
)
from suites.checks.test_code import TestCode, list_bound_names, list_file_level_identifiers

MIN_DISTINCTIVE_LENGTH = 4
MAX_QUOTED_TEXT_CHARACTERS = 400
PATCHING_FUNCTIONS = frozenset({"patch", "object", "setattr", "spy", "spyOn", "stub", "mock", "doMock", "method"})
INTROSPECTION_NAMES = frozenset({"__closure__", "__code__", "__globals__", "getsource", "getsourcelines"})
ERROR_EXPECTATION_PATTERN = re.compile(
    r"(?i)(assert_?|to_?)?(raises|throws?|warns|rejects|panics)\w*|(equal)?error(is|as|contains)?|\w+_?err|should_panic"
)
"""Matches the names with which tests expect an error, such as `assertRaises`, `toThrow`, `ErrorIs` and `wantErr`."""
ERROR_WORD_PATTERN = re.compile(r"(?i)\b(rais|throw|reject|refus|error|exception|panic|warn)")
ESCAPE_PATTERN = re.compile(r"\\.")


class Remedy(Enum):
    """How a requirement is made fair."""

    NOTE = auto()
    """The statement gives it in a line."""
    EXAMPLE = auto()
    """The statement shows the test's code. If it cannot, the test is waived."""
    OPTIONAL_EXAMPLE = auto()
    """The same, but the test stays required, since the solver can probably derive the requirement."""
    WAIVER = auto()


@dataclass(frozen=True)
class Requirement:
    """One thing that a test needs. Equal requirements of several tests are stated once."""

    description: str
    remedy: Remedy
    key: str = ""
    """Distinguishes requirements with equal descriptions."""


class RequirementFinder:
    """Compares tests with the reference patch's `source_files`, the base and the statement's `request`."""

    def __init__(self, base_tree: GitTree, source_files: Sequence[ChangedFile], request: str) -> None:
        self._base_tree = base_tree
        self._source_files = source_files
        self._request = request
        self._request_words = set(re.findall(r"\w+", request))
        self._get_bound_names = cache(list_bound_names)
        self._new_names = find_new_names(source_files)
        self._changed_private_names = list_changed_private_names(source_files)
        self._new_texts = find_new_texts(source_files)
        self._new_numbers = find_new_numbers(source_files)
        self._new_error_types = list_new_error_types(source_files)

    def list_requirements(self, test: TestCode) -> list[Requirement]:
        """Return the distinct unstated requirements of `test`."""
        text_requirements = list(self._iter_text_requirements(test))
        requirements = [
            *self._iter_name_requirements(test.file, test.added_identifiers, _list_named_strings(test)),
            *self._iter_internal_requirements(test),
            *text_requirements,
            *self._iter_number_requirements(test),
            *self._iter_error_requirements(test, text_requirements),
        ]
        return list(dict.fromkeys(requirements))

    def list_file_requirements(self, file: ChangedFile) -> list[Requirement]:
        """Return the unstated names without which no test of `file` runs."""
        return list(dict.fromkeys(self._iter_name_requirements(file, list_file_level_identifiers(file), ())))

    def _iter_name_requirements(
        self, file: ChangedFile, identifiers: Iterable[Node], named_strings: Iterable[str]
    ) -> Iterator[Requirement]:
        bound_names = self._get_bound_names(file)
        used_names = dict.fromkeys(name for name in named_strings if name in self._new_modules_and_private_names)
        for identifier in identifiers:
            name = get_text(identifier)
            new_name = self._new_names.get(name)
            if new_name and new_name.is_reference:
                is_reference = new_name.is_reference(identifier)
            else:
                is_reference = name not in bound_names or is_member(identifier)
            # A private name that the test file has for its own use, such as a field of its table, is a coincidence.
            is_private = new_name.is_private if new_name else name in self._changed_private_names
            if is_reference and not (is_private and (name in bound_names or name in file.base_names)):
                used_names[name] = None

        for name in used_names:
            new_name = self._new_names.get(name)
            if new_name and not self._is_in_base(new_name):
                if new_name.is_private and name not in self._request_words:
                    yield Requirement(f"the new private name `{name}`", Remedy.WAIVER)
                elif not self._request_words.issuperset(new_name.terms):
                    yield Requirement(new_name.description, Remedy.NOTE)
            elif name in self._changed_private_names and name not in self._request_words | file.base_names:
                yield Requirement(f"the private name `{name}`, whose code the reference patch changes", Remedy.WAIVER)

    @cached_property
    def _new_modules_and_private_names(self) -> set[str]:
        """The names that count even inside a string, such as a module's path or the target of a mock."""
        return {name for name, new_name in self._new_names.items() if new_name.is_private or new_name.is_module}

    def _is_in_base(self, new_name: NewName) -> bool:
        return new_name.may_exist_elsewhere and new_name.name in self._members_in_base

    @cached_property
    def _members_in_base(self) -> set[str]:
        names = [name for name, new_name in self._new_names.items() if new_name.may_exist_elsewhere]
        return _search_base_tree(self._base_tree, names, self._source_files, "--word-regexp")

    def _iter_internal_requirements(self, test: TestCode) -> Iterator[Requirement]:
        """Yield introspection of code, and patches of what only the reference patch calls."""
        for name in map(get_text, test.added_identifiers):
            if name in INTROSPECTION_NAMES and name not in self._request_words:
                yield Requirement(f"the reference patch's own code, which it reads with `{name}`", Remedy.WAIVER)

        for call in test.added_nodes:
            if get_callee_text(call).rpartition(".")[2] not in PATCHING_FUNCTIONS:
                continue
            strings = list_string_literals(list_operands(call.child_by_field_name("arguments")))
            target = re.split(r"[./:]", strings[0].template)[-1] if strings else ""
            if target in self._newly_used_names - self._request_words:
                yield Requirement(f"a use of `{target}`, which it patches and only the reference makes", Remedy.WAIVER)

    @cached_property
    def _newly_used_names(self) -> set[str]:
        names: set[str] = set()
        for file in self._source_files:
            names |= set(map(get_text, file.added_identifiers)) - file.base_names
        return names - {name for name, new_name in self._new_names.items() if not new_name.may_exist_elsewhere}

    def _iter_text_requirements(self, test: TestCode) -> Iterator[Requirement]:
        test_fragments = {fragment for literal in test.added_literals for fragment in split_fragments(literal)}
        for text in self._new_texts:
            shared_texts = _list_shared_texts(text.fragments, sorted(test_fragments))
            unstated_texts = [shared for shared in shared_texts if not self._is_text_supplied(shared, test.file)]
            if unstated_texts:
                yield _build_text_requirement(text, unstated_texts)

    def _is_text_supplied(self, text: str, test_file: ChangedFile) -> bool:
        """Return whether the request gives `text`, or the base has it in `test_file` or in a changed file's message."""
        if not _is_distinctive(text):
            return f"`{text}`" in self._request
        stripped_text = text.strip()
        files = [test_file, *self._source_files] if _is_phrase(text) else [test_file]
        if any(stripped_text.encode() in (file.base_source or b"") for file in files):
            return True
        return stripped_text.casefold() in " ".join(self._request.split()).casefold()

    def _iter_number_requirements(self, test: TestCode) -> Iterator[Requirement]:
        numbers = set(map(get_text, filter(is_number, test.added_nodes)))
        for number in sorted(numbers & self._new_numbers):
            if number not in self._request:
                yield Requirement(f"the value `{number}`", Remedy.OPTIONAL_EXAMPLE)

    def _iter_error_requirements(self, test: TestCode, texts: Sequence[Requirement]) -> Iterator[Requirement]:
        """Yield the condition for an error that the test expects and that the reference patch starts to raise."""
        names = set(map(get_text, test.added_identifiers))
        if not any(map(ERROR_EXPECTATION_PATTERN.fullmatch, names)):
            return
        names_a_type = any(
            name.endswith(ERROR_TYPE_SUFFIXES) and name[0].isupper() and name != "Error" for name in names
        )
        error_types = [name for name in self._new_error_types if name in names or not names_a_type]
        if not error_types:
            return

        expected_type = next((name for name in error_types if name in names), "")
        is_mentioned = expected_type in self._request_words or (
            not expected_type and ERROR_WORD_PATTERN.search(self._request)
        )
        if is_mentioned and len(error_types) == 1:
            return
        description = f"the condition for `{expected_type}`" if expected_type else "the condition for an error"
        # A stated message says what went wrong, and tests that expect the same message share one example.
        messages = [text.description for text in texts if text.remedy == Remedy.NOTE]
        remedy = Remedy.OPTIONAL_EXAMPLE if messages else Remedy.EXAMPLE
        yield Requirement(description, remedy, key="\n".join(messages or test.test_ids))


def _list_named_strings(test: TestCode) -> list[str]:
    """Return the parts of the strings that look like a dotted name or a path."""
    templates = [literal.template for literal in test.added_literals if " " not in literal.template]
    return [part for template in templates if re.search(r"[./]|^_", template) for part in re.split(r"[./]", template)]


def _is_distinctive(text: str) -> bool:
    plain_text = ESCAPE_PATTERN.sub("", text).strip()
    return len(plain_text) >= MIN_DISTINCTIVE_LENGTH and any(map(str.isalnum, plain_text))


def _is_phrase(text: str) -> bool:
    return sum(any(map(str.isalpha, word)) for word in text.split()) > 1


def _list_shared_texts(source_fragments: Sequence[str], test_fragments: Sequence[str]) -> list[str]:
    """Return each fragment that a fragment of the other side contains. Part of a word does not count."""
    shared_texts = []
    for source_fragment in source_fragments:
        for test_fragment in test_fragments:
            if _contains_words(test_fragment, source_fragment):
                shared_texts.append(source_fragment)
            elif _is_distinctive(test_fragment) and _contains_words(source_fragment, test_fragment):
                shared_texts.append(test_fragment)
    return list(dict.fromkeys(shared_texts))


def _contains_words(text: str, part: str) -> bool:
    if part not in text:
        return False
    prefix = r"(?:(?<!\w)|(?<=\\[nrt]))" if part[0].isalnum() else ""
    suffix = r"(?!\w)" if part[-1].isalnum() and not ESCAPE_PATTERN.fullmatch(part[-2:]) else ""
    return re.search(prefix + re.escape(part) + suffix, text) is not None


def _build_text_requirement(text: NewText, shared_texts: Sequence[str]) -> Requirement:
    """A message is stated whole. A word or a separator means little without the code that uses it."""
    longest_text = max(shared_texts, key=len)
    is_quotable = len(text.template) <= MAX_QUOTED_TEXT_CHARACTERS and "\n" not in text.template
    if is_quotable and _is_phrase("".join(text.fragments)) and _is_distinctive(longest_text):
        subject = f"`{text.error_type}` with the message" if text.error_type else "the text"
        return Requirement(f"{subject} {format_code_span(text.template)}", Remedy.NOTE)
    remedy = Remedy.EXAMPLE if _is_distinctive(longest_text) else Remedy.OPTIONAL_EXAMPLE
    return Requirement(f"the exact text {format_code_span(longest_text[:MAX_QUOTED_TEXT_CHARACTERS])}", remedy)


def format_code_span(text: str) -> str:
    """Return `text` as inline Markdown code."""
    return f"`` {text} ``" if "`" in text else f"`{text}`"


def _search_base_tree(
    base_tree: GitTree, strings: Collection[str], source_files: Sequence[ChangedFile], *options: str
) -> set[str]:
    """Return those of `strings` that occur in a file of `base_tree` with the suffix of one of `source_files`."""
    if not strings:
        return set()
    pathspecs = sorted({f"*{PurePosixPath(file.path).suffix}" for file in source_files if file.language})
    output = run_git(
        base_tree.git_directory,
        *("grep", "-ohIF", *options, "-f", "-", base_tree.id, "--", *pathspecs),
        stdin="\n".join(strings).encode(),
        env={"GIT_LITERAL_PATHSPECS": "0"},
        allowed_exit_codes=(0, 1),
    )
    return set(os.fsdecode(output).splitlines())
