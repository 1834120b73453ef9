// A request in words, which the server parses into the values of the controls.

import { fetchJson, toJson } from "./api.js";
import { createElement, setText } from "./dom.js";
import { formatName, toMap } from "./format.js";
import { isView, listContrastingAttributes } from "./requests.js";
import { observe, state, update } from "./store.js";

function createExample(model) {
  const [first] = listContrastingAttributes(model);
  return first ? `${formatName(first.name)} on the left` : "";
}

/** The text replaces every attribute of `request`, except view attributes that it does not mention. */
export function createRequestForm(formName, model, request) {
  const form = (state.requestForms[formName] ??= { text: "" });
  const getRequestKey = () => toJson([model.name, request.attributes, request.regions]);
  const oninput = () => update(() => Object.assign(form, { text: input.value, error: null }));
  const input = createElement("input", {
    type: "text",
    "aria-label": "Request in words",
    placeholder: createExample(model),
    value: form.text,
    maxlength: 1000,
    enterkeyhint: "go",
    autocapitalize: "off",
    oninput,
  });
  const feedback = createElement("p.hint", { role: "status" });

  async function submitText(event) {
    event.preventDefault();
    const { text } = form;
    if (!text.trim()) return;
    try {
      const { attributes, regions, description } = await fetchJson(`parse?model=${model.index}`, { body: { text } });
      if (text !== form.text) return;
      const view = [...request.attributes].filter(([name]) => isView(model, { name }));
      Object.assign(request, { attributes: new Map([...view, ...toMap(attributes)]), regions: toMap(regions) });
      update(() => Object.assign(form, { description, requestKey: getRequestKey(), error: null }));
    } catch (error) {
      update(() => (form.error = error.message));
    }
  }

  observe(() => {
    feedback.className = form.error ? "field-error" : "hint";
    setText(feedback, form.error ?? (form.requestKey === getRequestKey() ? `Read as: ${form.description}` : ""));
  });
  return createElement(
    "form.card.request-form",
    { onsubmit: submitText },
    createElement("h2", "Request in words"),
    createElement("div.row", input, createElement("button", "Apply")),
    feedback,
  );
}
