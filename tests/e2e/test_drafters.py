"""Learned drafters: their logits against PyTorch's, and every file that they come in."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.support import gguf_files
from tests.support.edits import edit_json, replace_tensor
from tests.support.paths import DEMO_CHECKPOINT
from tests.support.peer_containers import write_splash, write_splash_drafter
from tests.support.reference_logits import Reference, Tolerance, describe, tolerance
from tests.support.tensor_files import Tensor, write_file
from tests.support.tiny_cases import CASES
from tests.support.tiny_drafters import DRAFTERS, POSITIONS, REFERENCES, head_tensors, write_pair, write_with_head


@pytest.fixture
def pair(checkpoint, tmp_path):
    return lambda name: write_pair(DRAFTERS[name], checkpoint(DRAFTERS[name].target), tmp_path / name)


def drafts(sluice, model, draft, name, *options):
    drafter = DRAFTERS[name]
    ids = Reference.load(drafter.target).ids[:150]
    first = () if "--prefill" in options else ("--prefill", 1)
    scores = sluice.score(model, ids, "--draft", draft, "--draft-tokens", drafter.guesses, *first, *options)
    return [row.get("draft") for row in scores.positions]


def compare(sluice, model, draft, name, *options):
    """The error of each guess's logits, and the share of guesses that are PyTorch's."""
    found = drafts(sluice, model, draft, name, "--top", CASES[DRAFTERS[name].target].vocabulary, *options)
    reference = np.load(REFERENCES / f"{name}.npz")
    errors, agreed = [], []
    for index, position in enumerate(POSITIONS):
        for step, guess in enumerate(found[position] or []):
            if "near_ties" in reference and reference["near_ties"][index, step]:
                break  # Rounding may choose another block or expert.
            logits = np.array(guess["top_logits"])[np.argsort(guess["top_ids"])]
            difference = logits[reference["top_ids"][index, step]] - reference["top_logits"][index, step]
            errors.append(np.sqrt(np.mean(difference**2)) / reference["spread"])
            agreed.append(guess["id"] == reference["guesses"][index, step])
            if not agreed[-1]:
                break  # The next guesses build on this one.
    return np.array(errors), np.mean(agreed)


def limit(name):
    """A drafter adds its own rounding to the model's."""
    models = tolerance(CASES[DRAFTERS[name].target])
    return Tolerance(2 * models.median, 2 * models.worst)


@pytest.mark.parametrize("name", DRAFTERS)
@pytest.mark.parametrize("options", [(), ("--prefill", 64, "--chunk", 23)], ids=["decode", "prompt-then-decode"])
def test_guesses_match_pytorch(engine, pair, name, options):
    errors, agreement = compare(engine, *pair(name), name, *options)
    assert len(errors) >= 20
    assert limit(name).accepts(errors), describe(errors)
    assert agreement >= (0.7 if DRAFTERS[name].quantization else 0.97)


@pytest.mark.parametrize("change", [{"sliding_window": 69}, {"sliding_window": 71}, {"is_causal": True}], ids=str)
def test_tolerances_catch_a_wrong_drafter(engine, pair, change):
    model, drafter = pair("dflash2")
    edit_json(drafter / "config.json", **change)
    errors, _ = compare(engine, model, drafter, "dflash2")
    assert not limit("dflash2").accepts(errors), describe(errors)


@pytest.mark.parametrize("name", ["mtp", "mtp-qwen4_exp", "dflash2"])
def test_packing_keeps_a_drafter(sluice, pair, name):
    model, draft = pair(name)
    sluice.run("pack", model if draft == "mtp" else draft, "packed")
    packed = ("packed", "mtp") if draft == "mtp" else (model, "packed")
    assert drafts(sluice, *packed, name) == drafts(sluice, model, draft, name)


def test_a_head_is_found_in_another_model_and_alone(sluice, pair, checkpoint, tmp_path):
    model, _ = pair("mtp")
    bare, alone = checkpoint("qwen3_5_moe-long"), tmp_path / "alone"
    alone.mkdir()
    head = head_tensors(CASES["qwen3_5_moe-long"])
    write_file(alone / "model.safetensors", {name.removeprefix("mtp."): tensor for name, tensor in head.items()})
    config = json.loads((bare / "config.json").read_text())
    (alone / "config.json").write_text(json.dumps({"model_type": "qwen3_5_mtp", "text_config": config}))
    expected = drafts(sluice, model, "mtp", "mtp")
    assert drafts(sluice, bare, model, "mtp") == expected
    assert drafts(sluice, bare, alone, "mtp") == expected


