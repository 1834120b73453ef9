"""The papers' ingredient classifier, for any attributes."""

from torch import Tensor, nn

from forno.errors import FornoError
from forno.nets.backbones import Backbone, WeightSource

PAPER_BACKBONE, PAPER_INPUT_SIZE = "resnet50.a1_in1k", 224


class Classifier(nn.Module):
    """Maps images to a logit for each binary attribute and an estimate for each other one."""

    def __init__(
        self, backbone: str, input_size: int, output_count: int, weights: WeightSource = True
    ) -> None:
        super().__init__()
        if not (isinstance(input_size, int) and 32 <= input_size <= 512):
            raise FornoError(f"input_size must be 32 to 512 pixels, not {input_size}.")
        self.backbone = Backbone(backbone, input_size, (-1,), weights)
        self.head = nn.Linear(self.backbone.channels[0], output_count)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images)[0].mean((2, 3)).float()).float()


def choose_input_size(size: int) -> int:
    """Return the input size for images of `size`: small ones benefit from upscaling."""
    return min(PAPER_INPUT_SIZE, 2 * size)
