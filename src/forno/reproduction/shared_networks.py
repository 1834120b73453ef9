"""The papers' pretrained networks: trained once, then used to train and score every run."""

import time
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from forno.attributes import Attribute
from forno.nets.classifier import Classifier
from forno.nets.retrieval import RetrievalNetwork
from forno.progress import Progress
from forno.reproduction.study import Study
from forno.runtime.device import select_runtime
from forno.runtime.rng import fork_seeded_rng
from forno.storage.weights import load_weights, save_weights
from forno.training.budget import Budget
from forno.training.classifier import fit_classifier
from forno.training.presets import Preset, StyleGan2Preset
from forno.training.recipes.base import PRETRAINING_FRACTION
from forno.training.recipes.stylegan2 import CLASSIFIER_IMAGE_COUNT, build_classifier
from forno.training.retrieval import build_retrieval, fit_retrieval
from forno.training.sampler import TrainingSampler

KIND = "referee"  # the stored name


@dataclass(frozen=True)
class SharedNetworks:
    attributes: tuple[Attribute, ...]  # the classifier's outputs
    classifier: Classifier
    retrieval: RetrievalNetwork | None
    seconds: dict[str, float]  # the training time of each

    def get_pretrained_weights(self, preset: Preset) -> tuple[dict[str, Tensor] | None, float]:
        """Return the weights that `preset` would have to pretrain, and their cost in seconds."""
        if isinstance(preset, StyleGan2Preset) and preset.attribute_weight:
            return self.classifier.state_dict(), self.seconds["classifier"]
        if preset.recipe == "stackgan" and self.retrieval:
            return self.retrieval.state_dict(), self.seconds["retrieval"]
        return None, 0


def build_shared_networks(
    study: Study, sampler: TrainingSampler, with_medr: bool
) -> SharedNetworks:
    """Return untrained networks, so that a failed download is reported before any training."""
    weights, backbone, conditions = study.backbones, study.config.backbone, sampler.conditions
    attributes, retrieval = conditions.attributes[conditions.content_slice], None
    with fork_seeded_rng(0):
        classifier = build_classifier(sampler, backbone, weights)
        if with_medr:
            retrieval = build_retrieval(attributes, sampler.size, weights, backbone=backbone)
    return SharedNetworks(attributes, classifier, retrieval, {})


def prepare_shared_networks(
    study: Study, networks: SharedNetworks, sampler: TrainingSampler, progress: Progress
) -> None:
    """Train or load each network. While another process trains one, this one takes the other."""
    runtime, config = select_runtime(study.device, study.precision), study.config

    def train_network(network: nn.Module, path: Path) -> None:
        budget = Budget.from_options(config.minutes, config.kimg, 0)
        budget = budget.take_fraction(PRETRAINING_FRACTION)
        if isinstance(network, RetrievalNetwork):
            image_count = fit_retrieval(network, sampler, runtime, budget, 0, progress)
        else:
            budget = budget.limit_images(CLASSIFIER_IMAGE_COUNT)
            image_count = fit_classifier(networks.classifier, sampler, runtime, budget, 0, progress)
        header = {"seconds": time.monotonic() - budget.start_time, "images": image_count}
        save_weights(path, KIND, header, network.state_dict())

    by_name = {"classifier": networks.classifier, "retrieval": networks.retrieval}
    for blocking in (False, True):
        for name, network in by_name.items():
            if network is None or name in networks.seconds:
                continue
            path = study.directory / "referees" / f"{name}.safetensors"
            with study.acquire_lock(name, blocking=blocking) as is_acquired:
                if is_acquired:
                    if not path.exists():
                        train_network(network, path)
                    header, tensors = load_weights(path, KIND)
                    network.to(runtime.device).eval().load_state_dict(tensors)
                    networks.seconds[name] = header["seconds"]
