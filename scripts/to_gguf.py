"""Convert a SmolLM2 model or a BERT embedder to llama.cpp's GGUF format: to_gguf.py MODEL OUTPUT"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

from prefer.core.atomic_write import write_atomically


def load_json(model: str, file_name: str) -> dict:
    """Download and parse one of the model's JSON files."""
    return json.loads(Path(hf_hub_download(model, file_name)).read_text(encoding="utf-8"))


def write_common_metadata(writer: gguf.GGUFWriter, config: dict, tokenizer: dict) -> None:
    """Write the dimensions and the vocabulary."""
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special_tokens = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special_tokens else gguf.TokenType.NORMAL for token in tokens]
    )
    if config["model_type"] == "bert":
        tokens = [token if token in special_tokens else convert_wordpiece(token) for token in tokens]
    writer.add_token_list(tokens)


def convert_wordpiece(token: str) -> str:
    """Mark the start of a word, as llama.cpp does, in place of WordPiece's mark for a continuation."""
    return token[2:] if token.startswith("##") else f"\N{LOWER ONE EIGHTH BLOCK}{token}"


def write_llama_metadata(writer: gguf.GGUFWriter, model: str, config: dict, tokenizer: dict) -> None:
    """Write the settings of a SmolLM2 chat model."""
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(load_json(model, "tokenizer_config.json")["chat_template"])


def write_bert_metadata(writer: gguf.GGUFWriter, config: dict) -> None:
    """Write the settings of a mean-pooled BERT embedder."""
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_tokenizer_model("bert")


def interleave_rotary_halves(weights: np.ndarray, head_count: int) -> np.ndarray:
    """Reorder rows: transformers rotates a head's two halves together, and llama.cpp adjacent pairs."""
    halves = weights.reshape(head_count, 2, -1, weights.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(weights.shape)


def write_tensors(writer: gguf.GGUFWriter, model: str, config: dict) -> None:
    """Write the weights, with a Llama model's matrices in Q8_0."""
    is_llama = config["model_type"] == "llama"
    architecture = gguf.MODEL_ARCH.LLAMA if is_llama else gguf.MODEL_ARCH.BERT
    name_map = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config.get("num_key_value_heads")}
    for name, tensor in load_file(hf_hub_download(model, "model.safetensors")).items():
        if name.startswith("pooler.") or name.endswith("position_ids"):
            continue
        weights, module_name = tensor.float().numpy(), name.split(".")[-2]
        if module_name in head_counts:
            weights = interleave_rotary_halves(weights, head_counts[module_name])
        dtype = gguf.GGMLQuantizationType["Q8_0" if is_llama and weights.ndim == 2 else "F32"]
        gguf_name = name_map.get_name(name, try_suffixes=(".weight", ".bias"))
        writer.add_tensor(gguf_name, gguf.quantize(weights, dtype), raw_dtype=dtype)


def convert_model(model: str, output_path: Path) -> None:
    """Write ``model`` to ``output_path``."""
    config, tokenizer = load_json(model, "config.json"), load_json(model, "tokenizer.json")
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(output_path) as temporary_path:
        writer = gguf.GGUFWriter(temporary_path, config["model_type"])
        write_common_metadata(writer, config, tokenizer)
        if config["model_type"] == "bert":
            write_bert_metadata(writer, config)
        else:
            write_llama_metadata(writer, model, config, tokenizer)
        write_tensors(writer, model, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


if __name__ == "__main__":
    convert_model(sys.argv[1], Path(sys.argv[2]))
