// The entry point. It connects the session to the views, and handles idleness, buttons and keyboard shortcuts.

import {
  clearChanges,
  markCurrentFileViewed,
  renderChanges,
  scrollToAdjacentChange,
  scrollToAdjacentFile,
  setLayout,
  toggleLayout,
} from "./changes.js";
import { getElement, hideToast, showToast } from "./dom.js";
import { connectForm, discardStaleDraft, isFormOpen, resetForm, selectOption, setFormOpen, submitForm } from "./form.js";
import { closeFileViewer, resetRepositoryBrowser, showChangesTab, showRepositoryTab } from "./repository.js";
import { Session, StopReason } from "./session.js";
import { renderOverlay, renderProgress } from "./status.js";

const TIMER_INTERVAL_MS = 250;
const MAX_IDLE_WARNING_SECONDS = 20;
const ACTIVITY_EVENT_TYPES = ["pointermove", "pointerdown", "keydown", "wheel", "touchmove", "scroll", "input"];
const THEME_STORAGE_KEY = "theme";
const SHORTCUTS_STORAGE_KEY = "keys";

const session = new Session({ onDiffLoaded: renderDiff, onStateChanged: renderSession });
const shortcutsCheckbox = getElement("enable-shortcuts");
let savedScrollY = 0;
let lastActivityAt = performance.now();
let isIdleWarningVisible = false;

const CLICK_HANDLERS_BY_ID = {
  resume: () => session.start(),
  pause: () => session.stop(StopReason.PAUSED),
  "toggle-theme": toggleTheme,
  "toggle-form": () => setFormOpen(!isFormOpen()),
  "open-form": () => setFormOpen(true),
  "close-form": () => setFormOpen(false),
  unified: () => setLayout("unified"),
  split: () => setLayout("split"),
  "tab-changes": showChangesTab,
  "tab-repository": showRepositoryTab,
  "close-viewer": closeFileViewer,
  recuse: () => getElement("recusal-dialog").showModal(),
  "cancel-recusal": () => getElement("recusal-dialog").close(),
  "confirm-recusal": () => session.recuse(),
  "show-help": () => getElement("help-dialog").showModal(),
  "close-help": () => getElement("help-dialog").close(),
  "enable-shortcuts": () => localStorage.setItem(SHORTCUTS_STORAGE_KEY, shortcutsCheckbox.checked),
};

const SHORTCUTS_WHILE_RUNNING = {
  j: () => scrollToAdjacentChange(1),
  k: () => scrollToAdjacentChange(-1),
  "]": () => scrollToAdjacentFile(1),
  "[": () => scrollToAdjacentFile(-1),
  x: markCurrentFileViewed,
  s: toggleLayout,
  "/": showRepositoryTab,
  r: () => setFormOpen(true),
  1: () => selectOption("verdict", 0),
  2: () => selectOption("verdict", 1),
  3: () => selectOption("verdict", 2),
  4: () => selectOption("guess", 0),
  5: () => selectOption("guess", 1),
  6: () => selectOption("guess", 2),
  p: CLICK_HANDLERS_BY_ID.pause,
  "?": CLICK_HANDLERS_BY_ID["show-help"],
};

const SHORTCUTS_WHILE_STOPPED = {
  p: CLICK_HANDLERS_BY_ID.resume,
  "?": CLICK_HANDLERS_BY_ID["show-help"],
};

function renderDiff(itemId, diff) {
  resetRepositoryBrowser(itemId);
  renderChanges(diff);
  resetForm(itemId);
  savedScrollY = 0;
}

