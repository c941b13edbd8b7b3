// Displays the session's status: the progress in the toolbar, and the overlay that replaces the diff while stopped.

import { formatCount, getElement } from "./dom.js";
import { StopReason } from "./session.js";

/**
 * Update the toolbar's reviewer name, progress and timer.
 * @param {import("./session.js").Session} session Its `status` must not be null.
 */
export function renderProgress({ status, elapsedSeconds, isRunning }) {
  const { completed_count: completedCount, total_count: totalCount } = status;
  getElement("reviewer-name").textContent = status.reviewer_name;
  getElement("progress-label").textContent = status.item_id
    ? `Diff ${completedCount + 1} of ${totalCount}`
    : `${completedCount} of ${totalCount}`;
  Object.assign(getElement("progress"), { max: totalCount || 1, value: completedCount });

  const timer = getElement("timer");
  timer.hidden = !status.item_id;
  timer.textContent = formatDuration(elapsedSeconds);
  timer.classList.toggle("running", isRunning);
}

/**
 * Update the overlay of a stopped session. Its button gets the focus when the overlay appears or its title changes.
 * @param {import("./session.js").Session} session
 * @param {boolean} hasJustAppeared
 */
export function renderOverlay({ status, stopReason }, hasJustAppeared) {
  const { title, text, buttonLabel, showsIntro } = getOverlayContent(status, stopReason);
  const hasNewTitle = updateText(getElement("overlay-title"), title);
  updateText(getElement("overlay-text"), text);
  getElement("intro").hidden = !showsIntro;

  const button = getElement("resume");
  button.textContent = buttonLabel;
  button.hidden = !buttonLabel;
  if (hasJustAppeared || hasNewTitle) button.focus();
}

/** Set the text only if it differs, so that a screen reader does not repeat it. Return whether it differed. */
function updateText(element, text) {
  if (element.textContent === text) return false;
  element.textContent = text;
  return true;
}

function getOverlayContent(status, stopReason) {
  if (stopReason === StopReason.LINK_REVOKED) {
    const text = "Your reviews so far are saved. Ask whoever sent it for a new one.";
    return { title: "This link no longer works", text };
  }
  if (stopReason === StopReason.OFFLINE) {
    const text = "The clock is stopped, and your time and your draft are kept. This page keeps trying.";
    return { title: "The server does not answer", text };
  }
  if (status.item_id) return getResumeContent(status, stopReason);

  if (status.total_count && status.completed_count === status.total_count) {
    const text = `You reviewed ${formatCount(status.completed_count, "diff")}. You can close this page.`;
    return { title: "All done. Thank you!", text };
  }
  return { title: "Nothing left to review", text: "Whatever you submitted is saved. Thank you!" };
}

/** Return the overlay's content when there is an item to open. */
function getResumeContent(status, stopReason) {
  const remainingDiffs = formatCount(status.total_count - status.completed_count, "diff");
  const nextDiffPrompt = {
    text: `${remainingDiffs} to go. The clock starts when you open the next one, so this is a good time for a break.`,
    buttonLabel: "Next diff",
  };
  const resumePrompt = {
    text: `The clock is stopped at ${formatDuration(status.elapsed_seconds)}.`,
    buttonLabel: "Resume",
  };

  switch (stopReason) {
    case StopReason.SUBMITTED:
      return { title: "Review saved", ...nextDiffPrompt };
    case StopReason.RECUSED:
      return { title: "You stepped aside", ...nextDiffPrompt };
    case StopReason.OTHER_TAB:
      return { title: "Open in another tab", text: "The clock runs in one tab at a time.", buttonLabel: "Continue here" };
    case StopReason.IDLE:
      return { title: "Paused while you were away", ...resumePrompt };
  }
  if (status.elapsed_seconds || stopReason !== StopReason.NOT_STARTED) return { title: "Paused", ...resumePrompt };
  if (status.completed_count) return { title: `Welcome back, ${status.reviewer_name}`, ...nextDiffPrompt };
  return {
    title: `Welcome, ${status.reviewer_name}`,
    text: `You have ${formatCount(status.total_count, "diff")} to review, in as many sittings as you like.`,
    buttonLabel: "Open the first diff",
    showsIntro: true,
  };
}

/** Format a duration as minutes:seconds, such as 12:05. */
function formatDuration(totalSeconds) {
  const minutes = Math.floor(totalSeconds / 60);
  const seconds = Math.floor(totalSeconds % 60);
  return `${minutes}:${String(seconds).padStart(2, "0")}`;
}
