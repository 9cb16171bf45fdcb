"""Convert a SmolLM2, SmolLM3 or Granite checkpoint from safetensors to GGUF, without torch."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  Teaches numpy bfloat16.
import numpy as np
from safetensors import safe_open

from corral_nb.progress_bars import progress_bar

Quant = gguf.GGMLQuantizationType
Token = gguf.TokenType

# llama.cpp's architecture and pre-tokenizer, by the checkpoint's model_type.
# Granite's 350M calls itself a hybrid, but all of its layers are attention, and it has no experts.
_FAMILIES = {"llama": ("llama", "smollm"), "smollm3": ("smollm3", "smaug-bpe"), "granitemoehybrid": ("granite", "dbrx")}


def convert(checkpoint: Path, target: Path) -> None:
    """The digest of a SmolLM file is in its replies' keys, so not a byte of it may change, nor its fields' order."""
    config = json.loads((checkpoint / "config.json").read_text(encoding="utf-8"))
    architecture, pre_tokenizer = _FAMILIES[config["model_type"]]
    writer = gguf.GGUFWriter(target, architecture)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config.get("shared_intermediate_size") or config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_tokenizer(writer, checkpoint, pre_tokenizer)
    if architecture != "llama":
        writer.add_vocab_size(config["vocab_size"])
        writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    if architecture == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])
    for shard in sorted(checkpoint.glob("model*.safetensors")):
        _add_tensors(writer, shard, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tensors(writer: Any, shard: Path, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    # The smaller models lose too much at four bits, and are quick enough at eight.
    quant = Quant.Q4_0 if config["hidden_size"] >= 2048 else Quant.Q8_0
    for name, data in _read_tensors(shard):
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp interleaves the two rotary halves of each head.
            data = data.reshape(count, 2, -1, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
        kind = Quant.Q8_0 if "embed" in name else quant
        if data.ndim == 1:
            kind = Quant.F32
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(str(gguf_name), gguf.quants.quantize(data, kind), raw_dtype=kind)


def _read_tensors(shard: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Each tensor under Llama's name for it. Granite keeps two of them as one."""
    with safe_open(shard, "numpy") as tensors:
        names = tensors.keys()
        for name in progress_bar(len(names), f"Converting {shard.name}", unit="tensor", iterable=names):
            data = tensors.get_tensor(name).astype(np.float32)
            if "shared_mlp.input_linear" in name:
                gate, up = np.split(data, 2)
                yield name.replace("shared_mlp.input_linear", "mlp.gate_proj"), gate
                yield name.replace("shared_mlp.input_linear", "mlp.up_proj"), up
            else:
                yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), data


def _add_tokenizer(writer: Any, checkpoint: Path, pre_tokenizer: str) -> None:
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_text(encoding="utf-8"))
    added = tokenizer["added_tokens"]
    vocabulary = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in added}
    # A control token is left out of the reply's text, so <tool_call> must not be one.
    kinds = {token["content"]: Token.CONTROL if token["special"] else Token.USER_DEFINED for token in added}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.get(token, Token.NORMAL) for token in tokens])
    writer.add_add_bos_token(False)
    special = gguf.SpecialVocab(checkpoint, load_merges=True)
    if writer.arch == "smollm3":
        special.chat_template = Path(__file__).with_name("smollm3.jinja").read_text(encoding="utf-8")
    elif writer.arch == "granite":  # Older releases of gguf do not look for this file, and refuse a field twice.
        special.add_special_token.pop("bos", None)
        special.chat_template = (checkpoint / "chat_template.jinja").read_text(encoding="utf-8")
    special.add_to_gguf(writer, quiet=True)
