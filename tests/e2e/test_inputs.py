"""Prompts, id files and options as users write them, rightly and wrongly."""

import codecs
import re
import shutil

import pytest

from tests.support.paths import ROOT
from tests.support.scripted_models import write_reciter

ENCODINGS = {
    "utf-8-bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}
every_encoding = pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)


@pytest.fixture
def cpu(sluice):
    """Input is read the same way for every device."""
    return sluice.on("cpu")


@every_encoding
def test_ids_file_from_windows(cpu, checkpoint, tmp_path, encode):
    (tmp_path / "windows.txt").write_bytes(encode("5 6\r\n\t7\r\n\r\n8\r\n"))
    lines = cpu.run("score", checkpoint("qwen3"), "--ids", "windows.txt", "--json").stdout.splitlines()
    assert lines == cpu.score(checkpoint("qwen3"), [5, 6, 7, 8]).lines


@every_encoding
def test_prompt_file_from_windows(cpu, tmp_path, encode):
    text = "Grüße 🙂\r\nand more"
    (tmp_path / "plain.txt").write_bytes(text.encode())
    (tmp_path / "windows.txt").write_bytes(encode(text))
    plain, windows = (cpu.run("score", "demo", "--prompt-file", f, "--json") for f in ("plain.txt", "windows.txt"))
    assert windows.stdout == plain.stdout


@every_encoding
def test_config_saved_on_windows(cpu, checkpoint_copy, encode):
    config = checkpoint_copy("qwen3") / "config.json"
    config.write_bytes(encode(config.read_text().replace("\n", "\r\n")))
    assert cpu.json("info", config.parent)["hidden_size"] == 60


def test_ids_may_come_from_a_pipe(cpu, checkpoint):
    lines = cpu.run("score", checkpoint("qwen3"), "--ids", "/dev/stdin", "--json", stdin="5 6 7").stdout.splitlines()
    assert lines == cpu.score(checkpoint("qwen3"), [5, 6, 7]).lines


@pytest.mark.parametrize("word", ["311", "-1", "99999999999999999999", "4294967297", "seven", "1.5"])
def test_bad_id_is_named(cpu, checkpoint, tmp_path, word):
    (tmp_path / "bad.txt").write_text(f"2 {word} 3")
    assert word in cpu.error("score", checkpoint("qwen3"), "--ids", "bad.txt")


def test_empty_ids_file_is_named(cpu, checkpoint, tmp_path):
    (tmp_path / "blank.txt").write_text("\n")
    assert "blank.txt" in cpu.error("score", checkpoint("qwen3"), "--ids", "blank.txt")


@pytest.mark.parametrize("arguments", [("score", "--ids"), ("score", "--prompt-file"), ("generate", "--prompt-file")])
@pytest.mark.parametrize("path", ["absent.txt", "a-folder"])
def test_unreadable_input_is_named(cpu, tmp_path, arguments, path):
    (tmp_path / "a-folder").mkdir()
    command, option = arguments
    assert path in cpu.error(command, "demo", option, path)


def test_prompt_file_that_is_not_utf8_is_named(cpu, tmp_path):
    (tmp_path / "latin1.txt").write_bytes("Grüße".encode("latin-1"))
    assert "latin1.txt" in cpu.error("generate", "demo", "--prompt-file", "latin1.txt")


def test_empty_prompt(cpu):
    assert "empty" in cpu.error("generate", "demo", stdin="")


def test_chat_without_a_template(cpu, tmp_path):
    write_reciter(tmp_path / "reciter", b"ab")
    assert "template" in cpu.error("generate", "reciter", "--chat", "--prompt", "a")


def test_prompt_longer_than_the_context_names_both_lengths(engine, tmp_path):
    write_reciter(tmp_path / "reciter", b"ab")
    message = engine.error("generate", "reciter", "--prompt", "a" * 123, "--max-context", 77)
    assert {"123", "77"} <= set(re.findall(r"\d+", message))


def test_ids_longer_than_the_models_own_context_name_the_limit(engine, checkpoint):
    assert "2048" in engine.error("score", checkpoint("qwen3"), "--ids", engine.ids_file([1] * 2049))


