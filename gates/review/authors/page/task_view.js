// Renders the author's list of tasks, and the statement and the files of the open task.

import { createElement, createSpan, getElement } from "./dom.js";
import { FilePanel } from "./file_panel.js";
import { renderStatement } from "./statement.js";

const COMMIT_ID_LENGTH = 10;
const LABEL_BY_STATE = { approved: "Approved", outdated: "Changed", dropped: "Dropped" };

/**
 * @param {object} summary A `TaskSummary`.
 * @returns {boolean} Whether the author can change the task.
 */
export function isEditable(summary) {
  return !summary.is_sealed && summary.state !== "dropped";
}

/**
 * @param {object} summary A `TaskSummary`.
 * @returns {boolean} Whether the task still needs the author's decision.
 */
export function needsDecision(summary) {
  return isEditable(summary) && summary.state !== "approved";
}

/**
 * Render the list and the progress.
 * @param {object[]} summaries
 * @param {string} openTaskId
 * @param {(taskId: string) => void} onSelect
 */
export function renderTaskList(summaries, openTaskId, onSelect) {
  const items = summaries.map((summary) => {
    const origin = createElement("small", {}, `${summary.repository} · ${summary.date}`);
    const label = createSpan("label", createSpan("file-name", summary.title), origin);
    const properties = { title: summary.title, ariaCurrent: summary.id === openTaskId };
    const button = createElement("button", { ...properties, onclick: () => onSelect(summary.id) }, label);
    const stateLabel = LABEL_BY_STATE[summary.state] ?? (summary.is_sealed ? "Sealed" : null);
    if (stateLabel) button.append(createSpan(`badge ${summary.state}`, stateLabel));
    return createElement("li", { className: summary.state }, button);
  });
  getElement("task-list").replaceChildren(...items);

  const remainingCount = summaries.filter(needsDecision).length;
  const progressText = remainingCount ? `${remainingCount} of ${summaries.length} left` : "All done. Thank you!";
  getElement("progress-label").textContent = progressText;
  Object.assign(getElement("progress"), { max: summaries.length, value: summaries.length - remainingCount });
}

/**
 * Render the statement, the notice and the buttons.
 * @param {object} task A `TaskDetail`.
 * @param {{text: string, baseRequest: string} | undefined} draft The unsaved edit, if the editor is open.
 */
export function renderTask(task, draft) {
  const { summary } = task;
  const hasDraftConflict = Boolean(draft) && draft.baseRequest !== task.request;
  getElement("task-origin").textContent = `${summary.repository} · ${task.commit.slice(0, COMMIT_ID_LENGTH)}`;
  getElement("request-text").replaceChildren(...renderStatement(task.request));
  getElement("request-text").hidden = Boolean(draft) && !hasDraftConflict;
  getElement("generated").hidden = !task.generated_text;
  getElement("generated-text").replaceChildren(...(task.generated_text ? renderStatement(task.generated_text) : []));

  getElement("editor").hidden = !draft;
  getElement("draft-conflict").hidden = !hasDraftConflict;
  if (draft && getElement("request").value !== draft.text) getElement("request").value = draft.text;
  getElement("edit").hidden = Boolean(draft) || !isEditable(summary);
  getElement("save").disabled = !isEditable(summary);
  getElement("drop").hidden = !isEditable(summary);
  getElement("approve").hidden = !needsDecision(summary);
  getElement("approve").disabled = Boolean(draft) || !task.is_eligible;
  getElement("approve").title = draft ? "Save or cancel your edit first" : "";

  const [text, isWarning] = getNotice(task);
  const className = isWarning ? "notice warning" : "notice";
  Object.assign(getElement("notice"), { textContent: text, hidden: !text, className });
}

/**
 * Render the diffs of the fix and of the tests.
 * @param {object} code A `TaskCode`.
 */
export function renderFiles(code) {
  getElement("fix-files").replaceChildren(...code.fix_files.map((file) => new FilePanel(file).element));
  getElement("test-files").replaceChildren(...code.test_files.map((file) => new FilePanel(file).element));
}

/** Return the text above the task, and whether it is a warning. */
function getNotice({ summary, is_eligible: isEligible }) {
  if (summary.state === "dropped") return ["This task was dropped.", false];
  if (summary.is_sealed) return ["This task is sealed. If it is unfair, tell whoever sent you the link.", false];
  if (!isEligible) return ["This task cannot be used as it is. See the findings, then edit it or drop it.", true];
  if (summary.state === "outdated") return ["This task changed after you approved it. Approve it again.", true];
  if (summary.state === "approved") return ["You approved this version. After an edit, approve it again.", false];
  return ["", false];
}
