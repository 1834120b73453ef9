// Server-side background jobs: their statuses in the store, and a progress view.

import { ConnectionError, fetchJson } from "./api.js";
import { createButton, createElement } from "./dom.js";
import { sleep } from "./scheduling.js";
import { observe, state, update } from "./store.js";

const POLL_INTERVAL_MS = 300;

/** Passes each status at `path` to `onStatus` until the job ends, and returns the last status. */
export async function pollJob(path, onStatus, method = "GET") {
  const { instance } = state.server;
  let status = await fetchJson(path, { method, instance });
  while (status.state === "running") {
    onStatus(status);
    await sleep(POLL_INTERVAL_MS);
    status = await fetchJson(path, { instance });
  }
  return status;
}

/** Starts the job at `path`, or with the method GET only tracks it. */
export async function startJob(path, method = "POST") {
  const { jobs } = state;
  const setStatus = (status) => update(() => jobs.set(path, status));
  setStatus({ state: "pending" });
  try {
    setStatus(await pollJob(path, setStatus, method));
  } catch (error) {
    if (error instanceof ConnectionError) update(() => jobs.delete(path));
    else setStatus({ state: "failed", error: error.message });
  }
}

/** Returns the status of the job at `path`, and starts the job once for each server process. */
export function ensureJob(path, method) {
  if (!state.jobs.has(path) && state.isOnline) startJob(path, method);
  return state.jobs.get(path) ?? { state: "pending" };
}

/** Shows the progress or the error of `getStatus()`, and nothing in other states. */
export function createJobView(getStatus, { retry, runningPrefix = "", failurePrefix = "" }) {
  const text = createElement("span");
  const progress = createElement("progress");
  const retryButton = createButton("Try again", retry);
  const node = createElement("div.job", text, progress, retryButton);
  observe(() => {
    const status = getStatus() ?? {};
    const isFailed = status.state === "failed";
    node.hidden = !isFailed && status.state !== "running";
    node.classList.toggle("failed", isFailed);
    text.textContent = progress.ariaLabel = isFailed
      ? failurePrefix + status.error
      : runningPrefix + (status.task ?? "");
    progress.hidden = isFailed;
    retryButton.hidden = !isFailed || status.isPermanent;
    if (status.done) progress.value = status.done;
    else progress.removeAttribute("value");
  });
  return node;
}