@pytest.mark.parametrize("shifted", ["norm", "pre_fc_norm", "input_layernorm pre_fc_norm"], ids=["all", "few", "some"])
def test_a_side_file_may_have_added_the_one_to_any_of_its_norms(sluice, checkpoint, tmp_path, shifted):
    head = head_tensors(replace(CASES["mlx-4bit"], dtype="F32"))
    model = write_with_head(checkpoint("mlx-4bit"), {}, tmp_path / "model")
    write_file(model / "mtp.safetensors", head)
    expected = drafts(sluice, model, "mtp", "mtp")
    for name in [name for name in head if any(word in name for word in shifted.split())]:
        head[name] = Tensor.of(head[name].floats() + np.float32(1), "F32")
    write_file(model / "mtp.safetensors", head)
    assert drafts(sluice, model, "mtp", "mtp") == expected


@pytest.mark.parametrize("name", ["mtp", "mtp-qwen4_exp"])
def test_a_gguf_file_has_its_head_as_a_last_block(sluice, tmp_path, name):
    case = CASES[DRAFTERS[name].target]
    file = gguf_files.with_head(gguf_files.from_case(case), case).write(tmp_path / "model.gguf")
    errors, _ = compare(sluice, file, "mtp", name)
    assert limit(name).accepts(errors), describe(errors)


def test_a_splash_package_brings_its_drafter(sluice, pair, tmp_path):
    model, drafter = pair("dflash2-4bit")
    write_splash(model, tmp_path / "splash")
    write_splash_drafter(drafter, tmp_path / "splash")
    expected = drafts(sluice, model, drafter, "dflash2-4bit")
    assert drafts(sluice, model, "splash", "dflash2-4bit") == expected
    sluice.run("pack", "splash", "packed")
    assert drafts(sluice, "packed", "packed", "dflash2-4bit") == expected
    assert sluice.on("cpu").json("info", "packed")["plan"]["drafters"] == ["dflash2", "ngram"]
    stated = {
        "path": "draft/model.bin",
        "size": (tmp_path / "splash/draft/model.bin").stat().st_size,
        "sha256": "0" * 64,
    }
    edit_json(tmp_path / "splash/manifest.json", artifacts=[stated])
    assert "draft/model.bin" in sluice.error("pack", "splash", "unchecked")


@pytest.fixture
def conversion(hub, checkpoint, tmp_path):
    """Without a head, and with a card that names the original, which has one."""
    original = write_with_head(checkpoint("mlx-4bit"), head_tensors(CASES["mlx-4bit"]), tmp_path / "original")
    hub.publish("maker/original", original)
    converted = write_with_head(original, {}, tmp_path / "converted")
    (converted / "README.md").write_bytes(b"\xef\xbb\xbf---\r\nbase_model:\r\n- maker/original\r\n---\r\n# Card\r\n")
    hub.publish("someone/converted", converted)
    return converted


def drafters(sluice, model):
    return sluice.on("cpu").json("info", model)["plan"]["drafters"]


def test_pull_and_pack_take_a_dropped_head_from_the_original(online, conversion):
    online.run("pull", "someone/converted")
    online.run("pack", conversion, "packed")
    assert drafters(online, "someone/converted") == drafters(online, "packed") == ["mtp", "ngram"]
    borrowed, own = (drafts(online, model, "mtp", "mtp") for model in ("packed", "original"))
    assert np.mean([a[0]["id"] == b[0]["id"] for a, b in zip(borrowed[1:], own[1:], strict=True)]) > 0.7


def test_a_head_can_be_declined_and_added_later(online, hub, conversion):
    online.run("pull", "someone/converted", "--mtp", "off")
    assert drafters(online, "someone/converted") == ["ngram"]
    assert not any("maker" in request.target for request in hub.requests)
    for options, expected in [(("--mtp", "maker/original"), True), (("--mtp", "off"), False), ((), True)]:
        online.run("pull", "someone/converted", *options)
        assert ("mtp" in drafters(online, "someone/converted")) == expected


def test_an_original_out_of_reach_leaves_a_whole_model(sluice, conversion):
    assert "has no MTP head to draft with" in sluice.run("pack", conversion, "packed").stderr
    assert sluice.json("verify", "packed")["intact"]


