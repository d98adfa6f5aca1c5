"""`sluice chat` at a terminal."""

import signal
import textwrap
from contextlib import ExitStack, closing

import pytest

from tests.support.saved_chats import chat_files, chats_folder, read_lines, saved_texts
from tests.support.scripted_models import write_speaker
from tests.support.terminal import COLUMNS, CTRL_C, CTRL_D, ENTER, HOME, LEFT, UP, Terminal

FRANCE, PARIS = "What is the capital of France?", "The capital of France is Paris."
TELL, ASK, RECALL = "My name is Rosalind.", "What is my name?", "Your name is Rosalind."
QUESTION = "? [y/N]"
ON_ONE_CORE = ("--threads", 1, "--device", "cpu")
MARKDOWN = """## Sizes

Only **a few** run, so `a*b*c` and 2*3*4 stay.

- one
  - two

| Width | Size |
| --- | --: |
| 4 bits | 18 GB |

```python
x = "**raw**"
```
\x1b]0;title\x07\x1b[2Jend"""


@pytest.fixture
def open_chat(sluice):
    """Starts `sluice chat`, and waits for its first prompt."""
    with ExitStack() as terminals:

        def start(*arguments, **variables):
            terminal = Terminal(sluice.with_environment(**variables), "chat", *arguments)
            terminals.enter_context(closing(terminal)).wait_for_prompt()
            return terminal

        yield start


@pytest.fixture
def remote(demo_server):
    return "--url", demo_server.url


@pytest.fixture
def local_speaker(sluice):
    """The arguments for a chat with a model that always says the same."""
    return lambda fragments, **script: (write_speaker(sluice.folder / "speaker", fragments, **script), *ON_ONE_CORE)


@pytest.fixture(params=["local", "url"])
def any_speaker(request, local_speaker, speaker):
    if request.param == "local":
        return lambda fragments, *options, **script: (*local_speaker(fragments, **script), *options)
    return lambda fragments, *options, **script: ("--url", speaker(fragments, *options, **script).url)


def shell_call(command, name="shell"):
    return [f"</think><tool_call>\n<function={name}>\n<parameter=command>\n{command}", "\n</parameter>\n</function>"]


def test_lines_are_edited_and_recalled_in_later_chats_too(sluice, open_chat, remote):
    chat = open_chat(*remote, "--no-think", "--tokens", 8)
    chat.enter("is 河 cold", "\x17", "wide!", "\x7f", "?", HOME, "Why ")
    chat.enter("one thre", LEFT * 4, "two ", "\x05", "e")
    chat.enter(UP, UP, "?")
    chat.type(CTRL_D)
    assert chat.wait_for_exit() == 0
    open_chat(*remote, "--tokens", 8).enter("\x12", "two")
    assert saved_texts(sluice, "user") == ["Why is 河 wide?", "one two three", "Why is 河 wide??", "one two three"]


def test_a_deleted_chat_leaves_no_text_and_no_line_to_recall(sluice, open_chat, remote):
    chats_folder(sluice).mkdir(parents=True)
    (chats_folder(sluice) / "history").write_text('{"format":"sluice-history","version":1}\n"mango"\n')
    for message in ("Hello", "mango"):
        chat = open_chat(*remote, "--tokens", 2)
        chat.enter(message)
        chat.type(CTRL_D)
        assert chat.wait_for_exit() == 0
    (holder,) = (path for path in chats_folder(sluice).iterdir() if "mango" in path.read_text())
    holder.unlink()
    open_chat(*remote, "--tokens", 2).enter(UP, "?")
    assert saved_texts(sluice, "user") == ["Hello", "Hello?"]


def test_a_paste_is_one_message_and_keeps_its_text(sluice, open_chat, remote):
    short, long = "first\n/quit\n\tthird é", "".join(f"line {number}\n" for number in range(100))
    chat = open_chat(*remote, "--tokens", 2)
    chat.paste(short)
    chat.enter("\x1b\r", "fourth")
    chat.paste(long)
    chat.wait_for("[text 1: 100 lines]")
    chat.enter("Sum up.")
    assert saved_texts(sluice, "user") == [f"{short}\nfourth", f"{long}Sum up."]


def test_ctrl_c_stops_the_answer_only(sluice, open_chat, any_speaker):
    chat = open_chat(*any_speaker(["again "], "--max-context", 200_000, end=None), "--no-think")
    for message in "One", "Two":
        chat.type(message, ENTER)
        chat.wait_until(lambda: "again" in chat.text[-10:])
        chat.type(CTRL_C)
        chat.wait_for_prompt("Stopped.\n\n>")
    chat.type("never sent", CTRL_C)
    chat.wait_for_prompt("never sent\n\n>")
    chat.type("/quit", ENTER)
    assert chat.wait_for_exit() == 0
    assert saved_texts(sluice, "user") == ["One", "Two"]
    assert [set(text.split()) for text in saved_texts(sluice, "assistant")] == [{"again"}] * 2


