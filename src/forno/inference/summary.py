"""A model's attributes and training history as text."""

from forno.models.gan import Model
from forno.storage.weights import compute_fingerprint

_TRAINING_FIELDS = {
    "imported": "imported from an {} checkpoint",
    "preset": "preset {}",
    "photos": "{} training images",
    "replayed": "{} replayed images",
    "steps": "{} steps",
    "images": "{} images seen",
    "minutes": "{} minutes",
    "seed": "seed {}",
}


def format_model_summary(model: Model) -> str:
    lines = [f"Resolution: {model.size} px", f"Fingerprint: {compute_fingerprint(model.generator)}"]
    lines.append("Attributes:")
    for a in model.attributes:
        values = "yes/no" if a.is_binary else f"{a.low:g} to {a.high:g}"
        lines.append(f"  {a.name}: {f'class of {a.category}' if a.category else values}")
    stages, stage = [], dict(model.training)
    while stage and isinstance(stage, dict):
        fields = [text.format(stage[key]) for key, text in _TRAINING_FIELDS.items() if key in stage]
        stages.append(", ".join(fields))
        stage = stage.get("parent", {})
    lines += ["Training, oldest stage first:"] * bool(stages)
    return "\n".join(lines + [f"  {i}. {text}" for i, text in enumerate(reversed(stages), 1)])
