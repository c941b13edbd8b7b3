// Renders a task's statement. Only fenced blocks and `code` are formatted; links and other markup stay as plain text.

import { createElement } from "./dom.js";

// Splitting by either pattern gives text at the even indexes, and code at the odd ones.
const FENCED_BLOCK_PATTERN = /^```.*\n([^]*?)^```\s*$/m;
const INLINE_CODE_PATTERN = /``?([^`\n]+)``?/;
const TITLE_PATTERN = /^(?!```).{1,120}(\n\n|$)/;

/**
 * Return the statement's paragraphs and code blocks. A first paragraph of one short line is styled as a title.
 * @param {string} statement
 * @returns {HTMLElement[]}
 */
export function renderStatement(statement) {
  const elements = statement
    .split(FENCED_BLOCK_PATTERN)
    .flatMap((part, index) => (index % 2 ? createElement("pre", {}, part) : renderParagraphs(part)));
  if (TITLE_PATTERN.test(statement)) elements[0].className = "title";
  return elements;
}

function renderParagraphs(text) {
  const paragraphs = text.split(/\n\s*\n/).map((paragraph) => paragraph.trim());
  return paragraphs.filter(Boolean).map((paragraph) => createElement("p", {}, ...renderInlineCode(paragraph)));
}

/**
 * @param {string} text
 * @returns {(Node | string)[]} The text, with an element for each `code` span.
 */
export function renderInlineCode(text) {
  return text.split(INLINE_CODE_PATTERN).map((part, index) => (index % 2 ? createElement("code", {}, part) : part));
}
