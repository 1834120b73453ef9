// Thumbnails of the list of questions.

import { ConnectionError, fetchBlob, getConnectionSignal, toJson } from "../api.js";
import { createButton, createElement, setChildren, setText } from "../dom.js";
import { formatName } from "../format.js";
import { createCanvas, drawBitmap } from "../image.js";
import { observe, session, state, update } from "../store.js";
import { getUnsaved } from "./corrections.js";
import { getCurrentEntry } from "./search.js";

const THUMBNAIL_WIDTH = 224;
const MAX_CONCURRENT_LOADS = 3; // browsers open six connections, and answers must not wait for one
const { labels } = state;

export function createGallery() {
  const gallery = createElement("div.gallery", { role: "group", "aria-label": "Photos" });
  const moreButton = createButton("Show more", () => update(() => (labels.isMoreRequested = true)));
  const tiles = new WeakMap();
  let loadCount = 0;
  let selectedEntry;

  async function loadThumbnail(tile, index) {
    tile.isRequested = true;
    loadCount++;
    try {
      const { blob } = await fetchBlob(`labels/photos/${index}/picture`, { signal: getConnectionSignal() });
      const bitmap = await createImageBitmap(blob, { resizeWidth: THUMBNAIL_WIDTH, resizeQuality: "medium" });
      drawBitmap(tile.canvas, bitmap);
      bitmap.close();
    } catch (error) {
      tile.isRequested = !(error instanceof ConnectionError);
      tile.button.title = error.message;
    }
    update(() => loadCount--);
  }

  function renderTile(entry) {
    if (!tiles.has(entry)) tiles.set(entry, createTile(entry));
    const tile = tiles.get(entry);
    const photo = labels.photos.get(entry.index);
    const checkedState = photo.checked.includes(entry.attribute) ? "checked" : "";
    tile.button.ariaCurrent = entry === getCurrentEntry();
    tile.button.tabIndex = entry === getCurrentEntry() ? 0 : -1;
    tile.button.dataset.state = getUnsaved(photo).length ? "saving" : photo.changed.length ? "changed" : checkedState;
    setText(tile.tag, `${formatName(entry.attribute)}?`); // the question, not a label
    if (!tile.isRequested && state.isOnline && loadCount < MAX_CONCURRENT_LOADS) loadThumbnail(tile, entry.index);
    return tile.button;
  }

  observe(() => {
    const buttons = labels.entries.map(renderTile);
    if ([...gallery.children].every((child, index) => child === buttons[index]))
      gallery.append(...buttons.slice(gallery.children.length));
    else setChildren(gallery, buttons);
    moreButton.hidden = labels.next === null;
    gallery.ariaBusy = labels.userKey !== toJson(session.labelQuery);
    if (selectedEntry === getCurrentEntry() || !(selectedEntry = getCurrentEntry())) return;
    const { button } = tiles.get(selectedEntry);
    if (gallery.contains(document.activeElement)) button.focus({ preventScroll: true });
    gallery.scrollTop = button.offsetTop - (gallery.clientHeight - button.offsetHeight) / 2;
  });
  return [gallery, createElement("div.actions", moreButton)];
}

function createTile(entry) {
  const canvas = createCanvas(labels.photos.get(entry.index).file_name);
  const tag = createElement("span.tag");
  const selectEntry = () => {
    update(() => (labels.position = labels.entries.indexOf(entry)));
    document.querySelector(".inspector").scrollIntoView({ block: "nearest" });
  };
  return { canvas, tag, button: createButton([canvas, tag], selectEntry, ".thumbnail") };
}
