"""Downloads SmolLM2-135M-Instruct and writes it as GGUF, for the tests against llama-server.

conda-forge's llama.cpp comes without its converter. This handles that one model only.
"""

import json
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import numpy.typing as npt
import safetensors
from huggingface_hub import hf_hub_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def fetch(name: str) -> bytes:
    return Path(hf_hub_download(MODEL, name)).read_bytes()


def describe_model(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def describe_tokenizer(writer: gguf.GGUFWriter) -> None:
    tokenizer = json.loads(fetch("tokenizer.json"))
    vocabulary: dict[str, int] = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.__getitem__)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [kinds.CONTROL if token in special else kinds.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)
    settings = json.loads(fetch("tokenizer_config.json"))
    writer.add_chat_template(settings["chat_template"])


def from_bfloat16(data: bytes, shape: list[int]) -> npt.NDArray[np.float32]:
    """A bfloat16 is the upper half of a float32."""
    halves = np.frombuffer(data, dtype=np.uint16).astype(np.uint32)
    return (halves << 16).view(np.float32).reshape(shape)


def add_weights(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    tensors = safetensors.deserialize(fetch("model.safetensors"))  # type: ignore[no-untyped-call]
    for name, tensor in tensors:
        weights = from_bfloat16(tensor["data"], tensor["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head, and transformers its two halves.
            by_half = weights.reshape(-1, 2, head_size // 2, weights.shape[1])
            weights = by_half.transpose(0, 2, 1, 3).reshape(weights.shape)
        target = names.get_name(name, try_suffixes=[".weight"])
        if target is None:
            raise SystemExit(f"llama.cpp has no name for the tensor {name}")
        precision = np.float32 if weights.ndim == 1 else np.float16
        writer.add_tensor(target, weights.astype(precision))


def main() -> None:
    path = Path(sys.argv[1])
    partial = path.with_suffix(".partial")
    config = json.loads(fetch("config.json"))
    writer = gguf.GGUFWriter(partial, "llama")
    describe_model(writer, config)
    describe_tokenizer(writer)
    add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(path)


if __name__ == "__main__":
    main()
