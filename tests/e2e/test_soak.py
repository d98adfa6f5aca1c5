"""16 clients stream, cancel and send bad requests. Each asks demo to repeat words of its own, so a mix-up shows.

They also ask and unload two other models, for which the budget has no room beside each other.
"""

import contextlib
import json
import os
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.chat_client import CHAT, ask, chunks_of, open_stream, user
from tests.support.scripted_models import write_speaker
from tests.support.server import Server

SECONDS = float(os.environ.get("SLUICE_SOAK_SECONDS", "5"))
CLIENTS = 16
QUESTIONS_EACH = 6
MIB = 1 << 20
WORDS = ["river", "stone", "green", "apple", "window", "seven", "cloud", "tiger", "paper", "music", "bread", "north"]
SPEAKERS = ["one", "two"]
BAD_BODIES = [b"{", b"[" * 500, b"\xff\xfe", {"messages": 3}, {"messages": user("Hi"), "temperature": -1}]


class Client:
    def __init__(self, number):
        self.random = random.Random(number)
        texts = [f"Repeat: {' '.join(self.random.sample(WORDS, 4))} {number}" for _ in range(QUESTIONS_EACH - 1)]
        self.answers = dict.fromkeys([*texts, "Tell me a story."], "")

    def rehearse(self, server):
        for text in self.answers:
            self.answers[text] = ask(server, text)["choices"][0]["message"]["content"]

    def run(self, server, deadline):
        actions = [self.stream, self.stream, self.ask_anthropic, self.cancel, self.vanish, self.send_bad, self.garble]
        actions += [self.ask_speaker, self.ask_speaker, self.unload]
        done = Counter()
        while time.monotonic() < deadline or not done:
            action = self.random.choice(actions)
            action(server, self.random.choice(list(self.answers)))
            done[action.__name__] += 1
        return done

    def stream(self, server, text):
        chunks = chunks_of(server.post(CHAT, {"messages": user(text), "stream": True}))
        deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
        assert "".join(delta.get("content") or "" for delta in deltas) == self.answers[text]

    def ask_anthropic(self, server, text):
        request = {"messages": user(text), "max_tokens": 2000, "thinking": {"type": "enabled"}}
        assert server.post("/v1/messages", request).json()["content"][-1]["text"] == self.answers[text]

    def ask_speaker(self, server, text):
        name = self.random.choice(SPEAKERS)
        reply = ask(server, text, model=name)
        assert (reply["model"], reply["choices"][0]["message"]["content"]) == (name, f"I am {name}")

    def unload(self, server, _):
        request = {"model": self.random.choice(["demo", *SPEAKERS]), "keep_alive": 0}
        assert server.post("/api/generate", request).json()["done_reason"] == "unload"

    def cancel(self, server, _):
        """Its prompts are all new, so the prefix cache keeps filling up."""
        with open_stream(server, " ".join(self.random.choices(WORDS, k=self.random.randrange(1, 200)))) as response:
            for _ in range(self.random.randrange(8)):
                response.readline()

    def vanish(self, server, text):
        body = json.dumps({"messages": user(text)}).encode()
        request = f"POST {CHAT} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
        with server.connect() as connection:
            connection.sendall(request[: self.random.randrange(len(request) + 20)])

    def send_bad(self, server, _):
        assert server.post(CHAT, self.random.choice(BAD_BODIES)).status == 400

    def garble(self, server, _):
        with server.connect() as connection, contextlib.suppress(ConnectionError):
            connection.sendall(b"\0" + self.random.randbytes(200) + b"\r\n\r\n")
            assert connection.recv(12) in (b"", b"HTTP/1.1 400")


def test_unruly_clients_get_their_own_answers_within_the_budget(sluice):
    clients = [Client(number) for number in range(CLIENTS)]
    with Server(sluice, "demo", "--temperature", 0, "--cache-disk", 0, "--draft", "off") as calm:
        for client in clients:
            client.rehearse(calm)
    assert len({answer for client in clients for answer in client.answers.values()}) > 4 * CLIENTS

    options = ("--temperature", 0, "--expert-cache", "1M", "--max-context", 2048, "--cache-disk", "32M", "--threads", 2)
    budget = sluice.on("cpu").smallest_budget("--memory", "serve", "demo", *options) + 64 * MIB
    speakers = [write_speaker(sluice.folder / name, ["</think>", f"I am {name}"]) for name in SPEAKERS]
    with Server(sluice, "demo", *speakers, *options, "--memory", f"{budget // MIB}M") as server:
        deadline = time.monotonic() + SECONDS
        with ThreadPoolExecutor(CLIENTS) as pool:
            done = sum(pool.map(lambda client: client.run(server, deadline), clients), Counter())
        status = server.wait_until(lambda status: not status["http"]["request_bytes"])
    print(dict(done), status["memory_actual"], f"budget {budget}", f"{server.log().count('Unloaded')} unloads")
    assert "another model needed its memory" in server.log()
    assert not re.search("internal_error|server_busy|failed", server.log())
    assert status["memory_actual"]["peak_bytes"] <= budget
