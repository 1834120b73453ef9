// One request, sent to every model.

import { bindAttributes, createAttributeControls, createStyleControls, createViewControls } from "../controls.js";
import { createCard, createElement, setText } from "../dom.js";
import { createStage } from "../drag.js";
import { createImageView } from "../image.js";
import { createPredictionView } from "../predictions.js";
import { createGenerateSource, describeOmitted, isBinary, mergeModels } from "../requests.js";
import { observe } from "../store.js";

export function createComparison(models, request) {
  const imageViews = models.map((model) =>
    createImageView(`comparison-${model.index}`, `Image by ${model.name}`, () => createGenerateSource(model, request)),
  );
  const getSampledValue = (attribute) => {
    const index = models.findIndex((model) => model.attributes.includes(attribute));
    return isBinary(attribute) ? 0 : imageViews[index].getImage()?.values.get(attribute.name);
  };
  const binding = bindAttributes(mergeModels(models), request, getSampledValue);
  const figures = models.map(({ name }, index) =>
    createElement("figure", createStage(imageViews[index]), createElement("figcaption.name", { title: name }, name)),
  );
  const modelCards = models.map((model, index) => {
    const omitted = createElement("p.hint");
    observe(() => setText(omitted, describeOmitted(request, model)));
    return createElement(
      "section.card",
      createElement("h2.verbatim", model.name),
      omitted,
      createPredictionView(model, imageViews[index]),
    );
  });
  return createElement(
    "section.comparison",
    { "aria-label": "Model comparison" },
    createElement("h2.heading", "Model comparison"),
    createElement("div.strip.pinned", figures),
    createElement(
      "div.columns",
      createCard(
        "One request for all models",
        createAttributeControls(binding, { isCompact: true }),
        binding.model.has_view && createViewControls(binding),
        createStyleControls(request),
      ),
      modelCards,
    ),
  );
}
