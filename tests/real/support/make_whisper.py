"""Builds the model for the speech test: `make_whisper.py FOLDER`.

It converts openai/whisper-base (Apache 2.0) for faster-whisper. CTranslate2's own converter needs PyTorch.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
from ctranslate2.specs import WhisperSpec
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer


def fetch(name):
    return Path(hf_hub_download("openai/whisper-base", name))


def fill(stack, prefix, weights):
    def linear(spec, *names):
        matrices = [weights[f"{prefix}.{name}.weight"] for name in names]
        zeros = np.zeros(len(matrices[0]), np.float32)  # keys have no bias
        spec.weight = np.concatenate(matrices)
        spec.bias = np.concatenate([weights.get(f"{prefix}.{name}.bias", zeros) for name in names])

    def norm(spec, name):
        spec.gamma, spec.beta = (weights[f"{prefix}.{name}.{part}"] for part in ("weight", "bias"))

    def attention(spec, name, *groups):
        norm(spec.layer_norm, f"{name}_layer_norm")
        for each, group in zip(spec.linear, (*groups, ["out"]), strict=True):
            linear(each, *(f"{name}.{part}_proj" for part in group))

    stack.position_encodings.encodings = weights[f"{prefix}.embed_positions.weight"]
    norm(stack.layer_norm, "layer_norm")
    is_encoder = prefix.endswith("encoder")
    for name in ("conv1", "conv2") if is_encoder else ():
        linear(getattr(stack, name), name)
    for number, layer in enumerate(stack.layer):
        attention(layer.self_attention, f"layers.{number}.self_attn", "qkv")
        if not is_encoder:
            attention(layer.attention, f"layers.{number}.encoder_attn", "q", "kv")
        norm(layer.ffn.layer_norm, f"layers.{number}.final_layer_norm")
        linear(layer.ffn.linear_0, f"layers.{number}.fc1")
        linear(layer.ffn.linear_1, f"layers.{number}.fc2")


def main(folder):
    shape, generation = (
        json.loads(fetch(f"{name}.json").read_text()) for name in ("config", "generation_config")
    )
    weights, sides = load_file(fetch("model.safetensors")), ("encoder", "decoder")
    spec = WhisperSpec(
        *(shape[f"{side}_{count}"] for side in sides for count in ("layers", "attention_heads"))
    )
    for side in sides:
        fill(getattr(spec, side), f"model.{side}", weights)
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = weights[
        "model.decoder.embed_tokens.weight"
    ]

    tokenizer = Tokenizer.from_file(str(fetch("tokenizer.json")))
    spec.register_vocabulary([tokenizer.id_to_token(number) for number in range(shape["vocab_size"])])
    spec.config.suppress_ids = generation["suppress_tokens"]
    spec.config.suppress_ids_begin = generation["begin_suppress_tokens"]
    spec.config.lang_ids = sorted(generation["lang_to_id"].values())
    spec.config.alignment_heads = generation["alignment_heads"]
    spec.validate()
    spec.optimize(quantization="int8")
    folder.mkdir(parents=True, exist_ok=True)
    spec.save(str(folder))
    shutil.copyfile(fetch("tokenizer.json"), folder / "tokenizer.json")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
