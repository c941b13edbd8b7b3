// The entry point of the authors' page. The server holds all state, except the unsaved edits of statements.

import { getJson, HttpError, postAction } from "./api.js";
import { getElement, hideToast, showToast } from "./dom.js";
import { renderFindings, TestList } from "./findings.js";
import { isEditable, needsDecision, renderFiles, renderTask, renderTaskList } from "./task_view.js";

const ACTION_TIMEOUT_MS = 60_000;
const ERROR_DURATION_SECONDS = 10;
const HTTP_CONFLICT = 409;
const NETWORK_ERROR_TEXT = "The server does not answer. Keep this page open, and try again later.";

const draftsByTaskId = new Map();
let summaries = [];
let task = null;
let code = null;
let testList = null;
let pendingOperations = Promise.resolve();

const CLICK_HANDLERS_BY_ID = {
  // The second click of a double click could otherwise approve the next task.
  approve: (event) => event.detail < 2 && submitDecision("approve", {}, "Approved."),
  drop: openDropDialog,
  "cancel-drop": () => getElement("drop-dialog").close(),
  "confirm-drop": confirmDrop,
  edit: openEditor,
  "cancel-edit": closeEditor,
};

function getDraft() {
  return draftsByTaskId.get(task.summary.id);
}

function getTaskPath(taskId) {
  return `tasks/${encodeURIComponent(taskId)}`;
}

function describeError(error) {
  return error instanceof HttpError ? error.message : NETWORK_ERROR_TEXT;
}

function render() {
  summaries = summaries.map((summary) => (summary.id === task.summary.id ? task.summary : summary));
  renderTaskList(summaries, task.summary.id, (taskId) => enqueueOperation(() => openTask(taskId)));
  renderTask(task, getDraft());
  renderFindings(task, code);
  testList.update(task, isEditable(task.summary));
}

/** Run `operation` after the earlier ones, so that each has the version that the previous one returned. */
function enqueueOperation(operation) {
  pendingOperations = pendingOperations.then(async () => {
    getElement("review").ariaBusy = true;
    try {
      await operation();
    } catch (error) {
      showToast(describeError(error), ERROR_DURATION_SECONDS);
    }
    getElement("review").ariaBusy = false;
    render();
  });
}

async function openTask(taskId) {
  [task, code] = await Promise.all([getJson(getTaskPath(taskId)), getJson(`${getTaskPath(taskId)}/code`)]);
  testList = new TestList(code, setTestsRequired);
  renderFiles(code);
  render();
  getElement("overlay").hidden = true;
  getElement("review").hidden = false;
  history.replaceState(null, "", `#${encodeURIComponent(taskId)}`);
  getElement("task-list").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest", inline: "center" });
  getElement("task-view").focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** Send an action on the open task. After a conflict, load the task's current version, and reject. */
async function sendAction(action, body) {
  const path = getTaskPath(task.summary.id);
  hideToast();
  try {
    task = await postAction(`${path}/${action}`, { version: task.version, ...body }, ACTION_TIMEOUT_MS);
  } catch (error) {
    if (error.status === HTTP_CONFLICT) task = await getJson(path);
    throw error;
  }
}

/** Enqueue `operation`, and skip it if another task has been opened by the time that it runs. */
function enqueueForOpenTask(operation) {
  const taskId = task.summary.id;
  enqueueOperation(() => task.summary.id === taskId && operation(taskId));
}

/** Approve or drop the version that is displayed now, and open the next task that needs a decision. */
function submitDecision(action, body, confirmation) {
  const { version } = task;
  enqueueForOpenTask(async (taskId) => {
    await sendAction(action, { ...body, version });
    draftsByTaskId.delete(taskId);
    summaries = (await getJson("status")).tasks;
    const index = summaries.findIndex((summary) => summary.id === taskId);
    const nextTask = [...summaries.slice(index + 1), ...summaries].find(needsDecision);
    if (nextTask) await openTask(nextTask.id);
    showToast(`${confirmation} ${nextTask ? "Here is the next task." : "That was your last task."}`);
  });
}

function setTestsRequired(testIds, isRequired) {
  enqueueForOpenTask(() => sendAction("tests", { test_ids: testIds, is_required: isRequired }));
}

function openDropDialog() {
  getElement("drop-reason").value = "";
  getElement("drop-dialog").showModal();
}

function confirmDrop() {
  getElement("drop-dialog").close();
  submitDecision("drop", { reason: getElement("drop-reason").value }, "Dropped.");
}

function openEditor() {
  draftsByTaskId.set(task.summary.id, { text: task.request, baseRequest: task.request });
  render();
  getElement("request").focus();
}

function closeEditor() {
  draftsByTaskId.delete(task.summary.id);
  render();
  getElement("edit").focus();
}

function saveDraft(event) {
  event.preventDefault();
  const { text } = getDraft();
  const displayedRequest = task.request;
  enqueueForOpenTask(async () => {
    if (task.request !== displayedRequest) return; // An earlier operation loaded a version that the author has not read.
    await sendAction("statement", { request: text });
    const draft = getDraft();
    // The editor stays open if the author typed more during the request.
    if (draft && draft.text !== text) draft.baseRequest = task.request;
    else closeEditor();
  });
}

function warnOfUnsavedDrafts(event) {
  if (draftsByTaskId.values().some((draft) => draft.text !== draft.baseRequest)) event.preventDefault();
}

function showOverlay(title, text) {
  getElement("overlay-title").textContent = title;
  getElement("overlay-text").textContent = text;
}

async function loadPage() {
  const status = await getJson("status");
  summaries = status.tasks;
  getElement("reviewer-name").textContent = status.author_name;
  if (!summaries.length) return showOverlay("Nothing to review", "None of the current tasks is yours.");

  const requestedTask = summaries.find((summary) => `#${encodeURIComponent(summary.id)}` === location.hash);
  await openTask((requestedTask ?? summaries.find(needsDecision) ?? summaries[0]).id);
}

for (const [id, handler] of Object.entries(CLICK_HANDLERS_BY_ID)) getElement(id).addEventListener("click", handler);
getElement("editor").addEventListener("submit", saveDraft);
getElement("request").addEventListener("input", (event) => (getDraft().text = event.target.value));
addEventListener("beforeunload", warnOfUnsavedDrafts);
loadPage().catch((error) => showOverlay("The page could not be loaded", describeError(error)));
