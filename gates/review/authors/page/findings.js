// Renders a task's findings, and its tests with the checkboxes that require them.

import { createElement, createSpan, formatCount, getElement } from "./dom.js";
import { createCodeCell, createLineNumberCell, createRow, renderText } from "./lines.js";
import { renderInlineCode } from "./statement.js";

const LABEL_BY_ACTION = { flagged: "Check", stated: "Now stated", waived: "Not required", ineligible: "Must fix" };
const MAX_EXPANDED_GROUPS = 8;

/**
 * Render the findings that concern no listed test, and the checks that were skipped.
 * @param {object} task A `TaskDetail`.
 * @param {object} code Its `TaskCode`.
 */
export function renderFindings(task, code) {
  const listedIds = new Set(code.test_groups.flatMap((group) => group.test_ids));
  const elements = renderDistinctFindings(task.findings.filter((finding) => !listedIds.has(finding.test)));
  for (const sentence of task.skipped_checks) elements.push(createFinding("", "Skipped", sentence));
  getElement("findings").replaceChildren(...elements.map((element) => createElement("li", {}, element)));
  getElement("findings-panel").hidden = !elements.length;
}

/** The list of one task's tests. It is created once and then updated, so that it keeps the focus and its scrolling. */
export class TestList {
  #checkboxes = [];
  #findingContainers = [];
  #testIds;
  #onChange;

  /**
   * @param {object} code A `TaskCode`.
   * @param {(testIds: string[], isRequired: boolean) => void} onChange
   */
  constructor(code, onChange) {
    this.#onChange = onChange;
    this.#testIds = code.test_groups.flatMap((group) => group.test_ids);
    const isExpanded = code.test_groups.length <= MAX_EXPANDED_GROUPS;
    getElement("tests").replaceChildren(...code.test_groups.map((group) => this.#createGroup(group, code, isExpanded)));
    getElement("tests-panel").hidden = !this.#testIds.length;
  }

  /**
   * Show the waivers and the findings of `task`. An author can withdraw only their own waivers.
   * @param {object} task A `TaskDetail`.
   * @param {boolean} isEditable
   */
  update(task, isEditable) {
    const waivers = task.findings.filter((finding) => finding.action === "waived");
    const waivedIds = new Set(waivers.map((finding) => finding.test));
    const lockedIds = new Set(waivers.filter(({ source }) => source !== "author").map((finding) => finding.test));
    const countRequired = (testIds) => testIds.filter((testId) => !waivedIds.has(testId)).length;

    for (const { checkbox, testIds } of this.#checkboxes) {
      const requiredCount = countRequired(testIds);
      checkbox.checked = requiredCount > 0;
      checkbox.indeterminate = requiredCount > 0 && requiredCount < testIds.length;
      checkbox.disabled = !isEditable || testIds.every((testId) => lockedIds.has(testId));
    }
    for (const { container, testIds } of this.#findingContainers) {
      const findings = task.findings.filter((finding) => finding.source !== "author" && testIds.includes(finding.test));
      container.replaceChildren(...renderDistinctFindings(findings));
    }

    getElement("test-count").textContent = `${countRequired(this.#testIds)} of ${this.#testIds.length}`;
    const sentences = [isEditable ? "Untick a test that a right solution could fail." : "These fail without the fix."];
    const otherTests = task.defers_baseline ? "The rest of the suite" : formatCount(task.other_test_count, "other test");
    if (task.defers_baseline || task.other_test_count) sentences.push(`${otherTests} must keep passing.`);
    getElement("tests-hint").textContent = sentences.join(" ");
  }

  #createGroup(group, code, isExpanded) {
    const testIds = group.test_ids;
    const container = createElement("div");
    this.#findingContainers.push({ container, testIds });
    const item = createElement("li", {}, this.#createCheckbox(group.name ?? testIds[0], testIds), container);

    if (testIds.length > 1) {
      const cases = testIds.map((testId) => this.#createCheckbox(testId, [testId]));
      item.append(createDetails(formatCount(testIds.length, "case"), false, ...cases));
    }
    const file = code.test_files.find(({ path }) => path === group.path);
    if (file?.after.length) item.append(createDetails(file.path, isExpanded, renderLines(file, group.line_range)));
    return item;
  }

  #createCheckbox(label, testIds) {
    const checkbox = createElement("input", { type: "checkbox" });
    checkbox.onchange = () => this.#onChange(testIds, checkbox.checked);
    this.#checkboxes.push({ checkbox, testIds });
    return createElement("label", { title: testIds[0] }, checkbox, createSpan("path", ...renderText(label)));
  }
}

function createDetails(summary, isOpen, ...children) {
  return createElement("details", { open: isOpen }, createElement("summary", {}, ...renderText(summary)), ...children);
}

function renderLines(file, [start, end]) {
  const lines = file.after.slice(start, end);
  const rows = lines.map((line, offset) => createRow(createLineNumberCell(start + offset), createCodeCell(line)));
  return createElement("div", { className: "code single" }, ...rows);
}

/** The cases of one test repeat its findings. */
function renderDistinctFindings(findings) {
  const findingByText = new Map(findings.map((finding) => [`${finding.action} ${finding.detail}`, finding]));
  return [...findingByText.values()].map(({ action, detail }) => createFinding(action, LABEL_BY_ACTION[action], detail));
}

function createFinding(className, label, text) {
  const badge = createSpan(`badge ${className}`, label);
  return createElement("p", { className: "finding" }, badge, ...renderInlineCode(text));
}
