"""The repair of unfair tests: their requirements are stated, or they are no longer required."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from harness.languages.inline_tests import can_have_inline_tests
from suites.checks.requirements import Remedy, Requirement, RequirementFinder
from suites.checks.test_code import TestCode
from suites.statements.closing_request import EXAMPLES_HEADING, NOTES_HEADING
from suites.tasks.findings import Finding, FindingAction, FindingKind

MAX_EXAMPLES = 5
MAX_EXAMPLES_FOR_OPTIONAL = 3


@dataclass
class Repair:
    """The text to add to a statement, and a finding for each requirement of each test."""

    notes: dict[Requirement, None] = field(default_factory=dict)
    examples: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    illustrated_requirements: set[Requirement] = field(default_factory=set)

    def format_sections(self) -> list[str]:
        """Return the Markdown sections that state the requirements."""
        sections = []
        if self.notes:
            sections.append("\n".join([NOTES_HEADING, *(f"- {note.description}" for note in self.notes)]))
        if self.examples:
            code = "\n\n".join(self.examples)
            fence = "~~~~" if "```" in code else "```"
            sections.append(f"{EXAMPLES_HEADING}\n\n{fence}\n{code}\n{fence}")
        return sections

    def add_test(self, test: TestCode, requirements: Sequence[Requirement]) -> None:
        """State the `requirements` of `test` if that is possible, and otherwise waive it."""
        if internals := [requirement for requirement in requirements if requirement.remedy == Remedy.WAIVER]:
            self._record(test, internals, FindingAction.WAIVED)
            return

        self._add_example(test, requirements)
        unstated = [
            item for item in requirements if item.remedy != Remedy.NOTE and item not in self.illustrated_requirements
        ]
        if essential := [requirement for requirement in unstated if requirement.remedy == Remedy.EXAMPLE]:
            self._record(test, essential, FindingAction.WAIVED)
            return

        self.notes |= dict.fromkeys(requirement for requirement in requirements if requirement.remedy == Remedy.NOTE)
        self._record(test, [item for item in requirements if item not in unstated], FindingAction.STATED)
        self._record(test, unstated, FindingAction.FLAGGED)

    def _add_example(self, test: TestCode, requirements: Sequence[Requirement]) -> None:
        """Show the code of `test` if it has a requirement that no earlier example shows. Other tests stay hidden."""
        pending = {item for item in requirements if item.remedy != Remedy.NOTE} - self.illustrated_requirements
        is_essential = any(requirement.remedy == Remedy.EXAMPLE for requirement in pending)
        max_count = MAX_EXAMPLES if is_essential else MAX_EXAMPLES_FOR_OPTIONAL
        if pending and len(self.examples) < max_count and (example := test.format_example()):
            self.examples.append(example)
            self.illustrated_requirements |= pending

    def _record(self, test: TestCode, requirements: Sequence[Requirement], action: FindingAction) -> None:
        # A waiver must name every case. One case stands for the others if nothing changes for them.
        test_ids = test.test_ids if action == FindingAction.WAIVED else test.test_ids[:1]
        for test_id in test_ids:
            for requirement in requirements:
                detail = f"The test needs {requirement.description.removesuffix('.')}."
                finding = Finding(kind=FindingKind.UNSTATED_REQUIREMENT, test=test_id, detail=detail, action=action)
                self.findings.append(finding)


def plan_repair(finder: RequirementFinder, tests: Sequence[TestCode], waived_tests: Collection[str]) -> Repair:
    """Return the repair of `tests`, without those whose cases are all among `waived_tests`."""
    requirements_by_path = {file.path: finder.list_file_requirements(file) for file in {test.file for test in tests}}
    # One file that does not compile prevents every test of a crate from running.
    crate_paths = sorted(filter(can_have_inline_tests, requirements_by_path))
    crate_requirements = [requirement for path in crate_paths for requirement in requirements_by_path[path]]
    requirements_by_path |= dict.fromkeys(crate_paths, crate_requirements)
    pending_tests = []
    for test in tests:
        if any(test_id not in waived_tests for test_id in test.test_ids):
            own_requirements = finder.list_requirements(test) if test.is_changed else []
            pending_tests.append(
                (test, list(dict.fromkeys([*own_requirements, *requirements_by_path[test.file.path]])))
            )

    # The tests that would be waived without an example get theirs first.
    pending_tests.sort(key=lambda item: all(requirement.remedy != Remedy.EXAMPLE for requirement in item[1]))
    repair = Repair()
    for test, requirements in pending_tests:
        repair.add_test(test, requirements)

    # Every test of a file needs its imports. They are reported for the first.
    stated_details = set()
    findings = []
    for finding in repair.findings:
        if finding.action == FindingAction.WAIVED or finding.detail not in stated_details:
            findings.append(finding)
        if finding.action == FindingAction.STATED:
            stated_details.add(finding.detail)
    repair.findings = findings
    return repair
