"""The seeds that are a model's files."""

import json
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import gguf

from tests.e2e import test_integer_checkpoints, test_quantized_checkpoints
from tests.e2e.test_peer_containers import CONTAINERS, write_source
from tests.e2e.test_side_files import CASE, dflash, lone_head
from tests.support import tiny_retrieval, tiny_towers
from tests.support.coded_checkpoints import write_twins
from tests.support.gguf_files import SCALE_FIELDS, Stored, from_case, tokenizer_fields, with_head
from tests.support.ollama_files import add_inner_head, add_inner_tower, as_ollama
from tests.support.paths import ROOT
from tests.support.peer_containers import write_bpet
from tests.support.scripted_models import byte_tokenizer
from tests.support.tensor_files import read_file, write_file
from tests.support.tiny_adapters import write_adapter
from tests.support.tiny_cases import CASES, Case, decoder, experts
from tests.support.tiny_drafters import DRAFTERS, head_tensors, write_block_drafter, write_with_head
from tests.support.tiny_models import write_checkpoint
from tests.support.tokenizer_layouts import COMPAT, OWN_CLASS, listing, write_tiktoken

Seeds = Iterator[tuple[str, bytes]]

DATA = ROOT / "tests/data"
TOKENIZER = DATA / "text/qwen3.tokenizer.json"
# So small that a seed can hold its weights too, among which are zero points, scales and groups' indices.
SMALL = Case("qwen3_moe", decoder(1, 64, 16, 2, 1, head_dim=32, intermediate_size=64) | experts(2, 1, 64), dtype="F32")
WIDE = Case("qwen3_moe", decoder(1, 256, 16, 2, 1, head_dim=128, rope_theta=1e4) | experts(2, 1, 256))
TEXT = "He's 123 héllo, e\u0301 河水 [SEP] unaffable <|im_end|>\r\n\n\0  x"


def start_of(path: Path, weight_bytes: int) -> bytes:
    content = path.read_bytes()
    if path.suffix == ".safetensors":
        end = 8 + struct.unpack_from("<Q", content)[0]
        # Without its spaces, the header has room to grow within the file's size.
        return bytes(8) + content[8:end].replace(b" ", b"") + b"\n" + content[end : end + weight_bytes]
    if path.suffix == ".gguf":
        return content[: gguf.GGUFReader(path).data_offset]
    return content if path.suffix != ".bin" or content.startswith(b"BPET") else content[:64]


def entry(name: object, start: str | bytes, size: int = 0) -> bytes:
    """As archive.h describes it."""
    return f"\n--{name} {size}\n".encode() + (start.encode() if isinstance(start, str) else start)


def archive(folder: Path, weight_bytes: int = 0) -> bytes:
    parts = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file() and "spare" not in path.name):
        size = 0 if path.suffix == ".json" else path.stat().st_size
        parts.append(entry(path.relative_to(folder), start_of(path, weight_bytes), size))
    return b"".join(parts)


def checkpoints(scratch: Path) -> Seeds:
    for name in ("qwen3_5_moe", "qwen3_next", "mlx-mixed", "llama-tied", "granitemoe", "qwen4_exp", "mlx-qwen4_moe"):
        write_checkpoint(CASES[name], scratch / name)
        for file in (scratch / name).glob("*.safetensors") if CASES[name].has_table else ():
            # The constants of the table's hash go first, where the seed holds them.
            write_file(file, dict(sorted(read_file(file).items(), key=lambda item: item[1].dtype != "I64")))
        yield "safetensors", archive(scratch / name, 512)
    for name in tiny_retrieval.EMBEDDERS + tiny_retrieval.RERANKERS:
        yield "safetensors", archive(tiny_retrieval.write_retrieval_model(name, scratch))
    write_checkpoint(SMALL, scratch / "adapted")
    write_adapter(scratch / "adapted", {"model.layers.0.mlp.experts.1.up_proj": (64, 64), "lm_head": (16, 64)})
    yield "safetensors", archive(scratch / "adapted")
    floats = {name: recipe for name, (recipe, _) in test_quantized_checkpoints.RECIPES.items()}
    for name, recipe in (test_integer_checkpoints.RECIPES | floats).items():
        write_twins(replace(recipe, case=SMALL), scratch / f"coded-{name}", scratch / f"exact-{name}")
        yield "quantized", archive(scratch / f"coded-{name}", 1 << 20)


