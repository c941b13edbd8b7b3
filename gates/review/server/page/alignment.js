// Pairs the removed and added lines of a changed range, and finds the words that differ within each pair.

import { getLineText } from "./lines.js";

/**
 * One row of a changed range. An index is null if that side has no line in the row.
 * @typedef {object} LinePair
 * @property {number | null} removedIndex
 * @property {number | null} addedIndex
 * @property {import("./lines.js").CharacterRange[]} [removedRanges] The changed words, if the two lines are similar.
 * @property {import("./lines.js").CharacterRange[]} [addedRanges]
 */

const TOKEN_PATTERN = /\w+|\s+|./gsu;
const MAX_TOKEN_PAIRS = 40_000; // Longer lines get no word diff, which takes quadratic time.
const MAX_LINE_PAIRS = 400; // In a larger range, only lines at the same index are compared.
const MIN_SIMILARITY = 0.5;

/**
 * Pair each removed line with the next added line that is similar to it. The other lines are paired in order.
 * @param {import("./lines.js").Line[]} removedLines
 * @param {import("./lines.js").Line[]} addedLines
 * @returns {LinePair[]} Every line appears once, in order.
 */
export function alignLines(removedLines, addedLines) {
  const pairs = [];
  let nextRemovedIndex = 0;
  let nextAddedIndex = 0;

  function appendDissimilarPairs(removedEnd, addedEnd) {
    while (nextRemovedIndex < removedEnd || nextAddedIndex < addedEnd) {
      const removedIndex = nextRemovedIndex < removedEnd ? nextRemovedIndex++ : null;
      const addedIndex = nextAddedIndex < addedEnd ? nextAddedIndex++ : null;
      pairs.push({ removedIndex, addedIndex });
    }
  }

  const isLargeRange = removedLines.length * addedLines.length > MAX_LINE_PAIRS;
  for (const [removedIndex, removedLine] of removedLines.entries()) {
    const searchStart = isLargeRange ? removedIndex : nextAddedIndex;
    const searchEnd = isLargeRange ? Math.min(removedIndex + 1, addedLines.length) : addedLines.length;
    for (let addedIndex = searchStart; addedIndex < searchEnd; addedIndex++) {
      const changedWords = findChangedWords(getLineText(removedLine), getLineText(addedLines[addedIndex]));
      if (!changedWords) continue;
      appendDissimilarPairs(removedIndex, addedIndex);
      pairs.push({ removedIndex, addedIndex, ...changedWords });
      nextRemovedIndex++;
      nextAddedIndex++;
      break;
    }
  }
  appendDissimilarPairs(removedLines.length, addedLines.length);
  return pairs;
}

/** Iterates over one line's tokens, and collects the character ranges of those that changed. */
class TokenCursor {
  index = 0;
  changedRanges = [];
  #offset = 0;

  constructor(text) {
    this.tokens = text.match(TOKEN_PATTERN) ?? [];
  }

  get token() {
    return this.tokens[this.index];
  }

  get isAtEnd() {
    return this.index === this.tokens.length;
  }

  advance() {
    this.#offset += this.token.length;
    this.index++;
  }

  /** Advance past a changed token. It joins the previous range if at most one character separates them. */
  advanceAsChanged() {
    const start = this.#offset;
    this.advance();
    const previousRange = this.changedRanges.at(-1);
    if (previousRange && start - previousRange[1] <= 1) previousRange[1] = this.#offset;
    else this.changedRanges.push([start, this.#offset]);
  }
}

/** Return the ranges outside the longest common subsequence of tokens, or null if the lines are not similar. */
function findChangedWords(removedText, addedText) {
  const removed = new TokenCursor(removedText);
  const added = new TokenCursor(addedText);
  if (removed.tokens.length * added.tokens.length > MAX_TOKEN_PAIRS) return null;

  const weights = computeSubsequenceWeights(removed.tokens, added.tokens);
  let commonLength = 0;
  while (!removed.isAtEnd || !added.isAtEnd) {
    if (removed.token === added.token) {
      commonLength += removed.token.trim().length;
      removed.advance();
      added.advance();
    } else if (added.isAtEnd) {
      removed.advanceAsChanged();
    } else if (!removed.isAtEnd && weights[removed.index + 1][added.index] >= weights[removed.index][added.index + 1]) {
      removed.advanceAsChanged();
    } else {
      added.advanceAsChanged();
    }
  }

  const longerLength = Math.max(countNonWhitespace(removedText), countNonWhitespace(addedText));
  if (!commonLength || commonLength < MIN_SIMILARITY * longerLength) return null;
  return { removedRanges: removed.changedRanges, addedRanges: added.changedRanges };
}

/**
 * Return a table whose cell [i][j] is the weight of the best common subsequence of `removedTokens.slice(i)` and
 * `addedTokens.slice(j)`. A token's weight is its length without whitespace, plus one.
 */
function computeSubsequenceWeights(removedTokens, addedTokens) {
  const weights = Array.from({ length: removedTokens.length + 1 }, () => new Uint16Array(addedTokens.length + 1));
  for (let i = removedTokens.length - 1; i >= 0; i--) {
    for (let j = addedTokens.length - 1; j >= 0; j--) {
      if (removedTokens[i] === addedTokens[j]) weights[i][j] = weights[i + 1][j + 1] + removedTokens[i].trim().length + 1;
      else weights[i][j] = Math.max(weights[i + 1][j], weights[i][j + 1]);
    }
  }
  return weights;
}

function countNonWhitespace(text) {
  return text.replace(/\s/g, "").length;
}
