"""Comparisons of networks with their reference implementations."""

import torch


def pair_with_reference(network, dtype):
    """Perturb the weights, so that no bias is zero, and copy them for the float64 reference."""
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.3 * torch.randn_like(weight)
    exact = {k: v.detach().double().requires_grad_() for k, v in network.named_parameters()}
    parameter_dtype = torch.promote_types(dtype, torch.float32)
    return network.to(parameter_dtype), exact, parameter_dtype


def assert_close_to(actual, expected, tolerance):
    assert (actual.double() - expected).norm() <= tolerance * expected.norm()
    assert expected.norm() > 0


def assert_same_gradients(loss, network, exact_loss, exact, tolerance):
    actual = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
    expected = torch.autograd.grad(exact_loss, list(exact.values()), materialize_grads=True)
    assert_close_to(
        *(torch.cat([g.flatten() for g in grads]) for grads in (actual, expected)), tolerance
    )
    if tolerance < 1e-6:  # the norm alone would miss an error in a small gradient
        torch.testing.assert_close(actual, expected)
