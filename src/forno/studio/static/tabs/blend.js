// The Blend tab: interpolation between two requests.

import { bindToImage, createAttributeControls, createStyleControls, createViewControls } from "../controls.js";
import { createButton, createCard, createElement } from "../dom.js";
import { createStage } from "../drag.js";
import { createImageView } from "../image.js";
import { createSlider } from "../inputs.js";
import { createLink } from "../link.js";
import { createPredictionView } from "../predictions.js";
import { adaptRequest, createGenerateSource, createModelSource } from "../requests.js";
import { session, state } from "../store.js";
import { copyText } from "../toast.js";
import { createComparison } from "./compare.js";

const createPredictionDetails = (model, imageView) =>
  createElement("details", createElement("summary", "What the model sees"), createPredictionView(model, imageView));

export function createBlendTab(model) {
  const { blend } = session;
  const imageView = createImageView("blend", "Blended image", () => {
    const [first, second] = [blend.first, blend.second].map((request) => adaptRequest(request, model));
    const { attribute_mix, style_mix } = blend;
    return createModelSource("blend", model, { first, second, attribute_mix, style_mix });
  });
  const [first, second] = [createEndpoint(model, "A", blend.first), createEndpoint(model, "B", blend.second)];
  const createMixSlider = (key, label) =>
    createSlider(
      label,
      { low: 0, high: 1 },
      () => blend[key],
      (value) => (blend[key] = value),
      { description: "0 is A, 1 is B" },
    );
  const mixCard = createCard(
    "From A to B",
    createMixSlider("attribute_mix", "attributes"),
    createMixSlider("style_mix", "style"),
    createElement(
      "div.actions",
      createButton("Download", () => imageView.download("forno-blend.png"), ".primary"),
      createButton("Copy link", () => copyText(createLink(), "link")),
    ),
    createPredictionDetails(model, imageView),
  );
  mixCard.classList.add("mix");
  return [
    createElement(
      "div.blend",
      createElement(
        "div.strip.pinned",
        first.figure,
        createElement("figure", createStage(imageView), createElement("figcaption", "Blend")),
        second.figure,
      ),
      createElement("div.columns", first.card, mixCard, second.card),
    ),
    state.server.models.length > 1
      ? createComparison(state.server.models, blend.comparison)
      : createElement("p.hint.centered", "To compare two models, start the studio with --model twice."),
  ];
}

function createEndpoint(model, name, request) {
  const imageView = createImageView(`blend-${name}`, `Image ${name}`, () => createGenerateSource(model, request));
  const binding = bindToImage(model, request, imageView);
  return {
    figure: createElement("figure", createStage(imageView, binding), createElement("figcaption", name)),
    card: createCard(
      `Settings of ${name}`,
      createAttributeControls(binding, { isCompact: true }),
      createStyleControls(request),
      model.has_view && createElement("details", createElement("summary", "View"), createViewControls(binding)),
      createPredictionDetails(model, imageView),
    ),
  };
}
