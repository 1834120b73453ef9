"""Score one run with the shared networks and with the independent judge."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from forno.evaluation.bench import Evaluator, open_bench
from forno.evaluation.conditional import score_views
from forno.evaluation.control import control
from forno.evaluation.feature_cache import BATCH_SIZE
from forno.evaluation.features import Extractor
from forno.evaluation.judges import Judge
from forno.evaluation.realism import score_realism
from forno.imaging.conversion import uint8_to_tensor
from forno.metrics.ranks import chance_rank, median_rank
from forno.models.gan import Model, StoredClassifier
from forno.nets.retrieval import RetrievalNetwork
from forno.progress import Progress
from forno.reproduction.shared_networks import SharedNetworks
from forno.reproduction.study import Study

MEDR_POOL_SIZE, MEDR_REPEATS = 960, 10  # as in the authors' code


@dataclass(frozen=True)
class Protocol:
    """The scoring settings. Changing them scores the runs again, without training."""

    extractor: Extractor
    count: int
    view_count: int

    def to_record(self) -> dict[str, Any]:
        names = {"features": self.extractor.name, "distance": self.extractor.frechet_name}
        return {**names, "count": self.count, "view_count": self.view_count}


def score_run(
    study: Study, model: Model, networks: SharedNetworks, protocol: Protocol, with_medr: bool,
    progress: Progress,
) -> dict[str, Any]:  # fmt: skip
    """Return scores with the keys of `evaluate`'s, and "medr"."""
    model = copy.copy(model)
    model.classifier = _slice_classifier(model, networks, study.config.backbone)
    view_model = study.view_model if model.training["view_regressor"] else None
    evaluator = open_bench(
        study.dataset, model, features=protocol.extractor, view_model=view_model,
        corrections=study.corrections, progress=progress,
    )  # fmt: skip
    values, retrieval = (
        evaluator.requests(protocol.count),
        networks.retrieval if with_medr else None,
    )
    encoders = [_make_image_encoder(retrieval, model)] if retrieval else []
    sample, medr = evaluator.sample(values, evaluator.judges + encoders, "Scoring"), None
    if retrieval:
        medr = _score_medr(
            evaluator, retrieval, encoders[0], values, sample.predictions.pop(encoders[0])
        )
    has_views = protocol.view_count and model.conditions.has_view
    return {
        "realism": score_realism(evaluator.reference.features, sample.features, protocol.extractor),
        "control": control(evaluator, sample),
        "medr": medr,
        "views": score_views(evaluator, protocol.view_count) if has_views else None,
    }


def _slice_classifier(model: Model, networks: SharedNetworks, backbone: str) -> StoredClassifier:
    """Return the shared classifier, with only the outputs for the attributes of `model`."""
    names = [attribute.name for attribute in networks.attributes]
    indices = [names.index(a.name) for a in model.attributes[model.conditions.content_slice]]
    tensors = networks.classifier.state_dict()
    tensors |= {name: tensors[name][indices] for name in ("head.weight", "head.bias")}
    return StoredClassifier("paper", backbone, networks.classifier.backbone.input_size, tensors)


def _make_image_encoder(retrieval: RetrievalNetwork, model: Model) -> Judge:
    """Return a judge whose predictions are the retrieval network's image embeddings."""

    @torch.no_grad()
    def encode(images_uint8: np.ndarray, _: np.ndarray) -> np.ndarray:
        images = uint8_to_tensor(model.runtime.to_device(torch.tensor(images_uint8)))
        with model.runtime.autocast():
            return retrieval.encode_images(images).cpu().numpy()

    return Judge("retrieval", False, [], encode)


def _score_medr(
    evaluator: Evaluator, retrieval: RetrievalNetwork, encoder: Judge, values: np.ndarray,
    embeddings: np.ndarray,
) -> dict[str, Any]:  # fmt: skip
    """Return MedR among generated images, and among as many held-out real images."""
    model, reference = evaluator.model, evaluator.reference
    binary = [index for index, attribute in enumerate(model.attributes) if attribute.is_binary]
    unseen, real = np.flatnonzero(~reference.in_training_split), None
    pool_size = min(MEDR_POOL_SIZE, len(values), len(unseen) or MEDR_POOL_SIZE)

    @torch.no_grad()
    def compute_medr(labels: np.ndarray, items: np.ndarray) -> float:
        batches = model.runtime.to_device(torch.tensor(labels[:, binary])).split(BATCH_SIZE)
        queries = torch.cat([retrieval.encode_labels(batch) for batch in batches]).cpu().numpy()
        rng = np.random.default_rng(evaluator.seed)
        pools = [rng.permutation(len(items))[:pool_size] for _ in range(MEDR_REPEATS)]
        return float(np.mean([median_rank(queries[pool], items[pool]) for pool in pools]))

    if len(unseen):
        items = reference.predict(encoder.predict, unseen, evaluator.progress)
        real = compute_medr(reference.labels[unseen], items)
    ranks = {"generated": compute_medr(values, embeddings), "photos": real}
    return {"pool": pool_size, "chance": chance_rank(pool_size), **ranks}
