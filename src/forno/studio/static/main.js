// The page's shell: tabs, model selection, theme, connection banner and URL.

import { checkServer, monitorServer, saveToken } from "./api.js";
import { createButton, createSelect, createElement, setChildren } from "./dom.js";
import { applyLink, createLink, TAB_NAMES } from "./link.js";
import { cancelBackgroundTasks } from "./scheduling.js";
import { clearViewObservers, getModel, observePage, saveSession, session, state, update } from "./store.js";
import { createBlendTab } from "./tabs/blend.js";
import { createEditTab, openPhoto } from "./tabs/edit.js";
import { createLabelsTab, handleLabelKey } from "./tabs/labels.js";
import { createMakeTab } from "./tabs/make.js";
import { createRunsTab } from "./tabs/runs.js";
import { showToast } from "./toast.js";

const TAB_FACTORIES = {
  make: createMakeTab,
  blend: createBlendTab,
  edit: createEditTab,
  labels: createLabelsTab,
  runs: createRunsTab,
};
const REQUIRED_OPTIONS = { labels: "dataset", runs: "run" };
const THEME_KEY = "forno-theme";
const URL_UPDATE_DELAY_MS = 250; // browsers rate-limit history.replaceState

const main = document.querySelector("main");
const [tabList, tools, banner] = ["tabs", "tools", "offline"].map((id) => document.getElementById(id));
let viewKey, renderedServer, modelSelect, urlTimer;
// A reload keeps the URL at which it began, so the session can be newer than the fragment.
let pendingLink = readFragment(performance.getEntriesByType("navigation")[0]?.type === "reload");

const capitalize = (name) => name[0].toUpperCase() + name.slice(1);

/** Stores the fragment's token. Returns its other parameters, unless the session is newer. */
function readFragment(isReload = false) {
  const params = new URLSearchParams(location.hash.slice(1));
  const hasToken = params.has("token");
  if (hasToken) {
    saveToken(params.get("token"));
    params.delete("token");
    history.replaceState(null, "", `#${params}`);
  }
  return session.make && (isReload || location.hash === session.hash || (hasToken && !params.size)) ? null : params;
}

function writeFragment() {
  history.replaceState(null, "", createLink());
  session.hash = location.hash;
  saveSession();
}

function renderPage() {
  banner.hidden = state.isOnline || Boolean(state.authenticationError);
  if (state.authenticationError) return mountView("token", createTokenForm);
  if (!state.server) return;
  if (pendingLink) applyLink(pendingLink);
  pendingLink = null;
  const model = getModel();
  if (model.name !== session.modelName) {
    showToast(`The studio no longer serves ${session.modelName}. Showing ${model.name}.`, { isError: true });
    session.modelName = model.name;
  }
  renderHeader(model);
  mountView([state.server.instance, session.tab, model.index, state.linkCount].join(), () => createTabPanel(model));
  clearTimeout(urlTimer);
  urlTimer = setTimeout(writeFragment, URL_UPDATE_DELAY_MS);
}

/** Replaces the view if `key` has changed. A view keeps no state, so nothing is lost. */
function mountView(key, createView) {
  if (key === viewKey) return;
  viewKey = key;
  clearViewObservers();
  cancelBackgroundTasks();
  setChildren(main, createView());
  main.querySelector("[autofocus]")?.focus();
}

function createTabPanel(model) {
  const option = REQUIRED_OPTIONS[session.tab];
  const content =
    option && !state.server[option]
      ? createElement(
          "p.empty",
          "To use this tab, start the studio with ",
          createElement("code", `forno studio --${option} ${option.toUpperCase()}`),
          ".",
        )
      : TAB_FACTORIES[session.tab](model);
  document.title = `${capitalize(session.tab)} · Forno studio`;
  return createElement("div", { role: "tabpanel", "aria-labelledby": `tab-${session.tab}` }, content);
}

function createTokenForm() {
  const input = createElement("input", {
    type: "password",
    "aria-label": "Token",
    required: true,
    autofocus: true,
    pattern: "\\s*[!-~]+\\s*",
  });
  const onsubmit = async (event) => {
    event.preventDefault();
    saveToken(input.value.trim());
    await checkServer();
    if (state.authenticationError) showToast("That token is incorrect.", { isError: true });
  };
  return createElement(
    "form.empty",
    { onsubmit },
    createElement("p", state.authenticationError),
    createElement("div.actions", input, createElement("button.primary", "Open")),
  );
}

function renderHeader(model) {
  if (renderedServer !== state.server) {
    renderedServer = state.server;
    const options = state.server.models.map(({ name }) => [name, name]);
    modelSelect = createSelect("Model", options, (name) => update(() => (session.modelName = name)));
    modelSelect.hidden = options.length < 2;
    const themeButton = createButton("◐", toggleTheme, ".quiet");
    themeButton.title = themeButton.ariaLabel = "Switch between light and dark";
    setChildren(tools, modelSelect, themeButton);
    setChildren(tabList, TAB_NAMES.map(createTabButton));
  }
  if (modelSelect.value !== model.name) modelSelect.value = model.name;
  for (const tab of tabList.children) {
    tab.ariaSelected = tab.id === `tab-${session.tab}`;
    tab.tabIndex = tab.id === `tab-${session.tab}` ? 0 : -1;
  }
}

function createTabButton(name, index) {
  const onclick = (event) => {
    update(() => (session.tab = name));
    if (name === "labels") event.target.blur(); // arrow keys now select photos
  };
  const onkeydown = (event) => {
    const targetIndex = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 }[event.key];
    if (targetIndex === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    update(() => (session.tab = TAB_NAMES.at(targetIndex % TAB_NAMES.length)));
    document.getElementById(`tab-${session.tab}`).focus();
  };
  return createElement("button", { role: "tab", id: `tab-${name}`, onclick, onkeydown }, capitalize(name));
}

function toggleTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const theme = (localStorage.getItem(THEME_KEY) ?? systemTheme) === "dark" ? "light" : "dark";
  if (theme === systemTheme) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, theme);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_KEY) ?? "";
}

/** Opens a dropped or pasted file in the Edit tab, from any tab. */
function receiveFile(event) {
  const [file] = (event.dataTransfer ?? event.clipboardData).files;
  if (!file || !state.server) return;
  event.preventDefault();
  session.tab = "edit";
  openPhoto(file);
}

function trackDragging(event) {
  const isDragging = Boolean(event.buttons || event.repeat);
  if (isDragging !== state.isDragging) update(() => (state.isDragging = isDragging));
}

for (const type of ["pointerdown", "pointermove", "pointerup", "pointercancel", "keydown", "keyup"]) {
  addEventListener(type, trackDragging, { capture: true });
}
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", receiveFile);
addEventListener("paste", receiveFile);
addEventListener("keydown", (event) => session.tab === "labels" && handleLabelKey(event));
addEventListener("toggle", () => update(), { capture: true }); // a <details> may reveal predictions
addEventListener("hashchange", () => update(() => (pendingLink = readFragment())));
addEventListener("pagehide", saveSession);
observePage(renderPage);
applyTheme();
monitorServer();
