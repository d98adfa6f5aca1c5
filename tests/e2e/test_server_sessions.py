"""`session_id`, for clients that send only their new turn."""

from collections.abc import Callable
from typing import Any

from tests.support.chat_client import CHAT, ask, ask_chunks, open_stream, user
from tests.support.server import Server


def text_of(completion: Any) -> str:
    return completion["choices"][0]["message"]["content"]


def recalled(server: Server, session: str, messages: list[Any] | None = None) -> int:
    """How many messages the session holds. This turn is cut short, so it adds none."""
    response = server.post(CHAT, {"messages": messages or user("Hi"), "session_id": session, "max_tokens": 1})
    return int(response.headers["X-Session-Messages"])


def test_sessions_remember_their_own_turns(demo_server: Server) -> None:
    ask(demo_server, "My name is Rosalind.", session_id="one")
    ask_chunks(demo_server, "My name is Walter.", session_id="two")
    assert text_of(ask(demo_server, "What is my name?", session_id="one")) == "Your name is Rosalind."
    assert text_of(ask(demo_server, "What is my name?", session_id="two")) == "Your name is Walter."
    assert [recalled(demo_server, session) for session in ("one", "two", "three")] == [4, 4, 0]


def test_resent_history_and_system_prompt_are_not_doubled(demo_server: Server) -> None:
    system = {"role": "system", "content": "Be brief."}
    opening = [system, *user("My name is Rosalind.")]
    history = [*opening, ask(demo_server, messages=opening, session_id="resent")["choices"][0]["message"]]
    whole = [*history, *user("Thanks")]
    expected = ask(demo_server, messages=whole)["usage"]["prompt_tokens"]
    for messages in ([system, *user("Thanks")], whole):
        assert ask(demo_server, messages=messages, session_id="resent")["usage"]["prompt_tokens"] == expected


def test_turn_cut_short_is_rolled_back(speaker: Callable[..., Server]) -> None:
    server = speaker(["on", " and "], end=None)
    ask(server, session_id="s", enable_thinking=False, stop="and")
    ask(server, session_id="s", max_tokens=5)
    with open_stream(server, session_id="s"):
        server.wait_until(lambda status: status["scheduler"]["decoding"])
    server.wait_until(lambda status: status["requests"]["cancelled"])
    assert recalled(server, "s") == 2


def test_oldest_session_makes_room(speaker: Callable[..., Server]) -> None:
    server = speaker(["</think>", "ok"])
    # The template drops earlier thoughts, so these fill the store and not the prompt.
    history = [*user("Hi"), {"role": "assistant", "content": "ok", "reasoning_content": "x" * (1 << 20)}, *user("Hi")]
    for session in range(8):
        ask(server, messages=history, session_id=str(session))
    assert [recalled(server, session) for session in "017"] == [0, 4, 4]
