// Renders one diff (its statement, file list and files), and navigates within it.

import { createElement, createSpan, formatCount, getElement, getToolbarHeight, scrollToElement } from "./dom.js";
import { FilePanel, renderLineCounts } from "./file_panel.js";
import { closeFileViewer } from "./repository.js";
import { renderStatement } from "./statement.js";

const LAYOUT_STORAGE_KEY = "layout";
const FILE_SCROLL_MARGIN_PX = 8;
const CHANGE_SCROLL_MARGIN_PX = 110; // Clears the file's sticky header and the context lines.
const SCROLL_TOLERANCE_PX = 2;
const MIN_VISIBLE_HEIGHT_PX = 12;

const narrowViewport = matchMedia("(max-width: 800px)");
let unfoldedPanels = [];
let foldedPanels = []; // Empty until the group of folded files is first opened.

/**
 * Replace the displayed diff.
 * @param {{statement: string, files: object[]}} diff A `BlindedDiff`, as stored.
 */
export function renderChanges(diff) {
  const foldedFiles = diff.files.filter((file) => file.folded);
  const unfoldedFiles = diff.files.filter((file) => !file.folded);
  unfoldedPanels = unfoldedFiles.map((file) => new FilePanel(file, isSplitLayoutActive));
  foldedPanels = [];

  getElement("task").open = true;
  getElement("statement").replaceChildren(...renderStatement(diff.statement));
  getElement("files").replaceChildren(...unfoldedPanels.map((panel) => panel.element));
  const sidebarEntries = unfoldedPanels.map((panel) => panel.createSidebarEntry(closeFileViewer));
  getElement("changed-files").replaceChildren(...sidebarEntries);
  if (foldedFiles.length) appendFoldedFiles(foldedFiles);

  const summary = createElement("b", {}, `${formatCount(unfoldedFiles.length, "file")} changed`);
  getElement("totals").replaceChildren(summary, renderLineCounts(unfoldedFiles));
  getElement("file-count").textContent = unfoldedFiles.length;
  updateLayoutButtons();
}

/** Remove the statement and the files from the page. */
export function clearChanges() {
  unfoldedPanels = [];
  foldedPanels = [];
  for (const id of ["statement", "files", "changed-files"]) getElement(id).replaceChildren();
}

/**
 * Save the layout preference, and render the files in that layout.
 * @param {"unified" | "split"} layout
 */
export function setLayout(layout) {
  localStorage.setItem(LAYOUT_STORAGE_KEY, layout);
  rerenderFiles();
}

/** Switch between the unified and the split layout. */
export function toggleLayout() {
  setLayout(isSplitLayoutPreferred() ? "unified" : "split");
}

/**
 * Scroll to the next or the previous file.
 * @param {1 | -1} direction 1 for the next.
 */
export function scrollToAdjacentFile(direction) {
  const elements = unfoldedPanels.map((panel) => panel.element);
  scrollToAdjacentElement(elements, direction, FILE_SCROLL_MARGIN_PX);
}

/**
 * Scroll to the next or the previous range of changed lines.
 * @param {1 | -1} direction 1 for the next.
 */
export function scrollToAdjacentChange(direction) {
  scrollToAdjacentElement([...getElement("files").querySelectorAll(".change")], direction, CHANGE_SCROLL_MARGIN_PX);
}

/** Mark the first unviewed file as viewed, starting from the one at the top of the viewport. */
export function markCurrentFileViewed() {
  const remainingPanels = unfoldedPanels.slice(unfoldedPanels.indexOf(findCurrentPanel()));
  remainingPanels.find((panel) => !panel.viewedCheckbox.checked)?.viewedCheckbox.click();
}

function isSplitLayoutPreferred() {
  return localStorage.getItem(LAYOUT_STORAGE_KEY) === "split";
}

function isSplitLayoutActive() {
  return isSplitLayoutPreferred() && !narrowViewport.matches;
}

function updateLayoutButtons() {
  getElement("split").ariaPressed = isSplitLayoutPreferred();
  getElement("unified").ariaPressed = !isSplitLayoutPreferred();
}

/** Render every file again, and keep the current one in view. */
function rerenderFiles() {
  const currentPanel = scrollY > 0 ? findCurrentPanel() : null;
  for (const panel of [...unfoldedPanels, ...foldedPanels]) panel.render();
  updateLayoutButtons();
  if (currentPanel) scrollToElement(currentPanel.element);
}

/** Append a collapsed group of the folded files. Their panels are created when it is first opened. */
function appendFoldedFiles(files) {
  const label = `${formatCount(files.length, "file")} folded away`;
  const reasons = [...new Set(files.map((file) => file.folded))].join(", ");
  const summary = createElement("summary", {}, createElement("b", {}, label), createSpan("muted", reasons));
  const group = createElement("details", { className: "folded-files" }, summary);
  const createPanels = () => {
    foldedPanels = files.map((file) => new FilePanel(file, isSplitLayoutActive));
    for (const panel of foldedPanels) group.append(panel.element);
  };
  group.addEventListener("toggle", createPanels, { once: true });
  getElement("files").append(group);

  const onclick = () => {
    group.open = true;
    closeFileViewer();
    scrollToElement(group);
  };
  const sidebarButton = createElement("button", { className: "muted", onclick }, createSpan("status", "⋯"), label);
  getElement("changed-files").append(createElement("li", {}, sidebarButton));
}

/** Return the first unfolded file's panel that extends below the toolbar. */
function findCurrentPanel() {
  const minBottom = getToolbarHeight() + MIN_VISIBLE_HEIGHT_PX;
  return unfoldedPanels.find((panel) => panel.element.getBoundingClientRect().bottom > minBottom);
}

function scrollToAdjacentElement(elements, direction, marginPx) {
  closeFileViewer();
  const getDistance = (element) => (element.getBoundingClientRect().top - getToolbarHeight() - marginPx) * direction;
  const candidates = direction > 0 ? elements : elements.toReversed();
  const target = candidates.find((element) => getDistance(element) > SCROLL_TOLERANCE_PX);
  if (target) scrollToElement(target, marginPx);
}

function highlightCurrentSidebarEntry() {
  const currentPanel = findCurrentPanel();
  for (const panel of unfoldedPanels) panel.sidebarButton.ariaCurrent = panel === currentPanel;
}

narrowViewport.onchange = rerenderFiles;
addEventListener("scroll", highlightCurrentSidebarEntry);
