// The HTTP client, and the connection state that it keeps in the store.

import { sleep } from "./scheduling.js";
import { state, update } from "./store.js";

const HEARTBEAT_INTERVAL_MS = 1000;
const HEARTBEAT_TIMEOUT_MS = 5000;
const TOKEN_KEY = "forno-token"; // not a cookie, which other ports of this host would also receive

/** The server is unreachable or was restarted. Repeat the request once `state.isOnline` is true. */
export class ConnectionError extends Error {
  message = "The studio is not responding.";
}

let connection = new AbortController();

/** Returns a signal that aborts when the connection is lost, for requests that are safe to repeat. */
export const getConnectionSignal = () => connection.signal;

export const saveToken = (token) => localStorage.setItem(TOKEN_KEY, token);

export const toJson = (value) =>
  JSON.stringify(value, (_, item) => (item instanceof Map ? Object.fromEntries(item) : item));

/** Returns `{blob, headers}`. Throws a ConnectionError, or an Error with the response's `status`. */
export async function fetchBlob(path, { method, body, signal, instance = state.server?.instance } = {}) {
  const headers = {};
  const token = localStorage.getItem(TOKEN_KEY);
  if (token) headers.Authorization = `Bearer ${token}`;
  // Model indices, edit IDs and photo indices are valid only for one server process.
  if (instance) headers["Forno-Instance"] = instance;
  if (body && !(body instanceof Blob)) {
    headers["Content-Type"] = "application/json";
    body = toJson(body);
  }
  let response, blob;
  try {
    response = await fetch(`api/${path}`, { method: method ?? (body ? "POST" : "GET"), headers, body, signal });
    blob = await response.blob();
  } catch {
    throw signal === undefined || !signal.aborted ? markOffline() : new ConnectionError();
  }
  if (response.ok) return { blob, headers: response.headers };
  if (instance && [401, 410].includes(response.status)) throw markOffline();
  const { detail } = await blob
    .text()
    .then(JSON.parse)
    .catch(() => ({}));
  throw Object.assign(new Error(detail ?? `The request failed with status ${response.status}.`), {
    status: response.status,
  });
}

export const fetchJson = async (path, options) => JSON.parse(await (await fetchBlob(path, options)).blob.text());

function markOffline() {
  connection.abort();
  connection = new AbortController();
  update(() => (state.isOnline = false));
  return new ConnectionError();
}

/** Reads the server's description, and replaces the stored one if the server was restarted. */
export async function checkServer() {
  let server;
  try {
    server = await fetchJson("studio", { instance: null, signal: AbortSignal.timeout(HEARTBEAT_TIMEOUT_MS) });
  } catch (error) {
    state.authenticationError = error.status === 401 ? error.message : null;
    markOffline();
    return;
  }
  const isRestarted = server.instance !== state.server?.instance;
  if (state.isOnline && !isRestarted) return;
  update(() => {
    Object.assign(state, { isOnline: true, authenticationError: null });
    if (!isRestarted) return;
    server.models.forEach((model, index) => (model.index = index));
    Object.assign(state, { server, jobs: new Map(), run: null });
  });
}

export async function monitorServer() {
  for (;;) {
    if (!document.hidden || !state.server || state.corrections.queue.length) await checkServer();
    await sleep(HEARTBEAT_INTERVAL_MS);
  }
}
