"""`sluice chat` with prompts as arguments or on standard input, and the files that it keeps."""

import fcntl
import json
import socket
import stat

import pytest

from tests.support.saved_chats import chat_files, chats_folder, read_lines, saved_texts
from tests.support.scripted_models import write_speaker

FRANCE, PARIS = "What is the capital of France?", "The capital of France is Paris."
TELL, ASK, RECALL = "My name is Rosalind.", "What is my name?", "Your name is Rosalind."
DEMO = ("demo", "--threads", 1, "--device", "cpu", "--temperature", 0)
HEADER = {"format": "sluice-chat", "version": 1, "model": "demo"}
TOLD = [{"role": "user", "content": TELL}, {"role": "assistant", "content": "Nice to meet you, Rosalind."}]


@pytest.fixture
def remote(demo_server):
    return "--url", demo_server.url


@pytest.fixture(params=["local", "url"])
def partner(request):
    return DEMO if request.param == "local" else request.getfixturevalue("remote")


def answers(sluice, *arguments, stdin=b""):
    return [json.loads(line) for line in sluice.run("chat", *arguments, "--json", stdin=stdin).stdout.splitlines()]


def as_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def write_chat(sluice, name, contents):
    chats_folder(sluice).mkdir(parents=True, exist_ok=True)
    path = chats_folder(sluice) / f"{name}.jsonl"
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return path


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("/modle", "/modle is not a command"),
        ("/show parameters", "/show is not a command"),
        ("/set-system\tBe brief.", "/set-system is not a command"),
        ("/clear the table", "/clear takes nothing after it"),
        ("/think very hard", "/think takes on, hide or off"),
    ],
)
def test_a_wrong_command_never_reaches_the_model(sluice, remote, line, cause):
    assert cause in sluice.error("chat", *remote, line)
    assert cause in sluice.error("chat", *remote, stdin=line)
    assert saved_texts(sluice, "user") == []


def test_a_prompt_in_brackets_is_one_message(sluice, remote):
    answers(sluice, *remote, "--tokens", 1, "Sort these", "[3, 1, 2]", "[]")
    assert saved_texts(sluice, "user") == ["Sort these", "[3, 1, 2]", "[]"]


def test_arguments_are_the_turns_of_one_conversation(sluice, partner):
    first, second = answers(sluice, *partner, TELL, ASK)
    assert (second["text"], second["finish_reason"]) == (RECALL, "stop")
    assert second["reasoning"]
    # All but the opening of the reasoning, which the template drops.
    assert second["cached_tokens"] >= first["prompt_tokens"] - 2
    assert saved_texts(sluice, "assistant") == [first["text"], RECALL]


def test_only_the_answer_goes_to_standard_output(sluice, partner):
    shown = sluice.run("chat", *partner, FRANCE)
    hidden = sluice.run("chat", *partner, FRANCE, "--hide-thinking")
    sluice.run("chat", *partner, FRANCE, "--no-think")
    thoughts = [read_lines(path)[-1].get("reasoning_content") for path in chat_files(sluice)]
    assert shown.stdout == hidden.stdout == PARIS + "\n"
    assert thoughts[0] == thoughts[1]
    assert thoughts[2] is None
    assert f"Thinking: {thoughts[0]}" in shown.stderr
    assert thoughts[0] not in hidden.stderr
    assert "\x1b" not in shown.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lines_of_standard_input_are_turns_and_commands(sluice, remote, encoding):
    lines = [TELL, "", ASK, "/clear", "/etc/hosts", "/tmp", " /clear the table", "/EXIT", FRANCE]
    texts = [answer["text"] for answer in answers(sluice, *remote, stdin="\r\n".join(lines).encode(encoding))]
    assert texts[1] == RECALL
    assert saved_texts(sluice, "user") == [TELL, ASK, "/etc/hosts", "/tmp", " /clear the table"]
    assert len(chat_files(sluice)) == 2


