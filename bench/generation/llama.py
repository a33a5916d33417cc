"""llama.cpp as a peer: writes its files, and calls its library on given tokens."""

import ctypes
import re
import struct
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

VERSION = "9222"


def install(prefix: Path, kernels: Path | None) -> None:
    """conda-forge compiles ggml's CPU kernels without AVX, so others may take their place."""
    if not (prefix / "include/llama.h").exists():
        create = ["micromamba", "create", "-y", "-q", "-c", "conda-forge", "-p", str(prefix)]
        subprocess.run([*create, f"llama.cpp={VERSION}=cpu*"], check=True)
    if kernels:
        link = prefix / "lib/libggml-cpu.so.0"
        link.unlink()
        link.symlink_to(kernels.resolve(strict=True))
    source = Path(__file__).with_name("llama_shim.c")
    paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    command = ["cc", "-shared", "-fPIC", "-O2", str(source), *paths, "-lllama", "-lggml"]
    subprocess.run([*command, "-o", prefix / "shim.so"], check=True)


def version(prefix: Path) -> str:
    """With the instruction sets that its kernels use."""
    describe = ctypes.CDLL(str(prefix / "shim.so")).llama_print_system_info
    describe.restype = ctypes.c_char_p
    return " ".join([f"b{VERSION}", *re.findall(r"(\w+) = 1", describe().decode())])


def write_float(model: Any, path: Path) -> None:
    """A Hugging Face Llama, with bfloat16 matrices. Like a .rush file, it holds no tokenizer."""
    import gguf

    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weights = parameter.detach().numpy()
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbours, where Hugging Face pairs the two halves of a head.
            halves = weights.reshape(-1, 2, config.head_dim // 2, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType["BF16" if weights.ndim > 1 else "F32"]
        name = str(names.get_name(name, try_suffixes=[".weight"]))
        writer.add_tensor(name, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_importance(model: Any, mean_squares: Mapping[str, Any], path: Path) -> None:
    """llama-imatrix would need a tokenizer, so this writes its file: a count, then the entries."""
    import gguf

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    parts = [struct.pack("<i", len(mean_squares))]
    for layer, squares in mean_squares.items():
        name = f"{names.get_name(layer)}.weight".encode()
        parts.append(struct.pack(f"<i{len(name)}sii", len(name), name, 1, len(squares)))
        parts.append(squares.numpy().tobytes())
    path.write_bytes(b"".join(parts))


def quantize(prefix: Path, source: Path, path: Path, kind: str, importance: Path | None) -> None:
    options = ["--imatrix", importance] if importance else []
    partial = path.with_suffix(".partial")
    command = [prefix / "bin/llama-quantize", *options, source, partial, kind]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    partial.rename(path)


class Llama:
    """A model with a cache of its own."""

    def __init__(self, prefix: Path, path: Path, slots: int, threads: int, flash: bool) -> None:
        self.shim = shim = ctypes.CDLL(str(prefix / "shim.so"))
        for function in shim.shim_load, shim.shim_open, shim.llama_model_get_vocab:
            function.restype = ctypes.POINTER(ctypes.c_char)
        shim.shim_decode.restype = ctypes.POINTER(ctypes.c_float)
        model = shim.shim_load(bytes(path))
        self.context = model and shim.shim_open(model, slots, threads, flash)
        if not self.context:
            raise RuntimeError(f"llama.cpp cannot open {path}")
        self.words = shim.llama_vocab_n_tokens(shim.llama_model_get_vocab(model))

    def __call__(self, tokens: NDArray[np.int64], position: int, scored: int) -> NDArray[Any]:
        """The scores after the last few tokens, which last until the next call."""
        narrow = tokens.astype(np.int32)
        scores = self.shim.shim_decode(self.context, narrow.ctypes, len(tokens), position, scored)
        if not scores:
            raise RuntimeError("llama.cpp failed to decode")
        return np.ctypeslib.as_array(scores, (scored, self.words))