def gguf_models(scratch: Path) -> Seeds:
    models = {name: from_case(CASES[name]) for name in ("qwen3_5_moe", "qwen3_next", "qwen3", "granitemoe")}
    models["qwen3"].fields |= tokenizer_fields(TOKENIZER, "qwen2", CASES["qwen3"].text_config["vocab_size"])
    models["qwen4"] = from_case(CASES["qwen4_exp"])
    models["merged"] = from_case(CASE, fused_experts=True, merged=True)
    for kind in SCALE_FIELDS:
        models[kind] = from_case(WIDE)
        for name, stored in models[kind].tensors.items():
            if stored.data.ndim > 1 and "gate_inp" not in name:
                models[kind].tensors[name] = Stored.zeros(stored.floats().shape, kind)
        yield "blocks", bytes([gguf.GGMLQuantizationType[kind], 1, *range(251)])
    for name, model in models.items():
        yield "gguf", archive(model.write(scratch / f"gguf-{name}/model.gguf").parent)


def side_files(scratch: Path) -> Seeds:
    """Vision towers and drafters, beside a model or inside it."""
    for name, write in tiny_towers.WRITERS.items():
        write(scratch / f"seeing-{name}")
        for tokenizer in (scratch / f"seeing-{name}").rglob("tokenizer*.json"):
            tokenizer.unlink()
        yield "side", archive(scratch / f"seeing-{name}")
    for name, drafter in {"mtp": lone_head(), "dflash": dflash("dflash"), "dflash2": dflash("dflash2")}.items():
        drafter.write(scratch / f"beside-{name}/{name.rstrip('2')}-model.gguf")
        yield "side", archive(from_case(CASE).write(scratch / f"beside-{name}/model.gguf").parent)
    inside = {
        "head": with_head(from_case(CASE), CASE),
        "ollama-head": add_inner_head(as_ollama(CASE), CASE, False, True),
        "ollama-tower": add_inner_tower(as_ollama(tiny_towers.SEEING)),
    }
    for name, model in inside.items():
        yield "side", archive(model.write(scratch / f"inside-{name}/model.gguf").parent)
    yield "side", archive(write_block_drafter(DRAFTERS["dflash2"].config, scratch / "dflash2"))
    write_checkpoint(CASE, scratch / "headless")
    yield "side", archive(write_with_head(scratch / "headless", head_tensors(CASE), scratch / "with-head"))


def containers(scratch: Path) -> Seeds:
    for name in ("flash-moe", "finch-second", "swiftlet", "splash"):
        case, write = CONTAINERS[name]
        write_source(case, scratch / f"{name}-source")
        write(scratch / f"{name}-source", scratch / name)
        if name == "flash-moe":
            write_bpet(TOKENIZER, scratch / name / "tokenizer.bin")
        yield "peers", archive(scratch / name)
    yield from (("packed", archive(folder)) for folder in (DATA / "packed").iterdir() if folder.is_dir())


def vocabularies(scratch: Path) -> Seeds:
    write_tiktoken(scratch / "ranks", {bytes([byte]): byte for byte in range(256)} | {b"ll": 256, b"llo": 257})
    config = listing({"<|im_end|>": 300}) | {"eos_token": "<|im_end|>", "chat_template": "{{ '<|im_end|>' }}"}
    bert = {"tokenizer_class": "BertTokenizer", "do_lower_case": True, "strip_accents": None, "sep_token": "[SEP]"}
    ranks = {"qwen.tiktoken": (scratch / "ranks").read_text(), "config.json": {"model_type": "qwen3_5_moe"}}
    for files in (
        ranks | {"tokenizer_config.json": config | OWN_CLASS},
        ranks | {f"{COMPAT}/tokenizer_config.json": config | {"pretokenize_regex": r"\p{L}+|\s|."}},
        {"tokenizer.json": tiny_retrieval.word_piece_tokenizer(), "tokenizer_config.json": bert},
        {
            f"{COMPAT}/tokenizer.json": byte_tokenizer(),
            "tokenizer_config.json": {"tokenizer_class": "Qwen2Tokenizer", "add_prefix_space": True},
            "special_tokens_map.json": {"additional_special_tokens": [{"content": "<a>", "lstrip": True}]},
            "added_tokens.json": {"<b>": 400},
        },
    ):
        texts = {name: text if isinstance(text, str) else json.dumps(text) for name, text in files.items()}
        yield "vocabulary", b"".join(entry(name, text) for name, text in (texts | {"text": TEXT}).items())
    yield from (("tokenizer", path.read_bytes()) for path in DATA.glob("text/*.tokenizer.json"))


def model_seeds(scratch: Path) -> Seeds:
    for write in (checkpoints, gguf_models, side_files, containers, vocabularies):
        yield from write(scratch)
