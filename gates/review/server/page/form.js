// The review form, and its draft in session storage, which survives a reload.

import { getElement } from "./dom.js";

const DRAFT_STORAGE_KEY = "draft";
const form = getElement("form");

/**
 * Save a draft on every input, and submit the form to `session`.
 * @param {import("./session.js").Session} session
 */
export function connectForm(session) {
  form.oninput = () => {
    const draft = { itemId: session.status.item_id, values: readFormValues() };
    sessionStorage.setItem(DRAFT_STORAGE_KEY, JSON.stringify(draft));
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    // A lone surrogate would make the request's JSON invalid.
    session.submitReview({ ...readFormValues(), note: getElement("note").value.toWellFormed() });
  };
}

/**
 * Close and clear the form, then restore the draft if it belongs to `itemId`.
 * @param {string} itemId
 */
export function resetForm(itemId) {
  form.reset();
  setFormOpen(false);

  const draft = readDraft();
  if (draft?.itemId !== itemId) return;
  for (const [name, value] of Object.entries(draft.values)) form.elements[name].value = value;
}

/**
 * Delete the draft, unless it belongs to the current item.
 * @param {string | null} currentItemId
 */
export function discardStaleDraft(currentItemId) {
  if (readDraft()?.itemId !== currentItemId) sessionStorage.removeItem(DRAFT_STORAGE_KEY);
}

/** @returns {boolean} Whether the form is visible. */
export function isFormOpen() {
  return !form.hidden;
}

/**
 * Show or hide the form. Showing it moves the focus to the verdict.
 * @param {boolean} isOpen
 */
export function setFormOpen(isOpen) {
  form.hidden = !isOpen;
  getElement("toggle-form").ariaExpanded = isOpen;
  if (isOpen) (form.querySelector("[name=verdict]:checked") ?? form.elements.verdict[0]).focus();
}

/**
 * Show the form, and select one of its radio buttons.
 * @param {"verdict" | "guess"} groupName
 * @param {number} index
 */
export function selectOption(groupName, index) {
  const radioButton = form.elements[groupName][index];
  form.hidden = false;
  radioButton.focus();
  radioButton.click();
}

/** Submit the form if it is valid. It is shown first, so that the browser can point at a missing value. */
export function submitForm() {
  form.hidden = false;
  form.requestSubmit();
}

function readFormValues() {
  return Object.fromEntries(new FormData(form));
}

function readDraft() {
  return JSON.parse(sessionStorage.getItem(DRAFT_STORAGE_KEY));
}
