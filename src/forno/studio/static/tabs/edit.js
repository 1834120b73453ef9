// The Edit tab: a photo with changed attributes.

import { ConnectionError, fetchBlob, fetchJson } from "../api.js";
import { bindAttributes, createAttributeControls, createViewControls } from "../controls.js";
import { createButton, createCard, createElement } from "../dom.js";
import { createStage } from "../drag.js";
import { toMap } from "../format.js";
import { createImageView } from "../image.js";
import { createJobView, ensureJob, pollJob, startJob } from "../jobs.js";
import { createBrushLayer, createRegionTools } from "../painting.js";
import { createRequestForm } from "../request-text.js";
import { createRequestBody } from "../requests.js";
import { getModel, observe, session, state, update } from "../store.js";

const getInversionKey = (model) => `${state.server.instance}/${model.index}`;
const deleteInversion = (id) => id && fetchBlob(`edits/${id}`, { method: "DELETE" }).catch(() => {}); // it may have expired

/** Inverts `file` with the current model. The current edit is replaced only if that succeeds. */
export async function openPhoto(file) {
  const model = getModel();
  const upload = { file, key: getInversionKey(model), state: "running", task: `Uploading ${file.name}` };
  if (state.upload?.state === "running") deleteInversion(state.upload.id);
  update(() => (state.upload = upload));
  try {
    const limit = state.server.limits.photo_bytes;
    if (file.size > limit)
      throw Object.assign(new Error(`${file.name} exceeds the limit of ${limit >> 20} MB.`), { status: 413 });
    const { id } = await fetchJson(`edits?${new URLSearchParams({ model: model.index, name: file.name })}`, {
      body: file,
    });
    if (state.upload !== upload) return deleteInversion(id);
    upload.id = id;
    const status = await pollJob(`edits/${id}`, (progress) => update(() => Object.assign(upload, progress)));
    Object.assign(upload, status);
    if (state.upload === upload && status.state === "done") storeInversion(upload);
  } catch (error) {
    const isInterrupted = error instanceof ConnectionError;
    Object.assign(upload, {
      state: "failed",
      error: error.message,
      isInterrupted,
      isPermanent: [400, 413].includes(error.status),
    });
  }
  update();
}

function storeInversion({ file, key, id, values }) {
  const { edit } = session;
  if (file !== state.photoFile) {
    for (const inversion of edit.inversions.values()) deleteInversion(inversion.id);
    edit.inversions.clear();
    resetChanges(edit.request);
    edit.fileName = file.name;
    state.photoFile = file;
  }
  edit.inversions.set(key, { id, values: toMap(values) });
}

function resetChanges(request) {
  request.attributes.clear();
  request.regions.clear();
}

/** Uploads the photo again after a lost connection, a server restart or a change of model. */
function restoreInversion(model) {
  const { upload, photoFile } = state;
  const key = getInversionKey(model);
  if (!state.isOnline || upload?.state === "running") return;
  if (upload?.isInterrupted) return openPhoto(upload.file);
  const hasFailed = upload?.state === "failed" && upload.file === photoFile && upload.key === key;
  if (photoFile && !session.edit.inversions.has(key) && !hasFailed) openPhoto(photoFile);
}

export function createEditTab(model) {
  const { request, inversions } = session.edit;
  const getInversion = () => inversions.get(getInversionKey(model));
  const getSource = (body) => {
    if (!getInversion()) return null;
    const group = `edits/${getInversion().id}`;
    return body?.attributes.size
      ? { path: `${group}/render`, body, group, model }
      : { path: `${group}/original`, group, model };
  };
  const editedView = createImageView("edit", "Edited photo", () => getSource(createRequestBody(request, model)), {
    loadingText: "The first change to an attribute takes longer",
  });
  const originalView = createImageView("edit-original", "Original photo", getSource);
  const binding = bindAttributes(model, request, ({ name }) => getInversion()?.values.get(name));
  const attributeControls = createAttributeControls(binding);
  const predictorPath = `predictor?model=${model.index}`;

  const downloadPhoto = () =>
    editedView.download(`${session.edit.fileName.replace(/\.[^.]*$/, "")}-edited.png`, {
      path: `edits/${getInversion().id}/apply`,
      body: createRequestBody(request, model),
    });

  const onchange = ({ target }) => {
    if (target.files.length) openPhoto(target.files[0]);
    target.value = ""; // lets the same file be selected again
  };
  const dropZone = createElement(
    "label.drop-zone",
    createElement("input", { type: "file", accept: "image/*,.heic,.heif", onchange }),
    createElement(
      "strong",
      createElement("span.mouse-only", "Drop a photo here, paste one, or choose a file"),
      createElement("span.touch-only", "Choose a photo"),
    ),
    createElement("span.hint", "Then add, remove or move what is in it. The photo is never written to disk."),
  );
  const workspace = createElement(
    "div.workspace",
    createElement(
      "div.preview",
      createElement(
        "div.pinned.before-after",
        createElement("figure", createStage(originalView), createElement("figcaption", "Original")),
        createElement(
          "figure",
          createStage(editedView, binding, createBrushLayer(binding)),
          createElement("figcaption", "Edited"),
        ),
      ),
      createElement(
        "div.actions",
        createButton("Download", downloadPhoto, ".primary"),
        createButton("Undo all changes", () => update(() => resetChanges(request))),
      ),
      createRegionTools(binding),
    ),
    createElement(
      "div.settings",
      createRequestForm("edit", model, request),
      attributeControls && createCard("Attributes", attributeControls),
      model.has_view && createCard("View", createViewControls(binding)),
    ),
  );

  observe(() => {
    const isEvicted = [editedView, originalView].some((view) => view.getError()?.status === 404);
    if (isEvicted && getInversion()) update(() => inversions.delete(getInversionKey(model)));
    restoreInversion(model);
    workspace.hidden = !getInversion();
    dropZone.classList.toggle("compact", !workspace.hidden);
  });

  return createElement(
    "div.edit",
    dropZone,
    createElement(
      "div",
      { role: "status" },
      createJobView(() => ensureJob(predictorPath), {
        retry: () => startJob(predictorPath),
        failurePrefix: "Editing is unavailable. ",
      }),
      createJobView(() => state.upload, { retry: () => openPhoto(state.upload.file) }),
    ),
    workspace,
  );
}