def test_a_system_prompt_comes_from_a_flag_or_a_file(sluice, partner, demo_server):
    system = "You are a helpful assistant.\nBe brief."
    (sluice.folder / "system.txt").write_bytes(f"{system}\n".replace("\n", "\r\n").encode("utf-8-sig"))
    messages = [{"role": "system", "content": system}, {"role": "user", "content": FRANCE}]
    usage = demo_server.post("/v1/chat/completions", {"messages": messages, "max_tokens": 1}).json()["usage"]
    for option in ("--system", system), ("--system-file", "system.txt"):
        assert answers(sluice, *partner, *option, FRANCE)[0]["prompt_tokens"] == usage["prompt_tokens"]
    assert saved_texts(sluice, "system") == [system, system]
    assert "missing.txt" in sluice.error("chat", *partner, "--system-file", "missing.txt", FRANCE)


def test_limits_on_the_answer_and_the_reasoning_apply(sluice, partner):
    (cut,) = answers(sluice, *partner, "--no-think", "--tokens", 3, "Tell me a story.")
    assert (cut["generated_tokens"], cut["finish_reason"]) == (3, "length")
    (free,) = answers(sluice, *partner, FRANCE)
    (brief,) = answers(sluice, *partner, "--thinking-budget", 2, "--tokens", 60, FRANCE)
    assert brief["text"]
    assert not brief["reasoning"].startswith(free["reasoning"])


def test_a_chat_resumes_with_its_model_its_system_prompt_and_its_state(sluice, partner):
    (first,) = answers(sluice, *partner, "--system", "You are a helpful assistant.", TELL)
    (second,) = answers(sluice, "--temperature", 0, "--resume", ASK)
    assert (second["text"], second["session"]) == (RECALL, first["session"])
    assert second["cached_tokens"] >= first["prompt_tokens"] - 2


def test_chats_are_listed_and_found_by_the_start_of_their_id(sluice, remote):
    assert sluice.json("chat", "--sessions") == {"sessions": []}
    assert "no saved chat" in sluice.error("chat", *remote, "--resume")
    write_chat(sluice, "ab120000", as_lines(HEADER, *TOLD))
    write_chat(sluice, "ab340000", as_lines(HEADER, {"role": "user", "content": "Two\nlines \x1b[31m"}))
    assert answers(sluice, *remote, "--resume", "AB12", ASK)[0]["text"] == RECALL
    listed = [(chat["id"], chat["turns"], chat["title"]) for chat in sluice.json("chat", "--sessions")["sessions"]]
    assert listed == [("ab120000", 2, TELL), ("ab340000", 1, "Two lines ␛[31m")]
    assert TELL in sluice.run("chat", "--sessions").stdout
    assert "several" in sluice.error("chat", *remote, "--resume", "ab", ASK)
    assert "no saved chat's id starts with 'ff'" in sluice.error("chat", *remote, "--resume", "ff", ASK)


def test_what_is_kept_is_versioned_and_private(sluice):
    sluice.run("chat", *DEMO, FRANCE, launcher=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    assert read_lines(*chat_files(sluice))[0] == HEADER | {"settings": {"temperature": "0"}}
    kept = list((sluice.folder / "home").rglob("*"))
    assert {"chats", "prefix-cache"} <= {path.name for path in kept}
    assert {stat.S_IMODE(path.stat().st_mode) for path in kept} == {0o600, 0o700}


def test_no_save_leaves_nothing_of_the_chat_behind(sluice, partner):
    assert answers(sluice, *partner, "--no-save", TELL, ASK)[1]["text"] == RECALL
    assert [path for path in (sluice.folder / "home").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (as_lines(HEADER | {"version": 2}, *TOLD), "has format version 2, and this Sluice reads version 1"),
        (as_lines(HEADER | {"version": 1.5}, *TOLD), "is not a saved chat"),
        (as_lines(HEADER | {"version": "1"}, *TOLD), "is not a saved chat"),
        (as_lines(*TOLD), "is not a saved chat"),
        (b"\x00\xff\x00", "the first line of"),
    ],
    ids=["newer", "fraction", "mistyped", "headless", "binary"],
)
def test_a_file_of_another_format_is_named_and_left_alone(sluice, remote, contents, cause):
    write_chat(sluice, "0000aaaa", as_lines(HEADER, *TOLD))
    path = write_chat(sluice, "0000bbbb", contents)
    before = path.read_bytes()
    message = sluice.error("chat", *remote, "--resume", path.stem, ASK)
    assert cause in message
    assert str(path) in message
    listing = sluice.run("chat", "--sessions")
    assert cause in listing.stderr
    assert "0000aaaa" in listing.stdout
    assert answers(sluice, *remote, "--resume", "last", ASK)[0]["session"] == "0000aaaa"
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [b'{"role": "user", "cont', b"\0\0\0\0", b"[]\n", b'{"role": "user", "content": 5}\n', b'{"role": "\xff"}\n'],
    ids=["torn", "zeros", "list", "mistyped", "bytes"],
)
def test_a_damaged_line_is_reported_and_costs_nothing_else(sluice, remote, damage):
    before = as_lines(HEADER, *TOLD).encode() + damage
    path = write_chat(sluice, "0000aaaa", before)
    output = sluice.run("chat", *remote, "--resume", "last", ASK)
    assert output.stdout == RECALL + "\n"
    assert f"line 4 of {path} cannot be read" in output.stderr
    assert path.read_bytes().startswith(before)
    assert sluice.json("chat", "--sessions")["sessions"][0]["turns"] == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_chat_that_an_editor_saved_resumes(sluice, remote, encoding):
    write_chat(sluice, "0000aaaa", as_lines(HEADER, *TOLD).replace("\n", "\r\n").rstrip().encode(encoding))
    assert answers(sluice, *remote, "--resume", "last", ASK)[0]["text"] == RECALL
    assert sluice.json("chat", "--sessions")["sessions"][0]["turns"] == 2


