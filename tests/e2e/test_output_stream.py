"""How generated text is cut and printed, on models that recite a known text one byte at a time."""

import socket
import subprocess

import pytest

from tests.support.scripted_models import END_OF_TEXT, END_OF_TURN, write_reciter

TEXT = "abé日c🙂def"
GREEDY = ("--prompt", ">", "--temperature", 0)


@pytest.fixture
def reciter(tmp_path):
    return write_reciter(tmp_path / "reciter", f">{TEXT}".encode())


@pytest.mark.parametrize("end", [END_OF_TEXT, END_OF_TURN], ids=["endoftext", "im_end"])
def test_either_end_token_stops_and_is_left_out(engine, tmp_path, end):
    result = engine.json("generate", write_reciter(tmp_path / "reciter", b">abc", end), *GREEDY, "--tokens", 9)
    assert (result["text"], result["ids"], result["finish_reason"]) == ("abc", list(b"abc"), "stop")


def test_every_write_holds_whole_characters(engine, reciter):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)  # Unlike a pipe, it keeps writes apart.
    with ours, theirs:
        command = engine.command_line("generate", reciter, *GREEDY, "--tokens", 40)
        subprocess.run(command, stdout=theirs, env=engine.environment(), check=True)
        theirs.close()
        writes = [packet.decode() for packet in iter(lambda: ours.recv(4096), b"")]
    assert "".join(writes).removesuffix("\n") == TEXT
    assert len(writes) >= len(TEXT), "the text was not streamed as it came"


def test_limit_inside_a_character_leaves_valid_text(engine, reciter):
    result = engine.json("generate", reciter, *GREEDY, "--tokens", 6)
    assert (result["ids"], result["finish_reason"]) == (list(TEXT.encode()[:6]), "length")
    assert result["text"].rstrip("\ufffd") == "abé"


def test_invalid_bytes_become_replacement_characters(engine, tmp_path):
    model = write_reciter(tmp_path / "reciter", b">a\xffb\xe6c")
    assert engine.run("generate", model, *GREEDY).stdout.removesuffix("\n") == "a\ufffdb\ufffdc"


@pytest.mark.parametrize(
    ("stops", "expected"),
    [
        (["c🙂d"], "abé日"),
        (["a"], ""),
        (["de", "日"], "abé"),
        (["bé本"], TEXT),
        (["efg"], TEXT),
        ([">a"], TEXT),
    ],
    ids=["across-tokens", "at-once", "earliest-wins", "false-start", "unfinished-at-the-end", "not-in-the-prompt"],
)
def test_stop_strings(engine, reciter, stops, expected):
    arguments = ("generate", reciter, *GREEDY, *(part for stop in stops for part in ("--stop", stop)))
    result = engine.json(*arguments)
    assert (result["text"], result["finish_reason"]) == (expected, "stop")
    assert engine.run(*arguments).stdout.removesuffix("\n") == expected


def test_full_context_ends_the_text(engine, reciter):
    result = engine.json("generate", reciter, *GREEDY, "--max-context", 8)
    assert result["finish_reason"] == "length"
    assert len(result["ids"]) in (7, 8)  # The last token is never fed back, so it need not fit.


def test_unwritable_output_is_a_failure(engine, reciter):
    output = engine.attempt("generate", reciter, *GREEDY, launcher=["sh", "-c", 'exec "$@" >/dev/full', "sh"])
    assert output.status == 1
