"""Timing and reporting, shared by the benchmarks."""

import argparse
import os
import tempfile
import time
from contextlib import contextmanager
from unittest.mock import patch

import torch

MODEL = "HuggingFaceTB/SmolLM2-360M"


def create_parser(description):
    """Return an argument parser with the options --model and --dtype."""
    argument_parser = argparse.ArgumentParser(description=description)
    argument_parser.add_argument("--model", default=MODEL)
    argument_parser.add_argument("--dtype")
    return argument_parser


def time_call(function, *arguments, **options):
    """Call `function`, and return the elapsed seconds and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


@contextmanager
def use_empty_cache():
    """Set GEOWORLD_CACHE to a temporary directory, and yield its path."""
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.dict(os.environ, GEOWORLD_CACHE=directory),
    ):
        yield directory


def print_table(title, header, rows):
    """Print a Markdown table."""
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU"
    print(f"\n{title} ({device}, {torch.get_num_threads()} threads, torch {torch.__version__})\n")
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def format_speedup_row(label, seconds, baseline_seconds, *extra_cells):
    """Return a table row with both times and the speedup over the baseline."""
    speedup = baseline_seconds / seconds
    return [label, f"{seconds:.3g}", f"{baseline_seconds:.3g}", f"{speedup:.2f}", *extra_cells]
