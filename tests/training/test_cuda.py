"""What only a CUDA GPU runs."""

import pytest
import torch
from helpers.datasets import write_discs
from helpers.recipes import build_recipe, make_small_preset

from forno.training.optimizers import get_parameters

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def pop_gradients(recipe):
    actual = [w.grad.flatten() for w in get_parameters(*recipe.optimizers) if w.grad is not None]
    recipe.zero_grad()
    return torch.cat(actual)


def test_a_cuda_graph_step_uses_the_current_batch_rng_and_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    data = [write_discs(tmp_path / str(s), 16, s, views=True, seed=s) for s in (32, 64)]
    recipe = build_recipe(make_small_preset("fast", batch=12), data, device="cuda", compile=True)
    for step in range(3):
        recipe.train_step(recipe.sample_micro_batches(step), step, 0)
        next(recipe.compute_gradients(*recipe.sample_micro_batches(1, step)[0], step))
        replayed = pop_gradients(recipe)
        recipe._backpropagate(*recipe.sample_micro_batches(1, step)[0])
        eager = pop_gradients(recipe)
        assert (replayed - eager).norm() < 1e-3 * eager.norm()


@pytest.mark.parametrize("name", ["mpg2020", "fast"])
def test_a_gpu_generates_the_same_images_as_the_cpu(discs, monkeypatch, name):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    generator = build_recipe(make_small_preset(name), discs).generator
    for weight in generator.parameters():
        weight.data += 0.1  # biases and noise strengths start at zero
    w, labels, noise = (
        torch.randn(2, 8),
        torch.rand(2, 2),
        generator.sample_noise(2, torch.Generator()),
    )
    expected = generator(w, labels, noise)
    actual = generator.cuda()(w.cuda(), labels.cuda(), [maps.cuda() for maps in noise])
    torch.testing.assert_close(actual.cpu(), expected, atol=1e-3, rtol=1e-3)
