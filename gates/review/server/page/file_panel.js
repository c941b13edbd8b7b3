// Renders one changed file.

import { createElement, createSpan, getToolbarHeight, scrollToElement } from "./dom.js";
import { renderHunks } from "./hunks.js";
import { renderText } from "./lines.js";

/** One file's header and collapsible diff. */
export class FilePanel {
  /** The file's button in the sidebar. A folded file has none. */
  sidebarButton = null;
  viewedCheckbox = createElement("input", { type: "checkbox" });

  #file;
  #isSplitLayout;
  #isExpanded;
  #toggleButton;
  #body = createElement("div");

  /**
   * @param {object} file A `BlindedFile`, as stored.
   * @param {() => boolean} [isSplitLayout] Returns whether the two versions are displayed side by side.
   */
  constructor(file, isSplitLayout = () => false) {
    this.#file = file;
    this.#isSplitLayout = isSplitLayout;
    this.#isExpanded = !file.folded;
    this.#toggleButton = createElement("button", { className: "icon fold", ariaLabel: `Show or hide ${file.path}` });
    this.#toggleButton.onclick = () => this.setExpanded(!this.#isExpanded);
    this.viewedCheckbox.onchange = () => {
      this.sidebarButton?.classList.toggle("viewed", this.viewedCheckbox.checked);
      this.setExpanded(!this.viewedCheckbox.checked);
    };

    const properties = { className: "panel file", ariaLabel: file.path };
    this.element = createElement("section", properties, this.#createHeader(), this.#body);
    this.render();
  }

  /** Render the body in the current layout. */
  render() {
    this.#toggleButton.ariaExpanded = this.#isExpanded;
    this.#body.replaceChildren(this.#isExpanded ? renderFileContent(this.#file, this.#isSplitLayout()) : "");
  }

  /** Expand or collapse the panel. If it starts above the viewport, scroll to its top. */
  setExpanded(isExpanded) {
    if (isExpanded === this.#isExpanded) return;
    this.#isExpanded = isExpanded;
    this.render();
    if (this.element.getBoundingClientRect().top < getToolbarHeight()) scrollToElement(this.element);
  }

  /** Create `sidebarButton`, and return it in a list item. A click calls `onSelect`, then scrolls to the file. */
  createSidebarEntry(onSelect) {
    const { path, status } = this.#file;
    const slashIndex = path.lastIndexOf("/");
    const fileName = createSpan("file-name", ...renderText(path.slice(slashIndex + 1)));
    const directory = createElement("small", {}, ...renderText(path.slice(0, Math.max(slashIndex, 0))));
    const label = createSpan("label", fileName, directory);
    const iconProperties = { className: `status ${status}`, role: "img", ariaLabel: status };
    const icon = createElement("span", iconProperties, status[0].toUpperCase());

    const onclick = () => {
      onSelect();
      this.setExpanded(true);
      scrollToElement(this.element);
    };
    this.sidebarButton = createElement("button", { title: path, onclick }, icon, label, renderLineCounts([this.#file]));
    return createElement("li", {}, this.sidebarButton);
  }

  #createHeader() {
    const file = this.#file;
    const pathText = file.renamed_from ? `${file.renamed_from} → ${file.path}` : file.path;
    const title = createElement("h3", { className: "path" }, ...renderText(pathText));
    const header = createElement("header", {}, this.#toggleButton, title);
    if (file.status !== "modified") header.append(createSpan("badge", file.status));
    if (file.folded) header.append(createSpan("badge", file.folded));
    header.append(renderLineCounts([file]), createElement("label", {}, this.viewedCheckbox, "Viewed"));
    return header;
  }
}

function renderFileContent(file, isSplitLayout) {
  if (!file.before.length && !file.after.length) {
    const message = file.folded ? "This file's content is not shown." : "This file is empty.";
    return createElement("p", { className: "empty-message" }, message);
  }
  const hasBothVersions = file.before.length > 0 && file.after.length > 0;
  return renderHunks(file, isSplitLayout && hasBothVersions);
}

/**
 * @param {object[]} files
 * @returns {HTMLElement} The total numbers of added and removed lines.
 */
export function renderLineCounts(files) {
  let addedCount = 0;
  let removedCount = 0;
  for (const [beforeStart, beforeEnd, afterStart, afterEnd] of files.flatMap((file) => file.blocks)) {
    addedCount += afterEnd - afterStart;
    removedCount += beforeEnd - beforeStart;
  }

  const counts = createSpan("line-counts");
  if (addedCount) counts.append(createSpan("added-count", `+${addedCount}`));
  if (removedCount) counts.append(createSpan("removed-count", `−${removedCount}`));
  return counts;
}