def test_a_message_that_is_stopped_before_its_answer_is_withdrawn(sluice, open_chat, speaker):
    server = speaker(["hmm "], "--max-context", 200_000, end=None)
    chat = open_chat("--url", server.url, "--hide-thinking")
    chat.type("Think", ENTER)
    chat.wait_for("Thinking for")
    chat.type(CTRL_C)
    chat.wait_for_prompt("the message is withdrawn.\n\n>")
    server.wait_until(lambda status: status["requests"]["cancelled"] == 1)
    assert sluice.json("chat", "--sessions") == {"sessions": []}


def test_reasoning_is_dimmed_hidden_or_off(sluice, open_chat, remote):
    chat = open_chat(*remote)
    assert "Thinking: " in chat.enter(FRANCE)
    assert chat.is_dim("Thinking: ")
    assert not chat.is_dim(PARIS)
    for mode in "hide", "off":
        chat.enter(f"/think {mode}")
        assert chat.enter(FRANCE).startswith(f" {FRANCE}\n{PARIS}\n")
    answers = [line for line in read_lines(*chat_files(sluice)) if line.get("role") == "assistant"]
    assert ["reasoning_content" in line for line in answers] == [True, True, False]


@pytest.mark.parametrize("piece", [1, len(MARKDOWN)])
def test_markdown_is_drawn_and_escape_sequences_are_not_obeyed(sluice, open_chat, local_speaker, piece):
    chat = open_chat(*local_speaker([MARKDOWN[at : at + piece] for at in range(0, len(MARKDOWN), piece)]), "--no-think")
    assert chat.enter("Go").splitlines()[1:-3] == [
        "Sizes",
        "",
        "Only a few run, so a*b*c and 2*3*4 stay.",
        "",
        "• one",
        "  • two",
        "",
        "Width  │  Size",
        "───────┼──────",
        "4 bits │ 18 GB",
        "",
        "```python",
        'x = "**raw**"',
        "```",
        "␛]0;title␇␛[2Jend",
    ]
    assert [chat.style(part).bold for part in ("Sizes", "Only", "a few")] == [True, False, True]
    assert chat.style("a*b*c").fg == chat.style("x = ").fg == "cyan"
    assert saved_texts(sluice, "assistant") == [MARKDOWN]


def test_lines_break_between_words_but_not_in_code(open_chat, local_speaker):
    words, address, code = "several words " * 12, "https://example.org/" + "a" * 130, "x = y + " * 15 + "z"
    text = f"{words}</think>{words}\n\n10. {words}\n- **{words}end**\n\nSee {address} now\n```\n{code}\n```"
    chat = open_chat(*local_speaker([text[at : at + 5] for at in range(0, len(text), 5)]))
    assert chat.enter("Go").splitlines()[1:-3] == [
        *textwrap.wrap(f"Thinking: {words}", COLUMNS),
        "",
        *textwrap.wrap(words, COLUMNS),
        "",
        *textwrap.wrap(f"10. {words}", COLUMNS, subsequent_indent="    "),
        *textwrap.wrap(f"• {words}end", COLUMNS, subsequent_indent="  "),
        "",
        "See",
        address[:COLUMNS],
        f"{address[COLUMNS:]} now",
        "```",
        code[:COLUMNS].rstrip(),
        code[COLUMNS:],
        "```",
    ]


def test_no_color_leaves_the_text_as_written(open_chat, local_speaker):
    chat = open_chat(*local_speaker(["hmm</think>", "**bold**"]), NO_COLOR=1)
    assert "\n**bold**\n" in chat.enter("Go")
    assert not chat.is_dim("hmm")


def test_chats_are_cleared_listed_and_resumed(sluice, open_chat, remote):
    chat = open_chat(*remote, "--no-think")
    chat.enter(TELL)
    chat.enter("/clear")
    assert "Rosalind" not in chat.enter(ASK)
    first, second = (path.stem for path in chat_files(sluice))
    assert [line.split()[0] for line in chat.enter("/sessions").splitlines()[2:4]] == [second, first]
    assert f"> {TELL}" in chat.enter("/resume")
    assert RECALL in chat.enter(ASK)
    assert f"Resuming chat {second}" in chat.enter(f"/resume {second[:6]}")
    assert "no saved chat's id starts with 'zz'" in chat.enter("/resume zz")
    assert "/sesions is not a command" in chat.enter("/sesions")
    assert "/resume [ID]" in chat.enter("/help")
    assert saved_texts(sluice, "user") == [ASK, TELL, ASK]


