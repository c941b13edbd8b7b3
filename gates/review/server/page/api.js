// The client of the review server's JSON API. URLs are relative, so the page works under any proxy prefix.

const GET_TIMEOUT_MS = 60_000;
// Shorter than the server's heartbeat timeout, so that the page hides the diff before the server stops counting.
const POST_TIMEOUT_MS = 10_000;

/** A response with an error status. `message` is the response body, which is written for the reviewer. */
export class HttpError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function fetchJson(path, options, timeoutMs) {
  const response = await fetch(path, { ...options, signal: AbortSignal.timeout(timeoutMs) });
  if (!response.ok) throw new HttpError(response.status, await response.text());
  return response.json();
}

/**
 * Send a GET request. Rejects with an `HttpError`, or with fetch's own error on a network failure or timeout.
 * @param {string} path
 * @returns {Promise<any>} The parsed response.
 */
export function getJson(path) {
  return fetchJson(path, {}, GET_TIMEOUT_MS);
}

/**
 * Send a session action. Rejects as `getJson` does.
 * @param {string} action The route's relative path.
 * @param {object} body
 * @param {number} [timeoutMs]
 * @returns {Promise<object>} The parsed response.
 */
export function postAction(action, body, timeoutMs = POST_TIMEOUT_MS) {
  const options = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
    keepalive: action === "stop", // A stop request must complete even if the page is closing.
  };
  return fetchJson(action, options, timeoutMs);
}
