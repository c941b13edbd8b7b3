// The repository tab and the file viewer, which browse and search the task's base tree.

import { getJson, HttpError } from "./api.js";
import { createElement, createSpan, formatCount, getElement, scrollToElement, showToast } from "./dom.js";
import { createCodeCell, createLineNumberCell, createRow, groupIntoChunks, renderText } from "./lines.js";

const MAX_FILE_NAME_MATCHES = 30;
const EXCERPT_PREFIX_LENGTH = 14;
const SEARCH_DEBOUNCE_MS = 200;

const queryInput = getElement("search-query");
const resultsContainer = getElement("search-results");
const viewer = getElement("viewer");
let currentItemId;
let cachedPaths;
let savedDiffScrollY;
let debounceTimer;
let latestSearchId = 0;

/**
 * Switch to another item's base tree: discard the search and the open file, and show the changes tab.
 * @param {string} itemId
 */
export function resetRepositoryBrowser(itemId) {
  currentItemId = itemId;
  cachedPaths = null;
  latestSearchId++; // The response to a search that is in flight will be ignored.
  queryInput.value = "";
  resultsContainer.replaceChildren();
  getElement("viewer-code").replaceChildren();
  showChangesTab();
}

/** Show the changed files in the sidebar, and return to the diff. */
export function showChangesTab() {
  selectTab("changes");
  closeFileViewer();
}

/** Show the repository in the sidebar, and search it for the selected text, or else for the previous query. */
export function showRepositoryTab() {
  selectTab("repository");
  const [firstSelectedLine] = getSelection().toString().trim().split("\n");
  if (firstSelectedLine) queryInput.value = firstSelectedLine.slice(0, queryInput.maxLength);
  queryInput.focus();
  queryInput.select();
  runSearch().catch(showRequestError);
}

/** Close the file viewer if it is open, and restore the diff's scroll position. */
export function closeFileViewer() {
  if (viewer.hidden) return;
  viewer.hidden = true;
  getElement("changes").hidden = false;
  scrollTo(0, savedDiffScrollY);
}

function selectTab(tabName) {
  getElement("changed-files").hidden = tabName !== "changes";
  getElement("repository").hidden = tabName !== "repository";
  getElement("tab-changes").ariaPressed = tabName === "changes";
  getElement("tab-repository").ariaPressed = tabName === "repository";
}

function queryBaseTree(endpoint, parameters = {}) {
  return getJson(`base/${currentItemId}/${endpoint}?${new URLSearchParams(parameters)}`);
}

function showRequestError(error) {
  showToast(error instanceof HttpError ? error.message : "The server does not answer.");
}

/** Show a file in place of the diff. If the one-based `lineNumber` is not null, highlight that line. */
async function openFile(path, lineNumber) {
  const file = await queryBaseTree("file", { path });
  const rows = file.lines.map((line, index) => {
    const className = index + 1 === lineNumber ? "search-match" : "";
    return createRow(createLineNumberCell(index), createCodeCell(line, className));
  });
  const emptyMessage = createElement("p", { className: "empty-message" }, `This file is ${file.fold_reason ?? "empty"}.`);

  if (viewer.hidden) savedDiffScrollY = scrollY;
  getElement("viewer-path").replaceChildren(...renderText(path));
  getElement("viewer-code").replaceChildren(...(rows.length ? groupIntoChunks(rows) : [emptyMessage]));
  getElement("changes").hidden = true;
  viewer.hidden = false;

  if (lineNumber) rows[lineNumber - 1]?.scrollIntoView({ block: "center" });
  else scrollToElement(viewer);
}

