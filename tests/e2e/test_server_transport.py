"""Starting and stopping, status, keep-alives, disconnects and plain HTTP."""

import http.client
import json
import re
import signal
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import openai
import pytest

from tests.support.chat_client import CHAT, ask, error_of, open_stream, sdk, user
from tests.support.command import Sluice
from tests.support.server import Response, Server

Start = Callable[..., Server]
LONG_PROMPT = "the quick brown fox " * 2000


@pytest.fixture
def endless(speaker: Start) -> Start:
    return lambda *options: speaker(["on", " and "], *options, end=None)


def next_chunk(response: http.client.HTTPResponse) -> Any:
    line, blank = response.readline(), response.readline()
    assert blank == b"\n"
    return json.loads(line.removeprefix(b"data: "))


def test_busy_port_fails_before_the_model_is_looked_at(sluice: Sluice) -> None:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = sluice.error("serve", "./no-such-model", "--port", port)
    assert f"port {port}" in message
    assert "--port" in message
    assert "no-such-model" in sluice.error("serve", "./no-such-model", "--port", 0)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_ends_streams_and_the_process_cleanly(endless: Start, signal_number: int) -> None:
    server = endless("--parallel", 1)
    with server.connect(), server.connect() as stalled, open_stream(server), sdk(server) as client:
        stalled.sendall(b"POST /tokenize HTTP/1.1\r\nContent-Length: 9\r\n\r\n")
        queued = client.chat.completions.create(model="", messages=user("Hi"), stream=True)
        assert server.stop(signal_number) == 0
        with pytest.raises(openai.APIError) as ending:
            list(queued)
    assert ending.value.code == "server_closing"


def test_idle_server_never_wakes(serve: Start) -> None:
    server = serve("demo")
    ask(server)

    def wakings() -> int:
        threads = Path(f"/proc/{server.process.pid}/task").glob("*/status")
        return sum(int(n) for thread in threads for n in re.findall(r"ctxt_switches:\s+(\d+)", thread.read_text()))

    with server.connect() as idle:
        idle.settimeout(0.5)
        counts = [-1]
        while len(counts) < 20 and (count := wakings()) != counts[-1]:
            counts.append(count)
            with pytest.raises(TimeoutError):
                idle.recv(1)
    assert len(counts) < 20, counts


def test_status_and_metrics_count_the_work(serve: Start) -> None:
    server = serve("demo", "--max-context", 1024, "--memory", "1G")
    assert server.get("/health").json() == {"status": "ok", "model": "demo"}
    assert server.get("/ready").json() == {"status": "ready"}
    usage = ask(server)["usage"]
    status = server.wait_until(lambda status: status["requests"]["completed"] and not status["http"]["request_bytes"])
    assert status["requests"] == {"submitted": 1, "completed": 1, "cancelled": 0, "failed": 0}
    assert status["maximum_context_tokens"] == 1024
    assert (status["instance"]["pid"], status["instance"]["port"]) == (server.process.pid, server.port)
    assert 0 < status["memory_actual"]["current_bytes"] <= status["memory_actual"]["peak_bytes"] < 1 << 30
    assert status["metrics"]["decode_tokens_per_second"] > 0

    text = server.get("/metrics").text
    samples = dict(line.split(" ") for line in text.splitlines() if not line.startswith("#"))
    families = re.findall(r"^# TYPE (\w+) (?:counter|gauge|summary)$", text, re.MULTILINE)
    assert {re.sub(r'(_count|\{quantile="[\d.]+"\})$', "", name) for name in samples} == set(families)
    assert all(float(value) >= 0 for value in samples.values())
    assert int(samples["sluice_prompt_tokens_total"]) == usage["prompt_tokens"]
    assert int(samples["sluice_generated_tokens_total"]) == usage["completion_tokens"]
    assert int(samples["sluice_memory_budget_bytes"]) == 1 << 30


def test_queued_requests_show_life_and_a_full_queue_refuses(endless: Start) -> None:
    server = endless("--parallel", 1, "--queue", 2, "--keep-alive", 0.01)
    with ExitStack() as waiting:
        with open_stream(server):
            server.wait_until(lambda status: status["scheduler"]["decoding"])
            streamed = waiting.enter_context(open_stream(server, max_tokens=2, stream_options={"include_usage": True}))
            opening, *signs = [next_chunk(streamed) for _ in range(3)]
            assert opening["choices"][0]["delta"]["role"] == "assistant"
            assert [(sign["choices"][0]["delta"], sign["usage"]["total_tokens"]) for sign in signs] == [({}, 0)] * 2

            connection = server.send("POST", CHAT, {"messages": user("Hi"), "max_tokens": 2})
            whole = waiting.enter_context(closing(connection)).getresponse()
            assert whole.read(2) == b"  "

            refusal = server.post(CHAT, {"messages": user("Hi")})
            assert error_of(refusal, 429)["type"] == "rate_limit_error"
            assert 0 < int(refusal.headers["Retry-After"]) <= 60
        assert streamed.read().endswith(b"data: [DONE]\n\n")
        assert Response.of(whole).json()["choices"][0]["finish_reason"] == "length"


