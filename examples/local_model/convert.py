"""Converts SmolLM2's safetensors to GGUF at Q8_0, which llama.cpp reads. It needs no PyTorch."""

import json
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal

FILES = ["config.json", "tokenizer.json", "model.safetensors"]


def convert(source: Path, target: Path) -> None:
    """Write the model in the folder `source` to `target`, which appears only once it is whole."""
    config = json.loads((source / "config.json").read_bytes())
    partial = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    _add_settings(writer, config)
    _add_tokenizer(writer, config, json.loads((source / "tokenizer.json").read_bytes()))
    _add_weights(writer, config, source / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(target)


def _add_settings(writer: gguf.GGUFWriter, config: dict[str, int]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, int], tokenizer: dict) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _add_weights(writer: gguf.GGUFWriter, config: dict[str, int], file: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    q8 = gguf.GGMLQuantizationType.Q8_0
    with SafetensorsLocal(file) as tensors:
        for name, tensor in tensors.items():
            stored = np.asarray(tensor.mmap_bytes())
            weights = gguf.dequantize(stored, gguf.GGMLQuantizationType[tensor.dtype])
            weights = weights.reshape(tensor.shape)
            if name.endswith(("q_proj.weight", "k_proj.weight")):
                # Rotary embeddings pair a head's two halves in Transformers, and neighbouring rows
                # in llama.cpp.
                halves = weights.reshape(-1, 2, half_head, tensor.shape[1])
                weights = halves.swapaxes(1, 2).reshape(tensor.shape)
            renamed = names.get_name(name, try_suffixes=[".weight"])
            if weights.ndim == 1:
                writer.add_tensor(renamed, weights)
            else:
                writer.add_tensor(renamed, gguf.quantize(weights, q8), raw_dtype=q8)
