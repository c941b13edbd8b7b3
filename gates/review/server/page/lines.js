// Renders lines of code as rows of cells.

import { createElement, createSpan } from "./dom.js";

/** @typedef {[highlightClass: string, text: string][]} Line */
/** @typedef {[start: number, end: number]} CharacterRange A half-open range of offsets in a line's text. */

// Control, zero-width and bidirectional characters. Splitting by the pattern puts them at the odd indexes.
const INVISIBLE_CHARACTER_PATTERN = /([\x00-\x08\x0b-\x1f\x7f\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff])/;
const TAG_NAME_BY_CLASS = { add: "ins", del: "del" };
const ROWS_PER_CHUNK = 100;

/**
 * @param {Line} line
 * @returns {string} The line's text, without its highlight classes.
 */
export function getLineText(line) {
  return line.map(([, text]) => text).join("");
}

/**
 * Render untrusted text. A character that could hide or reorder text is replaced by its code point, such as U+202E.
 * @param {string} text
 * @returns {(Node | string)[]}
 */
export function renderText(text) {
  if (!INVISIBLE_CHARACTER_PATTERN.test(text)) return [text];
  return text
    .split(INVISIBLE_CHARACTER_PATTERN)
    .map((part, index) => (index % 2 ? createSpan("invisible", formatCodePoint(part)) : part));
}

/**
 * Create the cell that holds a line's highlighted text.
 * @param {Line} line
 * @param {"" | "add" | "del" | "search-match"} [className]
 * @param {CharacterRange[]} [markedRanges] The changed parts of the line, in order.
 * @returns {HTMLElement}
 */
export function createCodeCell(line, className = "", markedRanges = []) {
  const cell = createElement(TAG_NAME_BY_CLASS[className] ?? "span", { className: `text ${className}` });
  const indentWidth = getLineText(line).match(/^ */)[0].length;
  if (indentWidth) cell.style.setProperty("--indent", indentWidth); // code.css indents wrapped text to match.

  let spanOffset = 0;
  for (const [highlightClass, text] of line) {
    const nodes = renderMarkedText(text, spanOffset, markedRanges);
    if (highlightClass) cell.append(createSpan(highlightClass, ...nodes));
    else cell.append(...nodes);
    spanOffset += text.length;
  }
  return cell;
}

/**
 * Create a line number cell. The number is CSS-generated content, so that it is not copied with the code.
 * @param {number | null} lineIndex Zero-based, or null for an empty cell.
 * @param {"" | "add" | "del"} [className]
 * @returns {HTMLElement}
 */
export function createLineNumberCell(lineIndex, className = "") {
  const cell = createSpan(`number ${className}`);
  if (lineIndex !== null) cell.dataset.line = lineIndex + 1;
  return cell;
}

/**
 * Create one row of the code grid.
 * @param {...HTMLElement} cells
 * @returns {HTMLElement}
 */
export function createRow(...cells) {
  return createElement("div", { className: "row" }, ...cells);
}

/**
 * Wrap rows in chunks, which the browser lays out only when they are on screen.
 * @param {HTMLElement[]} rows
 * @returns {HTMLElement[]}
 */
export function groupIntoChunks(rows) {
  const chunks = [];
  for (let start = 0; start < rows.length; start += ROWS_PER_CHUNK) {
    const chunk = createElement("div", { className: "chunk" }, ...rows.slice(start, start + ROWS_PER_CHUNK));
    chunk.style.setProperty("--row-count", chunk.childElementCount);
    chunks.push(chunk);
  }
  return chunks;
}

/** Render a span's `text`, which starts at `spanOffset` in its line, and wrap the parts in `markedRanges` in marks. */
function renderMarkedText(text, spanOffset, markedRanges) {
  const nodes = [];
  let previousEnd = 0;
  for (const [rangeStart, rangeEnd] of markedRanges) {
    const start = Math.max(rangeStart - spanOffset, 0);
    const end = Math.min(rangeEnd - spanOffset, text.length);
    if (start >= end) continue;
    nodes.push(...renderText(text.slice(previousEnd, start)));
    nodes.push(createElement("mark", {}, ...renderText(text.slice(start, end))));
    previousEnd = end;
  }
  nodes.push(...renderText(text.slice(previousEnd)));
  return nodes;
}

function formatCodePoint(character) {
  return `U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}
