from unittest.mock import Mock, patch

import pytest
import torch
import torch.nn.functional as F
from helpers.comparison import assert_close_to
from hypothesis import given, settings
from hypothesis import strategies as st

from forno.nets import convolution, winograd


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(1, 13), st.integers(1, 13)),
    channel_count=st.integers(1, 4),
    stride=st.sampled_from([1, 2]),
    transposed=st.booleans(),
)
def test_winograd_equals_the_direct_convolution(shape, channel_count, stride, transposed):
    small = torch.randn(shape, dtype=torch.float64)
    weight = torch.randn(shape[1], channel_count, 3, 3, dtype=torch.float64, requires_grad=True)
    large = torch.randn_like(F.conv_transpose2d(small, weight, None, stride, 2 - stride))
    x, cotangent = (small, large) if transposed else (large, small)
    bias = torch.randn(cotangent.shape[1], dtype=torch.float64)
    expected = (F.conv_transpose2d if transposed else F.conv2d)(x, weight, bias, stride, 2 - stride)
    with patch.object(winograd, "CHUNK_TILE_COUNT", 8), torch.no_grad():
        y, gradient = winograd.convolve(
            x, weight, stride, transposed, bias=bias, cotangent=cotangent
        )
    torch.testing.assert_close(y, expected, rtol=0, atol=1e-10)
    expected_gradient = torch.autograd.grad(expected, weight, cotangent)[0]
    torch.testing.assert_close(gradient, expected_gradient, rtol=0, atol=1e-10)


@pytest.fixture
def winograd_spy(monkeypatch):
    monkeypatch.setattr(convolution, "IS_WINOGRAD_SUPPORTED", True)
    monkeypatch.setattr(winograd, "convolve", Mock(wraps=winograd.convolve))
    return winograd.convolve


@pytest.mark.parametrize("channel_count", [32, 128])  # the weight gradient alone; every pass
@pytest.mark.parametrize(("stride", "transposed"), [(1, False), (2, False), (2, True)])
def test_float32_derivatives_match_float64(winograd_spy, channel_count, stride, transposed):
    size = 33 if stride == 2 and not transposed else 16
    shapes = (8, channel_count, size, size), (channel_count, channel_count, 3, 3), (channel_count,)
    inputs, results = [torch.randn(shape) for shape in shapes], []
    for dtype in (torch.float32, torch.float64):
        x, weight, bias = leaves = [tensor.to(dtype).requires_grad_() for tensor in inputs]
        y = convolution.convolve(x, weight, bias, stride, 2 - stride, transposed).mul_(0.1)
        results.append([y, *torch.autograd.grad(y.square().sum(), leaves, retain_graph=True)])
        if channel_count == 32:
            gradients = torch.autograd.grad(y.square().sum(), leaves, create_graph=True)
            results[-1] += torch.autograd.grad(sum(g.square().sum() for g in gradients), leaves)
    assert winograd_spy.called
    for actual, expected in zip(*results, strict=True):
        assert_close_to(actual, expected, 1e-5)


def test_other_precisions_and_geometries_use_the_direct_convolution(winograd_spy):
    x, weight = torch.randn(16, 64, 8, 8), torch.randn(64, 64, 3, 3, requires_grad=True)
    convolution.convolve(x.double(), weight.double(), padding=1)
    with torch.autocast("cpu"):
        assert convolution.convolve(x, weight, padding=1).dtype == torch.bfloat16
    assert convolution.convolve(x, weight).shape[2:] == (6, 6)
    convolution.convolve(x.repeat(1, 1, 2, 2), weight, stride=2).sum().backward()
    assert not winograd_spy.called
    convolution.convolve(x, weight, padding=1)
    assert winograd_spy.called