@pytest.mark.parametrize(
    ("spelling", "mebibytes"),
    [("24M", 24), ("24MiB", 24), ("24mb", 24), ("24576K", 24), ("1.5M", 1.5), ("0.09375G", 96), ("0.09375gib", 96)],
)
def test_sizes_are_in_powers_of_1024(sluice, cpu, checkpoint, tmp_path, spelling, mebibytes):
    """Each size is a whole number of the packed model's 768 KiB experts."""
    sluice.run("pack", checkpoint("bulky"), tmp_path / "packed")
    plan = cpu.json("info", tmp_path / "packed", "--expert-cache", spelling)["plan"]
    assert plan["expert_cache_bytes"] == mebibytes * 2**20


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("--memory", size) for size in ("lots", "4X", "-1G", "G", "1.2.3G", "nanG", "1e30G", "")),
        ("--expert-cache", "1Q"),
        ("--expert-cache", "1.5"),
        ("--device", "abacus"),
        ("--threads", "-1"),
        ("--chunk", "-1"),
        ("--max-context", "-5"),
        ("--tokens", "-1"),
        ("--tokens", "many"),
        ("--temperature", "-1"),
        ("--temperature", "nan"),
        ("--top-k", "-2"),
        ("--top-p", "1.5"),
        ("--min-p", "2"),
        ("--repetition-penalty", "0"),
        ("--no-such-option", "1"),
    ],
)
def test_bad_option_is_wrong_usage(sluice, option, value):
    assert option in sluice.error("generate", "demo", "--prompt", "Hi", option, value, status=2)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("frobnicate",), "frobnicate"),
        (("talk", "demo"), "chat, generate, serve"),
        (("generate",), "MODEL"),
        (("generate", "demo", "Hello"), "after --prompt"),
        (("chat", "demo", "--memory", "4"), "4G"),
        (("serve", "demo", "--cache-disk", "20"), "20G"),
        (("pack", "demo"), "OUT"),
        (("score", "demo"), "--ids"),
        (("score", "demo", "--ids", "a", "--prompt-file", "b"), "--prompt-file"),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(value),
)
def test_wrong_usage(sluice, arguments, named):
    assert named.lower() in sluice.error(*arguments, status=2).lower()


@pytest.mark.parametrize("command", ["generate", "pack", "info", "tokenize", "score", "bench"])
def test_help(sluice, command):
    assert command in sluice.run("--help").stdout
    assert "--json" in sluice.run(command, "--help").stdout
    assert sluice.run("help", command).stdout == sluice.run(command, "--help").stdout
    assert sluice.run("help").stdout == sluice.run("--help").stdout


def test_unknown_instruction_set_is_named(cpu):
    assert "SLUICE_ISA" in cpu.with_environment(SLUICE_ISA="mmx").error("generate", "demo", "--prompt", "Hi")


def test_without_a_gpu_auto_falls_back_and_asking_for_one_fails(sluice):
    no_gpu = sluice.with_environment(CUDA_VISIBLE_DEVICES="")
    arguments = ("bench", "demo", "--prompt-tokens", 4, "--tokens", 2)
    assert no_gpu.json(*arguments)["generated_tokens"] == 2
    assert "cuda" in no_gpu.error(*arguments, "--device", "cuda").lower()


def test_rope_settings_under_their_older_name(cpu, checkpoint, checkpoint_copy):
    path = checkpoint_copy("mlx-4bit") / "config.json"
    assert '"rope_parameters"' in path.read_text()
    path.write_text(path.read_text().replace('"rope_parameters"', '"rope_scaling"'))
    assert cpu.score(path.parent, range(40)) == cpu.score(checkpoint("mlx-4bit"), range(40))


def test_without_a_generation_config_the_familys_advice_holds(cpu, tmp_path):
    shutil.copytree(ROOT / "models/demo", tmp_path / "plain", ignore=shutil.ignore_patterns("generation_config.json"))
    arguments = ("generate", "plain", "--prompt", "The", "--tokens", 40, "--seed", 1)
    advice = ("--temperature", 0.7, "--top-p", 0.8, "--top-k", 20, "--presence-penalty", 1.5)
    assert cpu.json(*arguments)["ids"] == cpu.json(*arguments, *advice)["ids"]


def test_a_prompt_that_is_not_utf8_names_the_option_and_its_own_byte(cpu):
    assert "--prompt is not valid UTF-8 at byte 1" in cpu.error("generate", "demo", "--chat", "--prompt", "a\udcff")