def damage(file):
    content = bytearray(file.read_bytes())
    content[100] ^= 1
    file.write_bytes(content)


def test_a_damaged_head_is_found_and_repaired(sluice, pair):
    model, _ = pair("mtp")
    sluice.run("pack", model, "packed", "--experts", 8)
    damage(sluice.folder / "packed/draft/experts.bin")
    assert "draft/experts.bin: expert 0" in sluice.error("verify", "packed")
    sluice.run("verify", "packed", "--repair", "--source", model)
    assert sluice.json("verify", "packed")["drafter"]["damage"] == []


def test_a_borrowed_head_is_repaired_from_the_original(online, conversion):
    path = online.folder / online.json("pull", "someone/converted")["path"]
    damage(path / "draft/dense.bin")
    assert online.run("pull", "someone/converted").stdout.startswith("repaired")
    assert online.json("verify", "someone/converted")["drafter"]["damage"] == []


def test_an_unusable_head_stops_only_those_who_ask_for_it(sluice, pair):
    model, _ = pair("mtp")
    replace_tensor(model / "model.safetensors", "mtp.fc.weight", None)
    assert "lacks the tensor mtp.fc.weight" in sluice.on("cpu").run("info", model).stdout
    assert "lacks the tensor mtp.fc.weight" in sluice.error("info", model, "--draft", "mtp")
    assert "leaving the drafter out" in sluice.run("pack", model, "packed").stderr


@pytest.mark.parametrize("file", ["dense.bin", "experts.bin"])
def test_a_damaged_head_fails_only_those_who_ask_for_it(sluice, serve, file):
    sluice.run("pack", DEMO_CHECKPOINT, "packed")
    story = "<|im_start|>user\nTell me a story.<|im_end|>\n<|im_start|>assistant\n<think>\n"
    command = ("generate", "packed", "--prompt", story, "--tokens", 30, "--temperature", 0, "--device", "cpu")
    expected = sluice.json(*command)["text"]
    path = sluice.folder / "packed/draft" / file
    path.write_bytes(bytes(byte ^ 1 for byte in path.read_bytes()))
    assert sluice.json(*command, "--draft-tokens", 2)["text"] == expected
    reply = serve("packed").post("/v1/completions", {"prompt": story, "max_tokens": 30, "temperature": 0})
    assert reply.json()["choices"][0]["text"] == expected
    assert f"draft/{file} is damaged" in sluice.error(*command, "--draft", "mtp", "--json")


def test_a_head_that_is_not_finite_costs_the_pack_nothing_else(sluice, pair):
    model, _ = pair("mtp")
    replace_tensor(model / "model.safetensors", "mtp.fc.weight", Tensor.of(np.full((48, 96), np.nan), "F32"))
    assert "leaving the drafter out" in sluice.run("pack", model, "packed").stderr
    assert drafters(sluice, "packed") == ["ngram"]


def test_a_wrong_source_of_a_head_is_refused_before_any_work(online, hub, conversion):
    assert "without an MTP head" in online.error("pack", conversion, "packed", "--mtp", conversion)
    assert not (online.folder / "packed").exists()
    assert "--mtp maker/original" in online.error("bench", conversion, "--draft", "maker/original")
    assert "--mtp maker/original" in online.error("serve", conversion, "--draft", "maker/original", "--port", 0)
    assert "without an MTP head" in online.error("serve", conversion, "--draft", conversion, "--port", 0)
    assert online.json("list")["models"] == []


def test_wrong_pairs_are_refused_by_their_cause(sluice, pair, checkpoint):
    model, drafter = pair("dflash")
    assert "has no MTP head" in sluice.error("info", checkpoint("qwen3"), "--draft", "MTP")
    assert "without an MTP head" in sluice.error("info", model, "--draft", checkpoint("qwen3"))
    assert "hidden size is 64, but this one's is 60" in sluice.error("info", checkpoint("qwen3"), "--draft", drafter)
    assert "cannot run alone" in sluice.error("bench", drafter)
    config = json.loads((drafter / "config.json").read_text())
    edit_json(drafter / "config.json", dflash_config=config["dflash_config"] | {"target_layer_ids": [0, 4]})
    assert "a list of layers below 4" in sluice.error("info", model, "--draft", drafter)
    shutil.rmtree(drafter)
    assert str(drafter) in sluice.error("info", model, "--draft", drafter)
