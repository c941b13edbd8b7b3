// DOM helpers. Every element is created here, and strings are inserted only as text, never parsed as HTML.

let toastTimer;

/**
 * @param {string} id
 * @returns {HTMLElement} The element of index.html that has this id.
 */
export function getElement(id) {
  return document.getElementById(id);
}

/**
 * Create an element.
 * @param {string} tagName
 * @param {object} [properties] DOM properties to assign, such as `className`.
 * @param {...(Node | string)} children
 * @returns {HTMLElement}
 */
export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/**
 * Create a span with a class.
 * @param {string} className
 * @param {...(Node | string)} children
 * @returns {HTMLElement}
 */
export function createSpan(className, ...children) {
  return createElement("span", { className }, ...children);
}

/**
 * Format a count with its noun, such as "1 file" or "1,200 files".
 * @param {number} count
 * @param {string} noun The singular form.
 * @returns {string}
 */
export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * Display a notification, replacing the current one.
 * @param {string} text
 * @param {number} [durationSeconds]
 */
export function showToast(text, durationSeconds = 5) {
  Object.assign(getElement("toast"), { textContent: text, hidden: false });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(hideToast, durationSeconds * 1000);
}

/** Remove the current notification, if there is one. */
export function hideToast() {
  Object.assign(getElement("toast"), { textContent: "", hidden: true });
}

/** @returns {number} The height of the sticky toolbar, in pixels. */
export function getToolbarHeight() {
  return getElement("toolbar").offsetHeight;
}

/**
 * Scroll the window so that `element` starts `marginPx` below the toolbar.
 * @param {Element} element
 * @param {number} [marginPx]
 */
export function scrollToElement(element, marginPx = 8) {
  scrollBy(0, element.getBoundingClientRect().top - getToolbarHeight() - marginPx);
}
