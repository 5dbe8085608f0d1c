"""The training loop against torch's Adam."""

from itertools import repeat

import numpy as np
import pytest
import torch

from geoworld.training import minimize_loss


@pytest.mark.parametrize("is_cosine", [True, False])
def test_minimize_loss_equals_adam_loop(is_cosine):
    x = torch.from_numpy(np.random.default_rng(0).normal(size=(30, 4)))
    actual, expected = (torch.ones(4, dtype=torch.float64, requires_grad=True) for _ in range(2))

    def compute_loss(weights):
        return (x @ weights - x[:, 0]).square().mean()

    def create_constant_schedule(optimizer, _):
        return torch.optim.lr_scheduler.ConstantLR(optimizer, factor=1.0)

    options = {} if is_cosine else {"create_schedule": create_constant_schedule}
    losses = map(compute_loss, repeat(actual))
    minimize_loss("a linear model", [actual], losses, 25, lr=0.1, **options)

    optimizer = torch.optim.Adam([expected])
    for step in range(25):
        factor = (1 + np.cos(np.pi * step / 25)) / 2 if is_cosine else 1
        optimizer.param_groups[0]["lr"] = 0.1 * factor
        optimizer.zero_grad()
        compute_loss(expected).backward()
        optimizer.step()
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-10)
