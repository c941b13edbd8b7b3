// Renders one file's changes in the unified or the split layout, with collapsible gaps of unchanged lines.

import { alignLines } from "./alignment.js";
import { createElement, createSpan, formatCount } from "./dom.js";
import { createCodeCell, createLineNumberCell, createRow, getLineText, groupIntoChunks } from "./lines.js";

const CONTEXT_LINE_COUNT = 3;
const EXPANSION_LINE_COUNT = 20;
const DEFINITION_NAME_CLASSES = ["f", "t"]; // The highlight classes of function and type names.
const DEFINITION_PATTERN = /\b(def|class|func|fn|function|impl|struct|interface|module)\b|\{$/;
const CLOSING_BRACKET_PATTERN = /^[)\]]/;

// Each file's gaps outlive a rendering, so that expanded lines stay visible when the layout changes.
const gapsByFile = new WeakMap();

/**
 * Render a file's changed ranges, and the unchanged lines around them.
 * @param {object} file A `BlindedFile`, as stored.
 * @param {boolean} isSplit Whether the two versions are side by side.
 * @returns {HTMLElement}
 */
export function renderHunks(file, isSplit) {
  if (!gapsByFile.has(file)) gapsByFile.set(file, findGaps(file));
  const gaps = gapsByFile.get(file);

  const container = createElement("div", { className: `code ${isSplit ? "split" : "unified"}` });
  for (const [index, changedRange] of file.blocks.entries()) {
    const change = createElement("div", { className: "change" }, ...renderChangedLines(file, changedRange, isSplit));
    container.append(createGapElement(file, gaps[index], isSplit), change);
  }
  container.append(createGapElement(file, gaps.at(-1), isSplit));

  if (isSplit) {
    // code.css confines a text selection to the column in which it started.
    container.onpointerdown = (event) => {
      container.dataset.selecting = event.target.closest(".text:nth-child(2)") ? "left" : "right";
    };
  }
  return container;
}

/** Return the runs of unchanged lines, which may be empty: one before each changed range, and one after the last. */
function findGaps(file) {
  const gaps = [];
  let beforeStart = 0;
  let afterStart = 0;

  function appendGap(beforeEnd, isLast) {
    const isFirst = gaps.length === 0;
    const visibleLineCounts = { top: isFirst ? 0 : CONTEXT_LINE_COUNT, bottom: isLast ? 0 : CONTEXT_LINE_COUNT };
    gaps.push({ beforeStart, afterStart, length: beforeEnd - beforeStart, isFirst, isLast, visibleLineCounts });
  }

  for (const [rangeBeforeStart, rangeBeforeEnd, , rangeAfterEnd] of file.blocks) {
    appendGap(rangeBeforeStart, false);
    beforeStart = rangeBeforeEnd;
    afterStart = rangeAfterEnd;
  }
  appendGap(file.before.length, true);
  return gaps;
}

function renderChangedLines(file, [beforeStart, beforeEnd, afterStart, afterEnd], isSplit) {
  const removedLines = file.before.slice(beforeStart, beforeEnd);
  const addedLines = file.after.slice(afterStart, afterEnd);
  const cellPairs = alignLines(removedLines, addedLines).map((pair) => ({
    removed: createChangedCells(removedLines, beforeStart, pair.removedIndex, "del", pair.removedRanges),
    added: createChangedCells(addedLines, afterStart, pair.addedIndex, "add", pair.addedRanges),
  }));
  return groupIntoChunks(isSplit ? createSplitRows(cellPairs) : createUnifiedRows(cellPairs));
}

/** Return the cells of `lines[index]`, or null if `index` is null. `lines` starts at `firstLineIndex` in its file. */
function createChangedCells(lines, firstLineIndex, index, className, markedRanges) {
  if (index === null) return null;
  return {
    number: createLineNumberCell(firstLineIndex + index, className),
    code: createCodeCell(lines[index], className, markedRanges),
  };
}

function createSplitRows(cellPairs) {
  const createBlankCells = () => ({ number: createSpan("number blank"), code: createSpan("text blank") });
  return cellPairs.map(({ removed, added }) => {
    const left = removed ?? createBlankCells();
    const right = added ?? createBlankCells();
    return createRow(left.number, left.code, right.number, right.code);
  });
}