def test_padded_response_that_fails_does_not_look_whole(endless: Start) -> None:
    server = endless("--keep-alive", 0.01)
    with closing(server.send("POST", CHAT, {"messages": user("Hi")})) as connection:
        response = connection.getresponse()
        assert server.stop() == 0
        with pytest.raises(http.client.IncompleteRead) as cut:
            response.read()
    assert json.loads(cut.value.partial)["error"]["code"] == "server_closing"


@pytest.mark.parametrize("streamed", [False, True])
def test_disconnect_stops_the_answer(endless: Start, streamed: bool) -> None:
    server = endless()
    with closing(server.send("POST", CHAT, {"messages": user("Hi"), "stream": streamed})):
        server.wait_until(lambda status: status["scheduler"]["decoding"])
    status = server.wait_until(lambda status: not status["scheduler"]["decoding"] and status["requests"]["cancelled"])
    assert status["requests"] == {"submitted": 1, "completed": 0, "cancelled": 1, "failed": 0}


def test_long_prompt_shows_life_and_a_retry_resumes_it(serve: Start) -> None:
    server = serve("demo", "--keep-alive", 0.01, "--chunk", 64)
    with open_stream(server, LONG_PROMPT) as response:
        assert [next_chunk(response)["choices"][0]["delta"] for _ in range(3)][1:] == [{}, {}]
        done = server.wait_until(lambda status: status["metrics"]["prompt_tokens"] >= 256)["metrics"]["prompt_tokens"]
        assert server.get("/v1/models").status == server.get("/health").status == 200
    server.wait_until(lambda status: status["requests"]["cancelled"])
    with open_stream(server, LONG_PROMPT, return_progress=True) as response:
        while "prompt_progress" not in (chunk := next_chunk(response)):
            pass
    assert done <= chunk["prompt_progress"]["cache"] < chunk["prompt_progress"]["total"] // 2


def exchange(server: Server, request: bytes) -> bytes:
    with server.connect() as connection, connection.makefile("rb") as reader:
        connection.sendall(request)
        return reader.read()


def test_connection_carries_several_requests_of_each_framing(demo_server: Server) -> None:
    body = b'{"content": "Hello"}'
    chunked = b"Transfer-Encoding: chunked\r\n\r\n5\r\n%s\r\nf\r\n%s\r\n0\r\n\r\n" % (body[:5], body[5:])
    requests = [
        b"HEAD /health HTTP/1.1\r\n\r\n",
        b"POST /tokenize HTTP/1.1\r\n" + chunked,
        b"POST /tokenize/ HTTP/1.1\r\nConnection: close\r\nExpect: 100-continue\r\nContent-Length: 20\r\n\r\n" + body,
    ]
    responses = exchange(demo_server, b"".join(requests)).split(b"HTTP/1.1 ")[1:]
    tokens = demo_server.post("/tokenize", body).text.encode()
    expected = [(b"200", b""), (b"200", tokens), (b"100", b""), (b"200", tokens)]
    assert [(response[:3], response.split(b"\r\n\r\n")[1]) for response in responses] == expected


def test_stream_to_an_http_1_0_proxy_is_not_chunked(demo_server: Server) -> None:
    body = json.dumps({"messages": user("Hi"), "stream": True, "max_tokens": 1})
    response = exchange(demo_server, f"POST {CHAT} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    assert re.fullmatch(rb"(data: .*\n\n)+", response.split(b"\r\n\r\n")[1])


def test_wrong_path_or_method_says_what_would_work(demo_server: Server) -> None:
    assert "must end in /v1" in error_of(demo_server.post("/chat/completions", {}), 404)["message"]
    assert error_of(demo_server.get("/v1/%ff%0a"), 404)["code"] == "not_found"
    response = demo_server.get(CHAT)
    assert (error_of(response, 405)["code"], response.headers["Allow"]) == ("method_not_allowed", "POST")
