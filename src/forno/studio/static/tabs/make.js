// The Make tab: one generated image and its controls.

import { buildCommand } from "../command.js";
import { bindToImage, createAttributeControls, createStyleControls, createViewControls } from "../controls.js";
import { createButton, createCard, createElement, setChildren, setText } from "../dom.js";
import { createStage } from "../drag.js";
import { createImageView } from "../image.js";
import { createLink } from "../link.js";
import { createBrushLayer, createRegionTools } from "../painting.js";
import { createPredictionView } from "../predictions.js";
import { createRequestForm } from "../request-text.js";
import { createGenerateSource, describeOmitted, isBinary, isView, MAX_SEED, sampleSeed } from "../requests.js";
import { observe, session, update } from "../store.js";
import { copyText } from "../toast.js";

const THUMBNAIL_COUNT = 6;
const MAX_RANDOM_ATTRIBUTES = 3;

export function createMakeTab(model) {
  const request = session.make;
  const imageView = createImageView("make", "Generated image", () => createGenerateSource(model, request));
  const binding = bindToImage(model, request, imageView);
  const predictions = createPredictionView(model, imageView);
  const attributeControls = createAttributeControls(binding);
  const thumbnails = Array.from({ length: THUMBNAIL_COUNT }, (_, index) => createThumbnail(model, request, index + 1));
  const command = createElement("code.command");
  const omitted = createElement("p.hint");

  observe(() => {
    setText(omitted, describeOmitted(request, model));
    const segments = buildCommand(model, request);
    if (command.textContent === segments.join(" ")) return;
    setChildren(
      command,
      segments.map((segment, index) => [
        index > 0 && " ",
        createElement(segment.startsWith("echo ") ? "span.mask-data" : "span", segment),
      ]),
    );
  });

  return createElement(
    "div.workspace",
    createElement(
      "div.preview",
      createElement("div.pinned", createStage(imageView, binding, createBrushLayer(binding))),
      createElement(
        "div.actions",
        createButton("Surprise me", () => update(() => randomizeRequest(model, request)), ".primary"),
        createButton("Download", () => imageView.download(`forno-${request.seed}.png`)),
        createButton("Copy link", () => copyText(createLink(), "link")),
      ),
      createRegionTools(binding),
      createElement("div.thumbnails", { role: "group", "aria-label": "Next seeds" }, thumbnails),
    ),
    createElement(
      "div.settings",
      createRequestForm("make", model, request),
      attributeControls && createCard("Attributes", attributeControls),
      model.has_view && createCard("View", createViewControls(binding)),
      createCard("Style", createStyleControls(request)),
      omitted,
    ),
    createElement(
      "div.details",
      createCard("What the model sees", predictions),
      createCard(
        "Command for this image",
        command,
        createButton("Copy command", () => copyText(command.textContent, "command")),
      ),
    ),
  );
}

function createThumbnail(model, request, offset) {
  const getNextSeed = () => (request.seed <= MAX_SEED - offset ? request.seed + offset : offset);
  const getSource = () => createGenerateSource(model, { ...request, seed: getNextSeed() });
  const imageView = createImageView(`thumbnail-${offset}`, "", getSource, { isBackground: true });
  const getShownSeed = () => imageView.getImage()?.body.seed ?? getNextSeed();
  const tag = createElement("span.tag");
  const button = createButton([imageView.node, tag], () => update(() => (request.seed = getShownSeed())), ".thumbnail");
  observe(() => {
    button.title = button.ariaLabel = `Use seed ${getShownSeed()}`;
    setText(tag, `seed ${getShownSeed()}`);
  });
  return button;
}

/** Samples a seed and a few binary attributes. The view is kept. */
function randomizeRequest(model, request) {
  const candidates = model.attributes.filter(isBinary);
  const sampleIndex = (length) => Math.floor(Math.random() * length);
  for (const attribute of model.attributes) if (!isView(model, attribute)) request.attributes.delete(attribute.name);
  for (let count = Math.min(candidates.length, 1 + sampleIndex(MAX_RANDOM_ATTRIBUTES)); count > 0; count--) {
    request.attributes.set(candidates.splice(sampleIndex(candidates.length), 1)[0].name, 1);
  }
  request.regions.clear();
  request.seed = sampleSeed();
}
