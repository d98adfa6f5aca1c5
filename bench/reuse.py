"""Measures what the prefix cache saves: a long turn from cold, the next turn, and the one after a restart."""

import argparse
import contextlib
import json
import os
import random
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Message = dict[str, Any]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextlib.contextmanager
def serving(arguments: argparse.Namespace, home: str) -> Iterator[str]:
    command = [arguments.sluice, "serve", arguments.model, "--port", "0", "--json", *arguments.options]
    environment = os.environ | {"SLUICE_HOME": home, "SLUICE_API_KEY": ""}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment, text=True) as server:
        try:
            assert server.stdout
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()


def post(url: str, body: object) -> Any:
    with DIRECT.open(url, json.dumps(body).encode()) as response:
        return json.load(response)


def text_of_length(url: str, tokens: int) -> str:
    """Words from the manual in random order, so that the experts vary as they do in prose."""
    words = " ".join(path.read_text() for path in sorted((Path(__file__).parents[1] / "docs").glob("*.md"))).split()
    chosen = random.Random(0).choices([word for word in words if word.isalpha()], k=tokens)
    while (count := len(post(f"{url}/tokenize", {"content": " ".join(chosen)})["tokens"])) > tokens:
        del chosen[len(chosen) * tokens // count :]
    return " ".join(chosen)


def take_turn(url: str, label: str, messages: list[Message], text: str) -> None:
    """The answer is one token long, so its time is that of the first token."""
    messages.append({"role": "user", "content": text})
    start = time.monotonic()
    reply = post(f"{url}/v1/chat/completions", {"messages": messages, "max_tokens": 1})
    seconds = time.monotonic() - start
    usage = reply["usage"]
    reused = usage["prompt_tokens_details"]["cached_tokens"]
    print(f"| {label} | {usage['prompt_tokens']} | {reused} | {seconds:.1f} s |", flush=True)
    messages.append(reply["choices"][0]["message"] | {"content": "I have read it."})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sluice", help="the binary")
    parser.add_argument("model", help="a path, since the server gets an empty SLUICE_HOME")
    parser.add_argument("--tokens", type=int, default=8000, help="of the first turn")
    parser.add_argument("options", nargs="*", help="for `sluice serve`, after --")
    arguments = parser.parse_intermixed_args()

    messages: list[Message] = []
    print("| turn | prompt tokens | reused | first token after |\n| --- | --- | --- | --- |")
    # Not in /tmp, which may be memory.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        with serving(arguments, home) as url:
            take_turn(url, "cold", messages, text_of_length(url, arguments.tokens))
            take_turn(url, "the next", messages, "What is it about?")
        with serving(arguments, home) as url:
            take_turn(url, "the next, after a restart", messages, "And how does it end?")


if __name__ == "__main__":
    main()