/** Show the diff while the clock runs, and the overlay otherwise. */
function renderSession() {
  const { status, isRunning } = session;
  const wasRunning = !getElement("review").hidden;
  if (wasRunning && !isRunning) {
    savedScrollY = scrollY;
    getElement("recusal-dialog").close();
    hideIdleWarning();
  }

  for (const id of ["review", "pause", "toggle-form"]) getElement(id).hidden = !isRunning;
  getElement("overlay").hidden = isRunning;
  if (!wasRunning && isRunning) {
    scrollTo(0, savedScrollY);
    recordActivity();
  }

  if (status) {
    renderProgress(session);
    discardStaleDraft(status.item_id);
    if (!status.item_id) clearChanges();
  }
  if (!isRunning) renderOverlay(session, wasRunning);
}

function recordActivity() {
  lastActivityAt = performance.now();
  hideIdleWarning();
}

function hideIdleWarning() {
  if (isIdleWarningVisible) hideToast();
  isIdleWarningVisible = false;
}

/** Stop the clock when the idle timeout expires, and warn shortly before it does. */
function checkIdleTimeout() {
  const timeoutSeconds = session.status.idle_timeout_seconds;
  const remainingSeconds = timeoutSeconds - (performance.now() - lastActivityAt) / 1000;
  const warningSeconds = Math.min(MAX_IDLE_WARNING_SECONDS, timeoutSeconds / 4);
  if (remainingSeconds <= 0) {
    session.stop(StopReason.IDLE);
  } else if (remainingSeconds < warningSeconds && !isIdleWarningVisible) {
    showToast("Still reading? Move the mouse or press a key, or the clock will stop.", remainingSeconds);
    isIdleWarningVisible = true;
  }
}

function handleTimer() {
  if (!session.isRunning) return;
  renderProgress(session);
  checkIdleTimeout();
}

function handleVisibilityChange() {
  if (document.hidden) session.stop(StopReason.TAB_HIDDEN);
  else if (session.stopReason === StopReason.TAB_HIDDEN) session.start();
}

function toggleTheme() {
  const { dataset } = document.documentElement;
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const currentTheme = dataset.theme ?? systemTheme;
  dataset.theme = currentTheme === "dark" ? "light" : "dark";
  localStorage.setItem(THEME_STORAGE_KEY, dataset.theme);
}

function restorePreferences() {
  const theme = localStorage.getItem(THEME_STORAGE_KEY);
  if (theme) document.documentElement.dataset.theme = theme;
  shortcutsCheckbox.checked = localStorage.getItem(SHORTCUTS_STORAGE_KEY) !== "false";
}

/** Ctrl+Enter is consumed while stopped too, so that a repeated press does not activate the "Next diff" button. */
function submitIfRunning() {
  if (session.isRunning) submitForm();
}

/** Return the function that a keydown event triggers, if there is one. */
function findShortcutHandler(event) {
  if (document.querySelector("dialog[open]")) return null;
  if (event.key === "Escape" && session.isRunning) return isFormOpen() ? () => setFormOpen(false) : showChangesTab;
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) return submitIfRunning;

  const isTyping = event.target.matches("textarea, [type=search]");
  // AltGr, which some keyboards need for brackets, is reported as Ctrl and Alt together.
  const hasModifier = event.metaKey || event.ctrlKey !== event.altKey;
  if (isTyping || hasModifier || !shortcutsCheckbox.checked) return null;

  const shortcuts = session.isRunning ? SHORTCUTS_WHILE_RUNNING : SHORTCUTS_WHILE_STOPPED;
  return shortcuts[event.key];
}

function handleKeyDown(event) {
  const handler = findShortcutHandler(event);
  if (!handler) return;
  event.preventDefault();
  handler();
}

restorePreferences();
connectForm(session);
setInterval(handleTimer, TIMER_INTERVAL_MS);
for (const [id, handler] of Object.entries(CLICK_HANDLERS_BY_ID)) getElement(id).addEventListener("click", handler);
for (const type of ACTIVITY_EVENT_TYPES) addEventListener(type, recordActivity, { capture: true, passive: true });
addEventListener("keydown", handleKeyDown);
addEventListener("pagehide", () => session.stop(StopReason.PAUSED));
document.addEventListener("visibilitychange", handleVisibilityChange);