function createUnifiedRows(cellPairs) {
  const removedRows = [];
  const addedRows = [];
  for (const { removed, added } of cellPairs) {
    if (removed) removedRows.push(createRow(removed.number, createLineNumberCell(null, "del"), removed.code));
    if (added) addedRows.push(createRow(createLineNumberCell(null, "add"), added.number, added.code));
  }
  return [...removedRows, ...addedRows];
}

/** Create the element of a gap. It renders itself again whenever one of its buttons expands it. */
function createGapElement(file, gap, isSplit) {
  const element = createElement("div", { tabIndex: -1 });

  function expand(edge, lineCount) {
    gap.visibleLineCounts[edge] += lineCount;
    render();
    element.focus({ preventScroll: true }); // The button that had the focus no longer exists.
  }

  function render() {
    const { top, bottom } = gap.visibleLineCounts;
    const hiddenCount = gap.length - top - bottom;
    const renderLines = (start, end) => renderUnchangedLines(file, gap, start, end, isSplit);
    if (hiddenCount <= 1) {
      element.replaceChildren(...renderLines(0, gap.length));
    } else {
      const expander = createExpander(file, gap, hiddenCount, expand);
      element.replaceChildren(...renderLines(0, top), expander, ...renderLines(gap.length - bottom, gap.length));
    }
  }

  render();
  return element;
}

/** Render the lines of a gap from offset `start` up to `end`. */
function renderUnchangedLines(file, gap, start, end, isSplit) {
  const rows = [];
  for (let offset = start; offset < end; offset++) {
    const line = file.after[gap.afterStart + offset];
    const beforeNumber = createLineNumberCell(gap.beforeStart + offset);
    const afterNumber = createLineNumberCell(gap.afterStart + offset);
    if (isSplit) rows.push(createRow(beforeNumber, createCodeCell(line), afterNumber, createCodeCell(line)));
    else rows.push(createRow(beforeNumber, afterNumber, createCodeCell(line)));
  }
  return groupIntoChunks(rows);
}

/** Create the bar that replaces a gap's hidden lines. Its buttons call `expand(edge, lineCount)`. */
function createExpander(file, gap, hiddenCount, expand) {
  const expander = createElement("div", { className: "expander" });

  function appendButton(label, description, edge, lineCount) {
    const onclick = () => expand(edge, lineCount);
    expander.append(createElement("button", { ariaLabel: description, title: description, onclick }, label));
  }

  if (hiddenCount > EXPANSION_LINE_COUNT) {
    const lineCount = EXPANSION_LINE_COUNT;
    if (!gap.isFirst) appendButton("↓", `Show the next ${lineCount} lines`, "top", lineCount);
    if (!gap.isLast) appendButton("↑", `Show the previous ${lineCount} lines`, "bottom", lineCount);
  }
  appendButton(formatCount(hiddenCount, "unchanged line"), `Show all ${hiddenCount} unchanged lines`, "top", hiddenCount);

  if (!gap.isLast) {
    const scopeNames = findEnclosingDefinitions(file.after, gap.afterStart + gap.length);
    expander.append(createSpan("scope", scopeNames.join(" › ")));
  }
  return expander;
}

/** Return the names of the definitions that contain a line, outermost first, as inferred from indentation. */
function findEnclosingDefinitions(lines, lineIndex) {
  const names = [];
  let innerIndent = Infinity;
  for (let index = Math.min(lineIndex, lines.length - 1); index >= 0 && innerIndent > 0; index--) {
    const text = getLineText(lines[index]);
    const indent = text.search(/\S/);
    if (indent < 0 || indent >= innerIndent || CLOSING_BRACKET_PATTERN.test(text.trim())) continue;

    // The first line found only sets the indentation. It does not enclose itself.
    const isEnclosing = innerIndent < Infinity;
    const [, name] = lines[index].find(([highlightClass]) => DEFINITION_NAME_CLASSES.includes(highlightClass)) ?? [];
    if (isEnclosing && name && DEFINITION_PATTERN.test(text)) names.unshift(name);
    innerIndent = indent;
  }
  return names;
}
