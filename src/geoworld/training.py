"""The one training loop."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import torch
from torch.optim.lr_scheduler import CosineAnnealingLR

from geoworld.progress import show_progress


def minimize_loss(
    description: str,
    parameters: Iterable[torch.Tensor],
    losses: Iterator[torch.Tensor],
    step_count: int,
    create_schedule: Callable[[Any, int], Any] = CosineAnnealingLR,
    **adam_options: Any,
) -> None:
    """Take an Adam step on each of `step_count` `losses`, which are computed as they are taken."""
    optimizer = torch.optim.AdamW(parameters, **{"weight_decay": 0.0, **adam_options})
    schedule = create_schedule(optimizer, step_count)
    with show_progress(f"Training {description}", step_count, "step") as bar:
        for loss in islice(losses, step_count):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            bar.update()
