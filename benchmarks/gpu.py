"""Speed and agreement on a GPU, with no network and no checkpoint.

The model is Llama-3.1-8B's architecture with RANDOM weights, and a small tokenizer from a local
directory. The prompts are real. So this measures speed and agreement, and nothing about geography.
It needs neither the book's tools nor cartopy, and about 25 GB in the temporary directory.
"""

import argparse
import importlib.util
import sys
import tempfile
from pathlib import Path

import numpy as np
import peers
import torch
import transformers
from common import print_table, time_call, use_empty_cache
from tokenizers import ByteLevelBPETokenizer

sys.path.insert(0, str(Path(__file__).parents[1] / "src"))  # so that it runs with no install
import geoworld as gw
from geoworld.earth import gazetteer
from geoworld.models.prompts import distinct_prompts, fill_template
from geoworld.probing.splits import assign_name_folds

TEMPLATES = ["{name}", "The city of {name}", "In {country}, the city of {name}"]
LLAMA_31_8B = {
    "vocab_size": 128_256,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131_072,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {
        "rope_type": "llama3",
        "rope_theta": 500_000.0,
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}
TINY = {"vocab_size": 50_304, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}


def fill_texts(places, template):
    return [text.text for text in fill_template(places, template)]


def train_tokenizer(cities):
    """At this size a name takes about three tokens, as it does in real tokenizers."""
    wording = gw.find_wording("en")
    land = [text + a for text in wording.format_prompts(gw.land_grid(10)) for a in wording.answers]
    core = ByteLevelBPETokenizer()
    texts = [*fill_texts(cities, TEMPLATES[2]), *land]
    core.train_from_iterator(texts, 2000, special_tokens=["<s>"], show_progress=False)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core._tokenizer, bos_token="<s>")


def save_random_model(directory, tokenizer, device, **changes):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**LLAMA_31_8B | changes)
    with torch.device(device):
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    network.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def measure_speed(model, cities, step):
    network = model.load_network()
    peers.time_naive(network, peers.tokenize_texts(model.tokenizer, ["Warm up"] * 64))
    seconds, errors, tokens = np.zeros(4), [], 0
    for template in TEMPLATES:
        elapsed, residuals = time_call(gw.read_residuals, model, cities, template)
        ids = peers.tokenize_texts(model.tokenizer, fill_texts(cities, template))
        tuned, expected = time_call(peers.read_tuned, network, ids)
        errors.extend(peers.measure_errors(residuals, expected))
        places = distinct_prompts(cities, template, position="name", model=model)
        stored = gw.read_residuals(model, places, template)  # the same entry of the store
        probing = time_call(gw.probe_layers, stored, places, assign_name_folds(places))[0]
        seconds += elapsed, tuned, peers.time_naive(network, ids), probing
        tokens += sum(map(len, ids))
    elapsed, tuned, naive, probing = seconds
    land = time_call(gw.ask_land, model, gw.land_grid(step))[0]
    return [
        [f"extraction, 3 × {len(cities):,} prompts, {tokens:,} tokens", f"{elapsed:.1f} s", "5 s"],
        ["naive transformers over that", f"{naive / elapsed:.1f}×", "4×"],
        ["tuned transformers over that", f"{tuned / elapsed:.1f}×", ""],
        ["median relative error to tuned transformers", f"{np.median(errors):.1%}", ""],
        [f"{3 * (model.layer_count + 1)} five-fold probes", f"{probing:.1f} s", "90 s"],
        [f"a {step}° land map", f"{land:.1f} s", "45 s"],
    ]


def measure_agreement(directory, cities, device):
    """Run on each device in float32, each with a cache of its own."""
    outputs, places = [], distinct_prompts(cities.head(800), TEMPLATES[1])
    for device_name in (device, "cpu"):
        model = gw.load_model(directory, dtype="float32", device=device_name)
        with use_empty_cache():
            vectors = gw.read_residuals(model, places, TEMPLATES[1])[:]
            features = outputs[0][0] if outputs else vectors
            located = gw.probe_layers(features, places, device=device_name).selected[["lat", "lon"]]
            outputs.append((vectors, gw.ask_land(model, gw.land_grid(30)), located.to_numpy()))
    names = {"residuals": 1e-3, "land margins": 1e-3, "probes' predictions": 1e-6}
    rows = []
    for (name, bound), actual, expected in zip(names.items(), *outputs, strict=True):
        error = np.abs(actual - expected).max() / np.abs(expected).max()
        rows.append([f"{name}, {device} against cpu, 2 layers", f"{error:.0e}", f"{bound:.0e}"])
        if not error < bound:
            rows[-1][1] += " DISAGREE"
    return rows


def measure_8bit_memory(directory, cities, device):
    label = "peak GPU memory in 8-bit"
    if not importlib.util.find_spec("bitsandbytes"):
        return [[label, "not measured: no bitsandbytes", "16 GB"]]
    if device == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    model = gw.load_model(directory, quantization="8bit", device=device)
    gw.read_residuals(model, cities, TEMPLATES[2])
    if device != "cuda":
        return [[label, "ran, but there is no GPU", "16 GB"]]
    return [[label, f"{torch.cuda.max_memory_reserved() / 1e9:.1f} GB", "16 GB"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a trial, which a CPU can run")
    parser.add_argument("--tokenizer", help="a directory; by default one is trained on the prompts")
    options, device = parser.parse_args(), "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu" and not options.tiny:
        sys.exit("There is no GPU here. Add --tiny for a trial on the CPU.")
    cities = gazetteer.load_cities().iloc[: 800 if options.tiny else None]
    tokenizer = (
        transformers.AutoTokenizer.from_pretrained(options.tokenizer, local_files_only=True)
        if options.tokenizer
        else train_tokenizer(cities)
    )
    sizes = TINY if options.tiny else {}
    with tempfile.TemporaryDirectory() as temporary_path, use_empty_cache():
        full_directory = save_random_model(
            Path(temporary_path) / "full", tokenizer, device, **sizes
        )
        model = gw.load_model(full_directory, dtype="bfloat16", device=device)
        rows = measure_speed(model, cities, 10 if options.tiny else 1)
        model.unload()
        rows += measure_8bit_memory(full_directory, cities, device)
        short = sizes | {"num_hidden_layers": 2, "vocab_size": len(tokenizer)}
        rows += measure_agreement(
            save_random_model(Path(temporary_path) / "short", tokenizer, device, **short),
            cities,
            device,
        )
    description = "A tiny Llama" if options.tiny else "Llama-3.1-8B's architecture"
    title = f"{description} with random weights: speed and agreement, not geography"
    print_table(title, ["measure", "here", "aim on an H100"], rows)
    sys.exit(any("DISAGREE" in row[1] for row in rows))


if __name__ == "__main__":
    main()