@pytest.mark.parametrize("way", ["/quit\r", "/exit\r", CTRL_D, signal.SIGTERM, signal.SIGHUP], ids=repr)
def test_leaving_restores_the_terminal_and_keeps_the_state(sluice, open_chat, way):
    chat = open_chat("demo", *ON_ONE_CORE, "--temperature", 0)
    chat.enter(TELL)
    chat.type(way) if isinstance(way, str) else chat.process.send_signal(way)
    assert chat.wait_for_exit() == 0
    assert chat.is_as_found()
    assert chat.text.endswith(f"sluice chat --resume {chat_files(sluice)[0].stem}")
    answer = sluice.json("chat", *ON_ONE_CORE, "--temperature", 0, "--resume", "last", ASK)
    assert answer["text"] == RECALL
    assert answer["cached_tokens"] > 0


def test_a_chat_is_saved_as_it_goes(open_chat, remote):
    chat = open_chat(*remote)
    chat.enter(TELL)
    chat.process.kill()
    chat.process.wait()
    resumed = open_chat("--resume")
    assert f"> {TELL}" in resumed.text
    assert RECALL in resumed.enter(ASK)


def test_a_chat_that_could_not_be_saved_is_saved_whole_later(sluice, open_chat, remote):
    chats_folder(sluice).parent.mkdir()
    chats_folder(sluice).touch()
    chat = open_chat(*remote)
    assert "cannot create" in chat.enter(TELL)
    assert "are not saved" in chat.enter("/quit")
    chats_folder(sluice).unlink()
    assert "saved again" in chat.enter(ASK)
    assert saved_texts(sluice, "user") == [TELL, ASK]


def test_the_chat_outlives_its_server(open_chat, serve):
    server = serve("demo")
    chat = open_chat("--url", server.url)
    server.stop()
    assert "no server answers" in chat.enter(FRANCE)


def test_the_shell_tool_asks_before_each_command(sluice, open_chat, any_speaker):
    chat = open_chat(*any_speaker(shell_call("echo ran | tee -a log; exit 3")), "--shell")
    # The second line is typed before the question is asked, and so is no answer to it.
    assert "$ echo ran | tee -a log; exit 3" in chat.enter("Go", ENTER, "y", until=QUESTION)
    for refusal in "", "n", "yes please":
        assert "Not run." in chat.enter(refusal, until=QUESTION)
    assert not (sluice.folder / "log").exists()
    assert "ran\n[exit status 3]" in chat.enter("Y", until=QUESTION)
    chat.type(CTRL_C)
    chat.wait_for_prompt()
    assert (sluice.folder / "log").read_text() == "ran\n"
    refused = "Not run: the user did not allow this command."
    assert saved_texts(sluice, "tool") == [refused] * 3 + ["ran\n[exit status 3]", refused]


def test_without_the_option_a_call_is_only_text(open_chat, local_speaker):
    assert "<function=shell>" in open_chat(*local_speaker(shell_call("touch log"))).enter("Go")


def test_ctrl_c_stops_a_command_and_long_output_is_cut(sluice, open_chat, local_speaker):
    chat = open_chat(*local_speaker(shell_call("seq 100000; touch begun; sleep 1000")), "--shell")
    chat.enter("Go", until=QUESTION)
    chat.type("y", ENTER)
    chat.wait_until((sluice.folder / "begun").exists)
    chat.type(CTRL_C)
    chat.wait_for_prompt("[stopped by the user]\n\n>")
    (result,) = saved_texts(sluice, "tool")
    assert result.startswith("1\n2\n")
    assert "bytes left out" in result
    assert result.endswith("100000\n[stopped by the user]")
    assert len(result) < 9000


def test_a_command_with_endless_output_is_stopped(open_chat, local_speaker):
    chat = open_chat(*local_speaker(shell_call("yes 'again and again' | tr -d '\\n'")), "--shell")
    chat.enter("Go", until=QUESTION)
    chat.type("y", ENTER)
    chat.wait_for("[stopped after 64")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (shell_call("touch log #\rls"), "invisible characters"),
        (shell_call("touch log", "bash"), "no tool named 'bash'"),
    ],
    ids=["hidden", "unknown"],
)
def test_faulty_calls_are_not_offered_and_end_the_turn(open_chat, local_speaker, call, cause):
    shown = open_chat(*local_speaker(call), "--shell").enter("Go")
    assert shown.count(cause) == 3
    assert "3 faulty calls in a row" in shown


def test_a_command_that_was_cut_off_is_not_offered(open_chat, local_speaker):
    assert "cut off by --tokens 1" in open_chat(*local_speaker(shell_call("touch lo")), "--shell", "--tokens", 1).enter(
        "Go"
    )