/** Show the matches for the current query, or the directory tree if the query is empty. */
async function runSearch() {
  const query = queryInput.value.trim();
  const searchId = ++latestSearchId;
  const pathsRequest = cachedPaths ?? queryBaseTree("files");
  const searchRequest = query ? queryBaseTree("search", { query }) : null;
  const [paths, result] = await Promise.all([pathsRequest, searchRequest]);
  if (searchId !== latestSearchId) return;

  cachedPaths = paths;
  if (result) resultsContainer.replaceChildren(...renderPathMatches(paths, query), ...renderLineMatches(result, query));
  else resultsContainer.replaceChildren(renderDirectory(paths, ""));
}

/** List a directory's subdirectories, then its files. Each of `paths` starts with `prefix`, the directory's path. */
function renderDirectory(paths, prefix) {
  // A subdirectory's key ends with a slash.
  const pathsByName = Map.groupBy(paths, (path) => path.slice(prefix.length).match(/^[^/]*\/?/)[0]);
  const directoryEntries = [];
  const fileEntries = [];
  for (const [name, childPaths] of pathsByName) {
    if (name.endsWith("/")) directoryEntries.push(createDirectoryEntry(name.slice(0, -1), childPaths, prefix + name));
    else fileEntries.push(createFileEntry(prefix + name, null, createSpan("file-name tree-leaf", ...renderText(name))));
  }
  return createList([...directoryEntries, ...fileEntries]);
}

/** Create a collapsed directory, whose entries are rendered when it is first opened. */
function createDirectoryEntry(name, paths, prefix) {
  const details = createElement("details", {}, createElement("summary", {}, ...renderText(name)));
  details.addEventListener("toggle", () => details.append(renderDirectory(paths, prefix)), { once: true });
  return createElement("li", {}, details);
}

function renderPathMatches(paths, query) {
  const matchingPaths = paths.filter((path) => path.toLowerCase().includes(query.toLowerCase()));
  if (!matchingPaths.length) return [];

  let heading = formatCount(matchingPaths.length, "file name");
  if (matchingPaths.length > MAX_FILE_NAME_MATCHES) heading += `, the first ${MAX_FILE_NAME_MATCHES} shown`;
  const entries = matchingPaths
    .slice(0, MAX_FILE_NAME_MATCHES)
    .map((path) => createFileEntry(path, null, createSpan("file-name", ...renderText(path))));
  return [createElement("h3", {}, heading), createList(entries)];
}

function renderLineMatches({ matches, is_truncated: isTruncated }, query) {
  const heading = isTruncated ? `The first ${matches.length} lines` : formatCount(matches.length, "matching line");
  const elements = [createElement("h3", {}, heading)];
  for (const [path, fileMatches] of Map.groupBy(matches, (match) => match.path)) {
    const entries = fileMatches.map(({ line_number: lineNumber, excerpt }) =>
      createFileEntry(path, lineNumber, createElement("small", {}, lineNumber), renderExcerpt(excerpt, query)),
    );
    elements.push(createElement("h4", { className: "path" }, ...renderText(path)), createList(entries));
  }
  return elements;
}

/** Mark the first occurrence of `query`, and shorten the text before it so that it fits in the sidebar. */
function renderExcerpt(text, query) {
  const start = text.toLowerCase().indexOf(query.toLowerCase());
  if (start < 0) return createSpan("excerpt", text);

  const end = start + query.length;
  const ellipsis = start > EXCERPT_PREFIX_LENGTH ? "…" : "";
  const prefix = ellipsis + text.slice(Math.max(0, start - EXCERPT_PREFIX_LENGTH), start);
  return createSpan("excerpt", prefix, createElement("mark", {}, text.slice(start, end)), text.slice(end));
}

function createFileEntry(path, lineNumber, ...label) {
  const onclick = () => openFile(path, lineNumber).catch(showRequestError);
  return createElement("li", {}, createElement("button", { title: path, onclick }, ...label));
}

function createList(entries) {
  return createElement("ul", { className: "list" }, ...entries);
}

queryInput.oninput = () => {
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(() => runSearch().catch(showRequestError), SEARCH_DEBOUNCE_MS);
};