def test_a_chat_that_is_open_elsewhere_goes_on_as_a_copy(sluice, remote):
    path = write_chat(sluice, "0000aaaa", as_lines(HEADER, *TOLD))
    with path.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "goes on as a copy" in sluice.run("chat", *remote, "--resume", "last", ASK).stderr
    assert [len(read_lines(path)) for path in chat_files(sluice)] == [3, 5]


def test_a_chat_that_cannot_be_saved_is_answered_and_reported(sluice, remote):
    chats_folder(sluice).parent.mkdir()
    chats_folder(sluice).touch()
    output = sluice.attempt("chat", *remote, FRANCE)
    assert (output.status, output.stdout) == (1, PARIS + "\n")
    assert "cannot create" in output.stderr


def test_too_long_a_message_is_withdrawn_and_the_chat_goes_on(sluice, partner):
    sluice.run("chat", *partner, TELL)
    assert "the context is full (prompt is too long" in sluice.error("chat", *partner, "--resume", "last", "7" * 40_000)
    assert answers(sluice, *partner, "--resume", "last", ASK)[0]["text"] == RECALL


def test_piped_answers_are_not_formatted(sluice):
    model = write_speaker(sluice.folder / "speaker", ["# A **b**\n\n", "\t`c` 🙂"])
    assert sluice.run("chat", model, "--no-think", "Hi").stdout == "# A **b**\n\n\t`c` 🙂\n"


def test_a_server_may_need_a_key(sluice, serve):
    url = serve("demo", "--api-key", "sesame", "--temperature", 0).url
    assert "needs another API key" in sluice.error("chat", "--url", url, "--api-key", "barley", FRANCE)
    assert (
        sluice.with_environment(SLUICE_API_KEY="sesame").run("chat", "--url", f"{url}/v1/", FRANCE).stdout
        == PARIS + "\n"
    )
    assert "sesame" not in chat_files(sluice)[0].read_text()


def test_a_missing_server_is_named(sluice):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unanswered.getsockname()[1]}"
        assert f"no server answers at {url}" in sluice.error("chat", "--url", url, FRANCE)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((), "MODEL or --url"),
        (("demo", " "), "a prompt is empty"),
        (("demo", "--system", "a", "--system-file", "b"), "excludes"),
        (("--url", "unused", "--memory", "1G"), "excludes"),
    ],
)
def test_a_wrong_command_line_is_explained(sluice, arguments, cause):
    assert cause in sluice.error("chat", *arguments, status=2)


def test_the_shell_tool_is_refused_without_a_terminal_to_ask_on(sluice):
    output = sluice.attempt("chat", *DEMO, "--shell", "Hi", stdin="y\n", launcher=["setsid", "--wait"])
    assert output.status == 1
    assert "no terminal to ask on" in output.stderr
