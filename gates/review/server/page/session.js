// The client side of the review clock. The diff is visible only while the server is counting, and the server counts
// only while this tab sends heartbeats.

import { getJson, postAction } from "./api.js";

const HEARTBEAT_INTERVAL_MS = 2000;
const HTTP_NOT_FOUND = 404;
const TAB_ID = crypto.getRandomValues(new Uint32Array(3)).join("-");

/**
 * Why the clock is stopped and the diff is hidden.
 * @enum {string}
 */
export const StopReason = Object.freeze({
  NOT_STARTED: "not_started",
  PAUSED: "paused",
  IDLE: "idle",
  TAB_HIDDEN: "tab_hidden",
  OTHER_TAB: "other_tab",
  SUBMITTED: "submitted",
  RECUSED: "recused",
  OFFLINE: "offline",
  LINK_REVOKED: "link_revoked",
});

/** This tab's session with the server. Requests run one at a time, in order. A failed request stops the clock. */
export class Session {
  /** The server's latest `SessionStatus`, or null before the first response. */
  status = null;
  isRunning = false;
  /** Meaningful only while `isRunning` is false. */
  stopReason = StopReason.NOT_STARTED;

  #onDiffLoaded;
  #onStateChanged;
  #statusReceivedAt = 0;
  #loadedItemId = null;
  /** A stop that the server has not yet acknowledged: `{ itemId, hiddenAt }`, or null. */
  #pendingStop = null;
  #queueTail = Promise.resolve();
  #queueLength = 0;

  /**
   * Request the status, and start the heartbeat timer.
   * @param {object} callbacks
   * @param {(itemId: string, diff: object) => void} callbacks.onDiffLoaded Renders a diff while it is still hidden.
   * @param {() => void} callbacks.onStateChanged Called after every change of state.
   */
  constructor({ onDiffLoaded, onStateChanged }) {
    this.#onDiffLoaded = onDiffLoaded;
    this.#onStateChanged = onStateChanged;
    setInterval(() => this.#handleTimer(), HEARTBEAT_INTERVAL_MS);
    this.#enqueue(() => this.#reconnect());
  }

  /** The server's count for the current item, plus the time since it was received if the clock is running. */
  get elapsedSeconds() {
    return this.status.elapsed_seconds + (this.isRunning ? getSecondsSince(this.#statusReceivedAt) : 0);
  }

  /** Load the current item's diff if necessary, and start its clock. */
  start() {
    this.#enqueue(async () => {
      const itemId = this.status?.item_id;
      if (this.isRunning || !itemId) return;

      await this.#sendPendingStop();
      if (this.#loadedItemId !== itemId) {
        // The server sends a diff only while its clock runs. The second start discards the loading time.
        await this.#sendAction("start", itemId);
        if (!this.#ownsClock()) return;
        this.#onDiffLoaded(itemId, await getJson(`diff/${itemId}`));
        this.#loadedItemId = itemId;
      }

      await this.#sendAction("start", itemId);
      this.isRunning = this.#ownsClock();
      if (document.hidden) this.stop(StopReason.TAB_HIDDEN);
    });
  }

  /**
   * Stop the clock. The request bypasses the queue, because the page may be closing.
   * @param {StopReason} reason
   */
  stop(reason) {
    if (!this.isRunning) return;
    this.#stopLocally(reason);
    const stopRequest = this.#sendPendingStop();
    this.#onStateChanged();
    this.#enqueue(() => stopRequest);
  }

  /**
   * Submit a review of the current item.
   * @param {{verdict: string, guess: string, note: string}} formValues
   */
  submitReview(formValues) {
    this.#finishItem("submit", formValues, StopReason.SUBMITTED);
  }

  /** Recuse the reviewer from the current item's task. */
  recuse() {
    this.#finishItem("recuse", {}, StopReason.RECUSED);
  }

  #finishItem(action, fields, reason) {
    // The item id is read before queueing, so that a second click cannot apply to the next item.
    const itemId = this.status.item_id;
    this.#enqueue(async () => {
      if (!this.isRunning || this.status.item_id !== itemId) return;
      await this.#sendAction(action, itemId, fields);
      this.#setStopped(reason);
    });
  }

  #handleTimer() {
    if (this.#queueLength) return;
    if (this.stopReason === StopReason.OFFLINE) this.#enqueue(() => this.#reconnect());
    else if (this.isRunning) this.#enqueue(() => this.#sendHeartbeat());
  }

  async #sendHeartbeat() {
    const itemId = this.status.item_id;
    await this.#sendAction("heartbeat", itemId);
    if (!this.isRunning) return;

    if (this.status.item_id !== itemId) this.#setStopped(StopReason.NOT_STARTED);
    else if (!this.status.active_tab_id) this.#setStopped(StopReason.PAUSED);
    else if (!this.#ownsClock()) this.#setStopped(StopReason.OTHER_TAB);
  }

  async #reconnect() {
    await this.#sendPendingStop();
    this.#setStatus(await getJson("status"));
    this.stopReason = StopReason.NOT_STARTED;
  }

  async #sendPendingStop() {
    const stop = this.#pendingStop;
    if (!stop) return;
    await this.#sendAction("stop", stop.itemId, { seconds_since_hidden: getSecondsSince(stop.hiddenAt) });
    if (this.#pendingStop === stop) this.#pendingStop = null;
  }

  /** Stop at once, and keep the time of the stop until the server can be told. */
  #stopLocally(reason) {
    if (this.isRunning) {
      this.#pendingStop = { itemId: this.status.item_id, hiddenAt: performance.now() };
      this.status.elapsed_seconds = this.elapsedSeconds;
    }
    this.#setStopped(reason);
  }

  #setStopped(reason) {
    this.isRunning = false;
    this.stopReason = reason;
  }

  #ownsClock() {
    return this.status.active_tab_id === TAB_ID;
  }

  #setStatus(status) {
    this.status = status;
    this.#statusReceivedAt = performance.now();
  }

  async #sendAction(action, itemId, fields = {}) {
    this.#setStatus(await postAction(action, { tab_id: TAB_ID, item_id: itemId, ...fields }));
  }

  #enqueue(operation) {
    this.#queueLength++;
    this.#queueTail = this.#queueTail
      .then(operation)
      .catch((error) => this.#stopLocally(error.status === HTTP_NOT_FOUND ? StopReason.LINK_REVOKED : StopReason.OFFLINE))
      .finally(() => {
        this.#queueLength--;
        this.#onStateChanged();
      });
  }
}

function getSecondsSince(timestampMs) {
  return (performance.now() - timestampMs) / 1000;
}
