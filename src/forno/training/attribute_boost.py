"""Faster learning of the attributes that a run adds to those it keeps from its parent."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from forno.training.datasets import ReplayDataset
from forno.training.recipes.base import Recipe
from forno.training.recipes.projected import ProjectedRecipe

# Learning rate multipliers, which decay linearly to 1 over BOOST_STEPS.
ENCODER_MULTIPLIER, CLASSIFIER_MULTIPLIER, BOOST_STEPS = 12, 8, 800
LOSS_WEIGHT = 4  # relative to an inherited attribute, for the classifier and the generator


class AttributeBoost:
    """At the rates that suit inherited weights, a new attribute would need thousands of steps.

    It applies only to a `ProjectedRecipe` with replay, and has no state to checkpoint.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.weights: list[tuple[Tensor, int]] = []  # views of parameters, and their multipliers
        replay, conditions = recipe.config.datasets[0], recipe.sampler.conditions
        if not (isinstance(replay, ReplayDataset) and isinstance(recipe, ProjectedRecipe)):
            return
        classifier = recipe.discriminator.classifier.out
        encoders = [p.detach() for p in recipe.generator.encoders.parameters() if p.ndim == 2]
        gains = torch.zeros(classifier.out_features, device=recipe.runtime.device)
        for index, attribute in enumerate(conditions.attributes[conditions.content_slice]):
            if attribute.name not in replay.inherited_names:
                gains[index] = LOSS_WEIGHT - 1
                self.weights += [(weight[:, index], ENCODER_MULTIPLIER) for weight in encoders]
                self.weights.append((classifier.weight.detach()[index], CLASSIFIER_MULTIPLIER))
        # The outputs keep their values, and their gradients are scaled.
        classifier.register_forward_hook(lambda _, __, x: x + gains * (x - x.detach()))

    @contextmanager
    def scale_updates(self, step: int) -> Iterator[None]:
        """Scale the optimizer steps within the block. A parameter group cannot hold a slice."""
        previous_values = [weight.clone() for weight, _ in self.weights]
        yield
        decay = max(0, 1 - step / BOOST_STEPS)
        for (weight, multiplier), previous in zip(self.weights, previous_values, strict=True):
            weight.add_(weight - previous, alpha=(multiplier - 1) * decay)
