"""Takes a Llama checkpoint through llama.cpp's quantiser and back, so that one engine scores all weights."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np

from tests.support.tensor_files import Tensor, read_file, write_file

K_BLOCK = 256


def rows_to_join(columns: int) -> int:
    """llama.cpp falls back to larger types unless rows are whole K-quant blocks, so several can be stored as one."""
    return K_BLOCK // int(np.gcd(columns, K_BLOCK))


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCheckpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = json.loads((folder / "config.json").read_text())
        self.tensors = read_file(folder / "model.safetensors")
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self.config["num_hidden_layers"])
        self.gguf_names = {name: str(names.get_name(name, try_suffixes=[".weight"])) for name in self.tensors}

    def row_order(self, name: str) -> np.ndarray:
        """llama.cpp rotates neighbouring elements of a head, and transformers its two halves."""
        rows = np.arange(len(self.tensors[name].stored))
        if "q_proj" not in name and "k_proj" not in name:
            return rows
        head_size = self.config["hidden_size"] // self.config["num_attention_heads"]
        return rows.reshape(-1, 2, head_size // 2).swapaxes(1, 2).ravel()

    def write_gguf(self, path: Path, join_rows: bool) -> None:
        """With `join_rows`, the file can be quantised but not run."""
        writer = gguf.GGUFWriter(path, "llama")
        self.add_geometry(writer)
        self.add_tokenizer(writer)
        for name, tensor in self.tensors.items():
            if tensor.stored.ndim == 1:
                writer.add_tensor(self.gguf_names[name], tensor.floats())
                continue
            stored = tensor.stored[self.row_order(name)]
            if join_rows:
                stored = stored.reshape(-1, stored.shape[1] * rows_to_join(stored.shape[1]))
            writer.add_tensor(self.gguf_names[name], stored, raw_dtype=gguf.GGMLQuantizationType[tensor.dtype])
        finish(writer)

    def add_geometry(self, writer: gguf.GGUFWriter) -> None:
        config = self.config
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_rope_freq_base(config["rope_theta"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_vocab_size(config["vocab_size"])

    def add_tokenizer(self, writer: gguf.GGUFWriter) -> None:
        tokenizer = json.loads((self.folder / "tokenizer.json").read_text())
        added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
        ids = tokenizer["model"]["vocab"] | added
        tokens = sorted(ids, key=ids.get)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list(tokens)
        writer.add_token_types(
            [gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens]
        )
        gguf.SpecialVocab(self.folder, load_merges=True).add_to_gguf(writer)

    def write_decoded(self, quantized: Path, out: Path) -> int:
        """Writes the GGUF file's weights as an F16 checkpoint, and returns the bytes that they took."""
        stored = {tensor.name: tensor for tensor in gguf.GGUFReader(quantized).tensors}
        tensors = {}
        for name, original in self.tensors.items():
            tensor = stored[self.gguf_names[name]]
            values = gguf.dequantize(tensor.data, tensor.tensor_type).reshape(original.stored.shape)
            tensors[name] = Tensor.of(values[np.argsort(self.row_order(name))], "F16")
        out.mkdir()
        for file in self.folder.glob("*.json"):
            shutil.copyfile(file, out / file.name)
        write_file(out / "model.safetensors", tensors)
        return sum(int(tensor.n_bytes) for tensor in stored.values())


def join_importance(source: Path, out: Path) -> None:
    """Fits the output of llama-imatrix to a file with joined rows."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(out, "llama")
    writer.add_array("imatrix.datasets", reader.fields["imatrix.datasets"].contents())
    for key in "imatrix.chunk_count", "imatrix.chunk_size":
        writer.add_uint32(key, reader.fields[key].contents())
    for tensor in reader.tensors:
        values = np.array(tensor.data)
        is_sums = tensor.name.endswith("in_sum2")
        writer.add_tensor(tensor.name, np.tile(values, rows_to_join(values.shape[-1])) if is_sums else values)
    finish(writer)
