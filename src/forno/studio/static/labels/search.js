// Keeps the list of questions, the histograms and the current photo consistent with the query.

import { ConnectionError, fetchJson, getConnectionSignal, toJson } from "../api.js";
import { ensureJob, startJob } from "../jobs.js";
import { findAttribute } from "../requests.js";
import { session, state, update } from "../store.js";

export const [AUDIT_PATH, VIEWS_PATH] = ["labels/audit", "labels/views"];
const PAGE_SIZE = 24;
const PREFETCH_COUNT = 12;
const { labels, corrections } = state;

export const getCurrentEntry = () => labels.entries[labels.position];

const searchPhotos = (query, options) =>
  fetchJson("labels/search", { body: { ...query, ...options }, signal: getConnectionSignal() });

/** Returns the part of the user's query that the server can answer, or null while a job is awaited. */
function resolveQuery() {
  const { dataset } = state.server;
  const { filters, order, attribute, changed } = session.labelQuery;
  const audit = ensureJob(AUDIT_PATH);
  const views = dataset.lacks_view ? ensureJob(VIEWS_PATH, "GET") : {};
  const isAvailable = (name) => findAttribute(dataset, name) || views.state === "done";
  const needsViews = dataset.lacks_view && views.state !== "failed" && ![...filters.keys()].every(isAvailable);
  if (needsViews && views.state === "idle") startJob(VIEWS_PATH); // a restart discards the estimates
  if (audit.state === "pending" || needsViews) return null;
  // The order by doubt lists only labels that are known and unchecked.
  const isRanked = audit.state === "done" && !changed && filters.get(attribute) !== "unknown";
  return {
    filters: new Map([...filters].filter(([name]) => isAvailable(name))),
    order: isRanked ? order : "file",
    attribute,
    changed,
  };
}

/** Clears everything that refers to the photos or attributes of another dataset. */
function resetForDataset({ name, photos, attributes }) {
  const datasetKey = toJson([name, photos, attributes.map((attribute) => attribute.name)]);
  const query = session.labelQuery;
  if (query.datasetKey === datasetKey) return;
  Object.assign(query, { filters: new Map(), attribute: null, changed: false, datasetKey });
  Object.assign(labels, { entries: [], position: 0, next: null, photos: new Map(), summary: null });
  Object.assign(corrections, { undoStack: [], redoStack: [] });
}

function appendResults({ results, next }, savedCount) {
  const existingIds = new Set(labels.entries.map(({ id }) => id));
  for (const photo of results) {
    // A correction that was saved during the search is newer than the result.
    if (savedCount === corrections.savedCount || !labels.photos.has(photo.index)) labels.photos.set(photo.index, photo);
    const attribute = photo.ask ?? photo.changed[0] ?? state.server.dataset.attributes[0].name;
    const id = `${photo.index}/${attribute}`;
    if (!existingIds.has(id)) labels.entries.push({ id, index: photo.index, attribute });
  }
  labels.next = next;
}

/** Returns the most urgent request that the state needs, as a function, or null. */
function findNextTask(query) {
  const { savedCount } = corrections;
  const { instance } = state.server;
  const listKey = toJson([instance, query]);
  const userKey = toJson(session.labelQuery);
  const summaryKey = toJson([listKey, savedCount, state.jobs.get(VIEWS_PATH)?.state === "done"]);
  const entry = getCurrentEntry();
  const photoKey = toJson([instance, entry?.id, savedCount]);
  if (labels.listKey !== listKey || labels.userKey !== userKey) {
    return async () => {
      const response = await searchPhotos(query, { limit: PAGE_SIZE });
      // Unless the user changed the query, the question on screen and the earlier ones stay.
      if (labels.userKey === userKey) labels.entries = labels.entries.slice(0, labels.position + 1);
      else Object.assign(labels, { entries: [], position: 0 });
      appendResults(response, savedCount);
      Object.assign(labels, { listKey, userKey, summaryKey, summary: response });
    };
  }
  if (labels.next !== null && (labels.isMoreRequested || labels.position + PREFETCH_COUNT >= labels.entries.length)) {
    labels.isMoreRequested = false;
    return async () => appendResults(await searchPhotos(query, { start: labels.next, limit: PAGE_SIZE }), savedCount);
  }
  if (entry && labels.photoKey !== photoKey) {
    return async () => {
      const photo = await fetchJson(`labels/photos/${entry.index}`, { signal: getConnectionSignal() }); // another tab may have changed it
      if (savedCount === corrections.savedCount) labels.photos.set(entry.index, photo);
      labels.photoKey = photoKey;
    };
  }
  if (labels.summaryKey === summaryKey) return null;
  return async () => Object.assign(labels, { summary: await searchPhotos(query, { limit: 0 }), summaryKey });
}

/** Sends at most one request. Its completion causes an update, and so the next call. */
export async function synchronizeList() {
  resetForDataset(state.server.dataset);
  const query = resolveQuery();
  labels.isAwaitingJob = !query;
  const attemptKey = toJson([state.server.instance, query, corrections.savedCount]);
  if (labels.failure?.key !== attemptKey) labels.failure = null;
  const task = query && state.isOnline && !labels.isLoading && !labels.failure && findNextTask(query);
  if (!task) return;
  labels.isLoading = true;
  try {
    await task();
  } catch (error) {
    if (!(error instanceof ConnectionError))
      labels.failure = { key: attemptKey, state: "failed", error: error.message };
  }
  update(() => (labels.isLoading = false));
}
