"""The environment variables that ``torchrun`` and ``accelerate launch`` set for each process."""

import os
from typing import NamedTuple


class Launch(NamedTuple):
    """This process's ranks among the processes that a launcher started."""

    rank: int  #: among all processes
    local_rank: int  #: among the processes of this machine
    local_process_count: int


def get_launch() -> Launch | None:
    """Return this process's ranks, or ``None`` if no launcher started it."""
    if "LOCAL_RANK" not in os.environ:
        return None
    defaults = {"RANK": 0, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
    return Launch(*(int(os.environ.get(name, value)) for name, value in defaults.items()))
