"""Tiny random models, and plain transformers as the reference implementation."""

import copy

import numpy as np
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, processors

import geoworld as gw
from geoworld.models import architectures

COMMON = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.2,
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 10000.0,
    "short_factor": [1.0] * 4,
    "long_factor": [8.0] * 4,
    "original_max_position_embeddings": 12,
}
# name: (model type, configuration, whether packing is equivalent)
FAMILIES = {
    "llama": ("llama", COMMON, True),
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.2}, True),
    "gemma2": (
        "gemma2",
        {**COMMON, "head_dim": 8, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
        True,
    ),
    "sliding_window": ("mistral", {**COMMON, "sliding_window": 6}, False),
    "longrope": (
        "phi3",
        {**COMMON, "rope_parameters": LONGROPE, "original_max_position_embeddings": 12},
        False,
    ),
    "bias_by_index": ("mpt", {"d_model": 32, "n_layers": 2, "n_heads": 4}, False),
    "rejects_the_mask": ("bloom", {"hidden_size": 32, "n_layer": 2, "n_head": 4}, False),
    "linear_attention": (
        "qwen3_5_text",
        {
            **COMMON,
            "head_dim": 8,
            "layer_types": ["linear_attention", "full_attention"],
            "linear_key_head_dim": 8,
            "linear_value_head_dim": 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
        },
        False,
    ),
}
LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 16,
}
HEADS = {**COMMON, "head_dim": 8}
WHOLE_HEADS = {key: value for key, value in COMMON.items() if key != "num_key_value_heads"}
VISION = {"hidden_size": 16, "intermediate_size": 16}
# name: (model type, configuration). One with a text_config is saved whole, with its vision tower.
COMMON_FAMILIES = {
    "llama3": ("llama", {**COMMON, "rope_parameters": LLAMA3}),
    "gemma2": FAMILIES["gemma2"][:2],
    "qwen3_5": (
        "qwen3_5",
        {
            "text_config": FAMILIES["linear_attention"][1],
            "vision_config": {**VISION, "depth": 1, "num_heads": 2, "out_hidden_size": 32},
        },
    ),
    "gemma3": (
        "gemma3",
        {
            "text_config": {**HEADS, "sliding_window": 6},
            "vision_config": {**VISION, "num_hidden_layers": 1, "num_attention_heads": 2},
        },
    ),
    **{
        kind: (kind, HEADS)
        for kind in ("mistral", "qwen2", "qwen3", "gemma", "phi3", "olmo2", "smollm3", "starcoder2")
    },
    **{kind: (kind, COMMON) for kind in ("phi", "cohere", "stablelm")},
    "granite": ("granite", {**COMMON, "residual_multiplier": 0.3, "logits_scaling": 4.0}),
    "mixtral": ("mixtral", {**COMMON, "num_local_experts": 3}),
    "qwen3_moe": (
        "qwen3_moe",
        {**HEADS, "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    ),
    "gpt_neox": ("gpt_neox", WHOLE_HEADS),
    "falcon": ("falcon", WHOLE_HEADS),
    "opt": ("opt", {**WHOLE_HEADS, "ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2}),
    "gptj": ("gptj", {**FAMILIES["gpt2"][1], "rotary_dim": 4}),
    "gpt_neo": (
        "gpt_neo",
        {**WHOLE_HEADS, "attention_types": [[["global", "local"], 1]], "window_size": 6},
    ),
}


def make_tokenizer(adds_start=False, size=400):
    """A byte-level tokenizer so small that every accented letter is several tokens."""
    core = ByteLevelBPETokenizer()
    names = gw.load_places("cities")["name"].head(300)
    texts = [f"In Asia, the city of {name}" for name in names if name.isascii()]
    if size > 400:  # enough for most countries to have a token of their own
        texts += (" " + gw.load_places("cities")["country"]).tolist()
    core.train_from_iterator(texts, size, special_tokens=["<s>", "</s>"], show_progress=False)
    if adds_start:
        core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core._tokenizer, bos_token="<s>", eos_token="</s>"
    )


def save_model(
    directory, family="llama", seed=0, adds_start=False, edit=None, tokenizer=None, **overrides
):
    kind, options, *_ = (FAMILIES | COMMON_FAMILIES)[family] if isinstance(family, str) else family
    tokenizer = tokenizer or make_tokenizer(adds_start)
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    if "text_config" in options:
        auto = transformers.AutoModelForImageTextToText
        options = options | {"text_config": options["text_config"] | ids | overrides}
    else:
        auto, options = transformers.AutoModelForCausalLM, options | ids | overrides
    torch.manual_seed(seed)
    network = auto.from_config(transformers.AutoConfig.for_model(kind, **copy.deepcopy(options)))
    if edit:
        with torch.no_grad():
            edit(network)
    network.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def load_reference(name):
    network = transformers.AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="eager"
    )
    return network.eval(), transformers.AutoTokenizer.from_pretrained(name)


def compute_hidden_states(reference, text):
    """(tokens, hidden states, hidden_size) for one prompt run alone, without the final norm."""
    network, tokenizer = reference
    for norm in ("norm", "ln_f", "norm_f", "final_layer_norm", "final_layernorm"):
        if hasattr(network.get_decoder(), norm):
            setattr(network.get_decoder(), norm, torch.nn.Identity())
    ids = [tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)]
    with torch.no_grad():
        states = network(torch.tensor([ids]), output_hidden_states=True).hidden_states
    return torch.stack(states, dim=2)[0].numpy()


def relative_error(actual, expected):
    return (np.linalg.norm(actual - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max()


def perturb_norms(network):
    """Fresh norms have gain 1 and bias 0, which would hide mistakes about either."""
    for weight in network.parameters():
        if weight.ndim == 1:
            weight.add_(0.3 * torch.randn_like(weight))


def compute_steered_score(network, prompt, intervention, answer):
    def add_vector(_, args, kwargs):
        stream = args[0] if args else kwargs["hidden_states"]
        stream[0, intervention.token] += torch.from_numpy(intervention.vector).float()

    ids = torch.tensor([[*prompt.tokens, *answer]])
    layer = architectures.find_decoder_layers(network)[intervention.layer]
    with torch.no_grad(), layer.register_forward_pre_hook(add_vector, with_kwargs=True):
        log_p = network(ids).logits[0].log_softmax(-1)
    return sum(log_p[len(prompt.tokens) - 1 + k, token].item() for k, token in enumerate(answer))


def compute_margin(reference, text, answers, is_chat=False):
    """The difference between two whole sequences' log-probabilities, each run alone."""
    network, tokenizer = reference
    totals = []
    for answer in answers:
        start = [] if is_chat else [tokenizer.bos_token_id]
        ids = torch.tensor([start + tokenizer.encode(text + answer, add_special_tokens=False)])
        with torch.no_grad():
            log_p = network(ids).logits[0, :-1].double().log_softmax(-1)
        totals.append(log_p.gather(1, ids[0, 1:, None]).sum().item())
    return totals[0] - totals[1]
