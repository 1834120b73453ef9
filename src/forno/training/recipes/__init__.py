"""GAN objectives. To add one, subclass `Preset` and `Recipe`, and add a row to `RECIPES`."""

from forno.progress import Progress, ignore_progress
from forno.runtime.rng import fork_seeded_rng
from forno.training.config import RunConfig
from forno.training.recipes.attngan import AttnGanRecipe
from forno.training.recipes.base import Recipe
from forno.training.recipes.projected import ProjectedRecipe
from forno.training.recipes.stackgan import StackGanRecipe
from forno.training.recipes.stylegan2 import StyleGan2Recipe
from forno.training.sampler import TrainingSampler

RECIPES: dict[str, type[Recipe]] = {
    "fast": ProjectedRecipe,
    "paper": StyleGan2Recipe,
    "stackgan": StackGanRecipe,
    "attngan": AttnGanRecipe,
}
"""The class for each value of `Preset.recipe`."""


def build_recipe(config: RunConfig, progress: Progress = ignore_progress) -> Recipe:
    """Load the images of `config`, and build its networks and optimizers."""
    sampler = TrainingSampler(
        config.datasets, config.view_reader, progress, mirror=config.preset.mirror,
        mixed_resolution=config.preset.mixed_resolution, config=config.data,
    )  # fmt: skip
    sampler.config = config.distributed.broadcast_result(lambda: sampler.config)
    with fork_seeded_rng(config.seed):
        return RECIPES[config.preset.recipe](config, sampler)
