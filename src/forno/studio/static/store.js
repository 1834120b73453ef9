// The page's only state. Views change it through `update` and redraw through `observe`.

const SESSION_KEY = "forno-session-1";

/** The part of the state that survives a reload. Each request is shared by all models. */
export const session = {
  tab: "make",
  modelName: null,
  hash: null, // the last URL fragment that the page wrote
  make: null,
  blend: null,
  edit: { request: { attributes: new Map(), regions: new Map() }, inversions: new Map(), fileName: null },
  labelQuery: { filters: new Map(), order: "doubt", attribute: null, changed: false },
  ...JSON.parse(sessionStorage.getItem(SESSION_KEY), (_, value) =>
    value?.mapEntries ? new Map(value.mapEntries) : value,
  ),
};

export const state = {
  server: null, // the response of GET /api/studio
  isOnline: true,
  authenticationError: null,
  isDragging: false, // a pointer is pressed, or a key is repeating
  linkCount: 0, // incremented when a link replaces the requests
  images: new Map(), // by slot name; see image.js
  jobs: new Map(), // statuses by API path
  brush: { tool: null, attribute: null, radius: 0.22 },
  requestForms: {}, // by tab; see request-text.js
  photoFile: null,
  upload: null,
  labels: { entries: [], position: 0, next: null, photos: new Map(), pendingActions: [] },
  corrections: { queue: [], undoStack: [], redoStack: [], savedCount: 0, error: null },
  run: null,
};

const pageObservers = [];
let viewObservers = [];
let isRendering = false;
let isDirty = false;

/** Applies `mutate` and renders synchronously. An update during a render causes one more pass. */
export function update(mutate) {
  mutate?.();
  isDirty = true;
  if (isRendering) return;
  isRendering = true;
  try {
    while (isDirty) {
      isDirty = false;
      for (const render of pageObservers) render();
      for (const render of viewObservers) render();
    }
  } finally {
    isRendering = false;
  }
}

/** Calls `render` after every update, until the current tab's view is replaced. */
export const observe = (render) => viewObservers.push(render);

/** Calls `render` after every update, before the view's observers. */
export const observePage = (render) => pageObservers.push(render);

export function clearViewObservers() {
  viewObservers = [];
}

export const getModel = () =>
  state.server.models.find(({ name }) => name === session.modelName) ?? state.server.models[0];

export function saveSession() {
  const encodeMap = (_, value) => (value instanceof Map ? { mapEntries: [...value] } : value);
  sessionStorage.setItem(SESSION_KEY, JSON.stringify(session, encodeMap));
}
