"""Other ways to get the same answers. As a script, it times nnsight or TransformerLens.

Those two run in an environment of their own, so this file imports nothing of geoworld.
"""

import json
import sys
import time
from itertools import groupby

import numpy as np
import torch


def tokenize_texts(tokenizer, texts):
    rows = tokenizer(texts, add_special_tokens=False).input_ids
    return [[tokenizer.bos_token_id, *row] for row in rows]


def split_rows(rows, size):
    return [list(rows[start : start + size]) for start in range(0, len(rows), size)]


def sort_by_length(ids):
    return sorted(range(len(ids)), key=lambda row: len(ids[row]))


def make_equal_length_batches(ids):
    groups = groupby(sort_by_length(ids), key=lambda row: len(ids[row]))
    return [batch for _, rows in groups for batch in split_rows(list(rows), 64)]


def count_padded_tokens(ids, batches):
    return sum(len(rows) * max(len(ids[row]) for row in rows) for rows in batches)


@torch.inference_mode()
def read_hidden_states(forward, ids, batches):
    """Every hidden state at each prompt's last token, by ``output_hidden_states``."""
    states_by_row = {}
    for rows in batches:
        lengths = torch.tensor([len(ids[row]) for row in rows], device=forward.device)
        batch = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids[row]) for row in rows], True)
        mask = torch.arange(batch.shape[1], device=forward.device) < lengths[:, None]
        options = {"attention_mask": mask.long(), "output_hidden_states": True, "use_cache": False}
        states = forward(batch.to(forward.device), **options).hidden_states
        last = torch.stack([state[range(len(rows)), lengths - 1] for state in states], 1)
        states_by_row.update(zip(rows, last.cpu(), strict=True))
    return states_by_row


def read_tuned(network, ids):
    """Length-sorted batches of 64, with no head."""
    return read_hidden_states(network.base_model, ids, split_rows(sort_by_length(ids), 64))


def time_naive(network, ids, every=1):
    """Time padded batches of 32 with the head: one in ``every``, scaled up by their tokens."""
    batches, start = split_rows(range(len(ids)), 32), time.perf_counter()
    read_hidden_states(network, ids, batches[::every])
    scale = count_padded_tokens(ids, batches) / count_padded_tokens(ids, batches[::every])
    return scale * (time.perf_counter() - start)


def measure_errors(residuals, states_by_row):
    """Relative errors at the last hidden state but one, since transformers normalises the last."""
    expected = (
        torch.stack([states_by_row[row][-2] for row in sorted(states_by_row)]).float().numpy()
    )
    actual = residuals[sorted(states_by_row), -2]
    return np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)


def load_nnsight(name, dtype):
    from nnsight import TransformersModel

    model = TransformersModel(
        name, task="text-generation", dtype=dtype, device="cpu", dispatch=True
    )

    def read(batch):
        with model.trace({"input_ids": batch}, use_cache=False) as tracer:
            outputs = [].save()
            for layer in model.model.layers:
                outputs.append(layer.output[:, -1].clone())
            tracer.stop()
        return torch.stack(outputs, 1)

    return read


def load_transformer_lens(name, dtype):
    from transformer_lens.model_bridge import TransformerBridge

    model = TransformerBridge.boot_transformers(name, dtype=dtype, device="cpu")
    names = [f"blocks.{layer}.hook_out" for layer in range(model.cfg.n_layers)]

    def read(batch):
        _, cache = model.run_with_cache(batch, names_filter=names, stop_at_layer=len(names))
        return torch.stack([cache[name][:, -1] for name in names], 1)

    return read


LOADERS = {"nnsight": load_nnsight, "TransformerLens": load_transformer_lens}


@torch.no_grad()
def main(job):
    """Time one in ``every`` of the equal-length batches, and print the result as JSON."""
    read, ids = LOADERS[job["peer"]](job["model"], getattr(torch, job["dtype"])), job["ids"]
    batches = [batch for part in job["parts"] for batch in part]
    tensors = [torch.tensor([ids[row] for row in rows]) for rows in batches[:: job["every"]]]
    read(tensors[0])
    start = time.perf_counter()
    last = [read(tensor)[0, -2].float().tolist() for tensor in tensors]
    scale = count_padded_tokens(ids, batches) / sum(tensor.numel() for tensor in tensors)
    rows = [rows[0] for rows in batches[:: job["every"]]]
    seconds = scale * (time.perf_counter() - start)
    print(json.dumps({"seconds": seconds, "rows": rows, "vectors": last}))


if __name__ == "__main__":
    main(json.load(sys.stdin))
