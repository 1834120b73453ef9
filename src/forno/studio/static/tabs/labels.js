// The Labels tab: review and correction of a dataset's labels.

import { createButton, createSelect, createElement, setText } from "../dom.js";
import { formatCount, formatName } from "../format.js";
import { createJobView, startJob } from "../jobs.js";
import {
  answerQuestion,
  cycleAttribute,
  dispatch,
  movePosition,
  redoCorrection,
  runPendingActions,
  toggleLabel,
  undoCorrection,
} from "../labels/actions.js";
import { createSaveStatus } from "../labels/corrections.js";
import { createFilters } from "../labels/filters.js";
import { createGallery } from "../labels/gallery.js";
import { createInspector, DIGIT_KEYS } from "../labels/inspector.js";
import { AUDIT_PATH, synchronizeList, VIEWS_PATH } from "../labels/search.js";
import { observe, session, state, update } from "../store.js";

const NAVIGATION_KEYS = new Map(
  Object.entries({
    arrowleft: () => movePosition(-1),
    arrowright: () => movePosition(1),
    arrowup: () => cycleAttribute(-1),
    arrowdown: () => cycleAttribute(1),
  }),
);
const CORRECTION_KEYS = new Map([
  ...Object.entries({
    y: () => answerQuestion(1),
    n: () => answerQuestion(0),
    u: () => answerQuestion(null),
    z: undoCorrection,
  }),
  ...DIGIT_KEYS.map((digit, index) => [digit, () => toggleLabel(state.server.dataset.attributes[index]?.name)]),
]);

export function handleLabelKey(event) {
  const key = event.key.toLowerCase();
  const inspector = document.querySelector(".inspector");
  if (event.ctrlKey || event.metaKey || event.altKey || !inspector) return;
  if (event.target.matches("select, input:not([type=checkbox])")) {
    if (key === "escape") inspector.focus();
  } else if (NAVIGATION_KEYS.has(key) || CORRECTION_KEYS.has(key)) {
    event.preventDefault();
    if (NAVIGATION_KEYS.has(key)) dispatch(NAVIGATION_KEYS.get(key));
    // Auto-repeat must not answer for photos that the user has not seen.
    else if (!event.repeat) dispatch(key === "z" && event.shiftKey ? redoCorrection : CORRECTION_KEYS.get(key));
  }
}

export function createLabelsTab() {
  const { dataset } = state.server;
  if (!dataset.attributes.length) return createElement("p.empty", `${dataset.name} has no labels to check.`);
  observe(synchronizeList);
  observe(runPendingActions);
  const inspector = createInspector(dataset);
  const node = createElement(
    "div.review",
    createFilterPanel(dataset),
    createElement(
      "div.review-main",
      createToolbar(dataset),
      createJobView(() => state.labels.failure, { retry: () => update(() => (state.labels.failure = null)) }),
      inspector,
      createJobView(() => state.jobs.get(AUDIT_PATH), {
        retry: () => startJob(AUDIT_PATH),
        runningPrefix: "Looking for likely mistakes; until then, photos are in file order. ",
        failurePrefix: "The audit failed, so photos are in file order. ",
      }),
      createJobView(() => state.jobs.get(VIEWS_PATH), { retry: () => startJob(VIEWS_PATH) }),
      createGallery(),
      createElement(
        "p.hint.centered",
        createElement("span.mouse-only", "↑ and ↓ ask about another attribute. "),
        "Corrections are saved to ",
        createElement("code", dataset.corrections),
        ", which training and evaluation apply.",
      ),
    ),
  );
  // After a pointer changes a control, Y and N must answer the question, not operate that control.
  let isPointerInput = false;
  node.addEventListener("pointerdown", () => (isPointerInput = true));
  node.addEventListener("keydown", () => (isPointerInput = false));
  for (const type of ["change", "pointerup"]) {
    node.addEventListener(type, ({ target }) => {
      if (isPointerInput && !inspector.contains(target) && (type === "change" || target.type === "range"))
        target.blur();
    });
  }
  return node;
}

function createToolbar(dataset) {
  const query = session.labelQuery;
  const setQuery = (changes) => update(() => Object.assign(query, changes));
  const orderSelect = createSelect(
    "Order",
    [
      ["doubt", "Mistakes first"],
      ["file", "In file order"],
    ],
    (order) => setQuery({ order }),
  );
  const attributeOptions = [["", "Every attribute"], ...dataset.attributes.map(({ name }) => [name, formatName(name)])];
  const attributeSelect = createSelect("Attribute to check", attributeOptions, (name) =>
    setQuery({ attribute: name || null }),
  );
  const changedCheckbox = createElement("input", {
    type: "checkbox",
    onchange: () => setQuery({ changed: changedCheckbox.checked }),
  });
  const counts = createElement("span.hint");
  observe(() => {
    const { summary } = state.labels;
    if (orderSelect.value !== query.order) orderSelect.value = query.order;
    if (attributeSelect.value !== (query.attribute ?? "")) attributeSelect.value = query.attribute ?? "";
    changedCheckbox.checked = query.changed;
    setText(
      counts,
      summary ? `${formatCount(summary.photos, "photo")} · ${formatCount(summary.checked, "label")} checked` : "",
    );
  });
  return createElement(
    "div.toolbar",
    orderSelect,
    attributeSelect,
    createElement("label.chip", changedCheckbox, createElement("span", "Changed only")),
    counts,
    createSaveStatus(),
  );
}

function createFilterPanel(dataset) {
  const title = createElement("summary");
  const estimator = createElement(
    "div",
    createButton("Estimate views", () => startJob(VIEWS_PATH)),
    createElement("p.hint", "Adds filters for angle, scale and position. The bundled regressor was trained on pizzas."),
  );
  observe(() => {
    const count = session.labelQuery.filters.size;
    setText(title, count ? `Filters (${count} active)` : "Filters");
    estimator.hidden = !dataset.lacks_view || state.jobs.get(VIEWS_PATH)?.state !== "idle";
  });

  return createElement(
    "details.card.filter-panel",
    { open: matchMedia("(min-width: 1081px)").matches },
    title,
    createFilters(),
    estimator,
  );
}
