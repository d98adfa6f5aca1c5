"""The commands that change a terminal chat, and what a resumed chat keeps."""

import json

import pytest

from tests.support.saved_chats import chat_files, read_lines
from tests.support.stored_models import store_speaker
from tests.support.terminal import Terminal

STORY = "Tell me a story."


def answers(sluice, *arguments):
    return [json.loads(line) for line in sluice.run("chat", "--json", *arguments).stdout.splitlines()]


def test_settings_change_the_next_answer_and_come_back_with_the_chat(sluice):
    turns = [STORY, "/set tokens 3", STORY, "/set parameter num_predict 5", "/think off", STORY]
    assert [each["generated_tokens"] for each in answers(sluice, "demo", "--tokens", 7, *turns)] == [7, 3, 5]
    [resumed] = answers(sluice, "--resume", "last", "demo", STORY)
    assert (resumed["generated_tokens"], resumed["reasoning"]) == (5, "")
    assert answers(sluice, "--resume", "--tokens", 2, STORY)[0]["generated_tokens"] == 2
    assert answers(sluice, "demo", "/resume", STORY)[0]["generated_tokens"] == 2
    assert answers(sluice, "--resume", "last", "demo", "/set tokens default", STORY)[0]["generated_tokens"] > 7


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("/set heat 1", "'heat' is not a setting; there are temperature"),
        ("/set temperature hot", "temperature must be a number"),
        ("/set temperature", "takes one value"),
        ("/retry", "no message to answer again"),
        ("/save notes", "no message yet"),
        ("/model nowhere/to-be-found", "`sluice pull` downloads it"),
        ("/delete 123", "no saved chat"),
    ],
)
def test_a_command_that_cannot_be_done_says_why(sluice, line, cause):
    assert cause in sluice.error("chat", "demo", line)


def test_the_model_can_change_in_the_middle_and_stays_changed(sluice, serve):
    for name in ("acme/first", "acme/second"):
        store_speaker(sluice, name, f"I am {name}")
    for start, other in ((("first",), "second"), (("--url", serve("acme/first", "acme/second").url), "acme/second")):
        turns = answers(sluice, *start, "Hi", f"/model {other}", "Hi")
        assert [turn["text"] for turn in turns] == ["I am acme/first", "I am acme/second"]
        assert turns[1]["prompt_tokens"] > turns[0]["prompt_tokens"]
        assert answers(sluice, "--resume", "--", "Hi again")[0]["text"] == "I am acme/second"


def test_the_system_prompt_can_be_set_shown_and_removed(sluice):
    turns = ["Hi", "/clear", "/system Be brief.\nBe kind.", "Hi", "/clear", "/system none", "Hi", "/bye", "Hi"]
    plain, with_system, again = [turn["prompt_tokens"] for turn in answers(sluice, "demo", "--tokens", 1, *turns)]
    assert plain == again < with_system
    assert "Be kind" in sluice.run("chat", "demo", "--system", "Be kind", "/system").stderr
    assert "/retry" in sluice.run("chat", "demo", "/?").stderr


def test_retry_replaces_the_answer_and_keeps_the_old_one_if_it_fails(sluice):
    options = ("--temperature", 0, "--no-think", "--max-context", 256)
    short, long = answers(sluice, "demo", *options, "--tokens", 2, STORY, "/set tokens 9", "/retry")
    assert (short["prompt_tokens"], long["generated_tokens"]) == (long["prompt_tokens"], 9)
    assert "context is full" in sluice.error("chat", "--resume", "--system", "word " * 300, "--", "demo", "/retry")
    sluice.run("chat", "--resume", "last", "demo", "/system none", "/save story.md")
    assert (sluice.folder / "story.md").read_text() == f"## User\n\n{STORY}\n\n## Assistant\n\n{long['text']}\n\n"
    assert "exists" in sluice.error("chat", "--resume", "last", "demo", "/save story.md")


def test_save_names_a_chat_even_one_that_was_not_to_be_saved(sluice):
    sluice.run("chat", "demo", "--no-save", "--tokens", 1, "Hi", "/save Plans", "More")
    sluice.run("chat", "demo", "--tokens", 1, "Another")
    assert "already has the name" in sluice.error("chat", "--resume", "last", "demo", "/save plans")
    assert [chat.get("name") for chat in sluice.json("chat", "--sessions")["sessions"]] == [None, "Plans"]
    sluice.run("chat", "--resume", "plans", "And more")
    lines = read_lines(chat_files(sluice)[-1])
    assert [line["content"] for line in lines if line.get("role") == "user"] == ["Hi", "More", "And more"]


def test_delete_asks_first_at_a_terminal(sluice):
    sluice.run("chat", "demo", "--tokens", 1, "Another")
    [other] = chat_files(sluice)
    terminal = Terminal(sluice, "chat", "demo", "--tokens", 1)
    try:
        terminal.wait_for_prompt()
        terminal.enter("A secret")
        for command, reply, left in (("/delete", "n", 2), ("/delete", "y", 1), (f"/delete {other.stem}", "yes", 0)):
            terminal.enter(command, until="[y/N]")
            terminal.enter(reply)
            assert len(chat_files(sluice)) == left
    finally:
        terminal.close()
