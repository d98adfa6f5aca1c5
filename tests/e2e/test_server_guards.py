"""Who may call the server, and its limits on what they send."""

import http.client
import json
import os
import resource
import select
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import count, product

import openai
import pytest

from tests.support.chat_client import CHAT, error_of, open_stream, sdk, user
from tests.support.command import Sluice, size_text
from tests.support.heavy_requests import HEAVY_REQUESTS
from tests.support.server import Response, Server

Start = Callable[..., Server]


def response_on(connection: socket.socket) -> Response:
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        return Response.of(response)


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.:8000", "127.0.0.1:1", "[::1]:8000"])
def test_own_host_is_served(demo_server: Server, host: str) -> None:
    assert demo_server.get("/status", {"Host": host, "Origin": f"http://{host}"}).status == 200


@pytest.mark.parametrize("host", ["site.example", "localhost.site.example", "127.0.0.1.site.example:80", "192.0.2.1"])
def test_foreign_host_is_refused(demo_server: Server, host: str) -> None:
    response = demo_server.get("/health", {"Host": host, "Origin": f"http://{host}"})
    assert "--allowed-host" in error_of(response, 403)["message"]


@pytest.mark.parametrize(
    "origin", ["https://site.example", "null", "http://127.0.0.1:1", "file://", "https://app.example", "myapp://x"]
)
@pytest.mark.parametrize("method", ["POST", "OPTIONS"])
def test_foreign_origin_is_refused(demo_server: Server, method: str, origin: str) -> None:
    response = demo_server.request(method, CHAT, {"messages": user("Hi")}, {"Origin": origin})
    assert "--allowed-origin" in error_of(response, 403)["message"]
    assert "Access-Control-Allow-Origin" not in response.headers


@pytest.mark.parametrize(
    "origin", ["app://obsidian.md", "tauri://localhost", "vscode-webview://1a2b", "vscode-file://vscode-app"]
)
def test_desktop_apps_and_editors_are_let_in(demo_server: Server, origin: str) -> None:
    preflight = demo_server.request("OPTIONS", "/api/chat", headers={"Origin": origin})
    listing = demo_server.get("/api/tags", {"Origin": origin})
    assert (preflight.status, listing.status, listing.headers["Vary"]) == (204, 200, "Origin")
    assert preflight.headers["Access-Control-Allow-Origin"] == listing.headers["Access-Control-Allow-Origin"] == origin


def test_options_allow_other_hosts_and_origins(serve: Start) -> None:
    site = "https://site.example"
    server = serve("demo", "--allowed-host", "Box.example", "--allowed-origin", f"{site}/", "--api-key", "k")
    hosts = ["box.example:8000", "other.example"]
    assert [server.get("/health", {"Host": host}).status for host in hosts] == [200, 403]
    assert server.get("/health", {"Origin": f"{site}.other.example"}).status == 403

    asked = {"Origin": site, "Access-Control-Request-Headers": "authorization, x-extra"}
    preflight = server.request("OPTIONS", CHAT, headers=asked)
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "authorization, x-extra")
    refusal = server.get("/status", {"Origin": site})
    assert refusal.status == 401
    assert preflight.headers["Access-Control-Allow-Origin"] == refusal.headers["Access-Control-Allow-Origin"] == site


def test_api_key_guards_all_but_the_probes(sluice: Sluice) -> None:
    with Server(sluice.with_environment(SLUICE_API_KEY="sesame\r\n"), "demo") as server:
        assert server.get("/health").status == server.get("/ready").status == 200
        for path in ("/status", "/metrics", "/v1/models", "/v1/unknown"):
            assert error_of(server.get(path), 401)["code"] == "invalid_api_key"
        for key in ("sesam", "sesame!", "SESAME"):
            with sdk(server, key) as client, pytest.raises(openai.AuthenticationError):
                client.chat.completions.create(model="", messages=user("Hi"))
        for header in ({"Authorization": "bearer sesame"}, {"X-Api-Key": "sesame", "Authorization": "Bearer other"}):
            assert server.get("/status", header).status == 200
        assert "sesame" not in server.log()


def test_empty_key_is_not_taken_as_no_key(sluice: Sluice) -> None:
    assert "--api-key is empty" in sluice.error("serve", "demo", "--port", 0, "--api-key", " ")


@pytest.mark.parametrize(
    ("options", "warns"), [([], False), (["--host", "0.0.0.0"], True), (["--host", "0.0.0.0", "--api-key", "k"], False)]
)
def test_listening_beyond_loopback_without_a_key_warns(sluice: Sluice, options: list[str], warns: bool) -> None:
    # Without a model it ends at once, so nothing is ever served.
    output = sluice.with_environment(SLUICE_API_KEY="").attempt("serve", "./no-such-model", "--port", 0, *options)
    assert ("Warning" in output.stderr) == warns


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (b"", "not valid JSON"),
        (b'{"content": "a"} x', "not valid JSON"),
        (b'{"content": "\\', "not valid JSON"),
        (b'{"content": 1e999}', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"a":' + b"[" * 128, "128 levels"),
        (json.dumps(dict.fromkeys(range(4097))).encode(), "4096 keys"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_bad_json_is_refused(demo_server: Server, body: bytes, problem: str) -> None:
    assert problem in error_of(demo_server.post("/tokenize", body), 400)["message"]


def test_json_at_the_limits_is_taken(demo_server: Server) -> None:
    wide = json.dumps(dict.fromkeys(range(4096))).encode()
    body = b'{"content": "a", "wide": %s, "deep": %s}' % (wide, b"[" * 127 + b"]" * 127)
    assert demo_server.post("/tokenize", body).status == 200


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"\x16\x03\x01 hello\r\n\r\n", 400),
        (b"POST /tokenize HTTP/1.1\r\nContent-Length: 2\r\nContent-Length: 3\r\n\r\n{}", 400),
        (b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (b"POST /tokenize HTTP/1.1\r\nContent-Encoding: br\r\nContent-Length: 2\r\n\r\n{}", 415),
        (b"POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 99999999999999\r\n\r\n", 413),
        (b"GET /health HTTP/1.1\r\nCookie: " + b"a" * 40000, 431),
        (b"GET /health HTTP/1.1\r\n" + b"a: b\r\n" * 257 + b"\r\n", 431),
        (b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;" + b"a" * 40000, 431),
    ],
    ids=lambda value: value if isinstance(value, int) else len(value),
)
def test_bad_http_is_refused_without_waiting_for_more(demo_server: Server, request_bytes: bytes, status: int) -> None:
    with demo_server.connect() as connection:
        connection.sendall(request_bytes)
        assert error_of(response_on(connection), status)["message"]
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    ("schema", "limit"),
    [
        ({"enum": list(range(100_000))}, "100000 values"),
        ({"properties": {f"p{i}": {} for i in range(1001)}}, "1000 properties"),
        ({"anyOf": [{"const": i} for i in range(501)]}, "500 alternatives"),
        ({"pattern": "a" * 4097}, "4096 bytes"),
    ],
)
def test_schema_past_a_limit_is_refused(demo_server: Server, schema: object, limit: str) -> None:
    request = {"messages": user("Hi"), "response_format": {"type": "json_schema", "schema": schema}}
    assert limit in error_of(demo_server.post(CHAT, request), 400)["message"]


def test_body_size_limit(serve: Start) -> None:
    server = serve("demo", "--max-request-size", "1K")
    assert server.post("/tokenize", b'{"content": "a"}'.ljust(1024)).status == 200
    for size in (1025, 8 << 20):
        assert "--max-request-size" in error_of(server.post("/tokenize", b" " * size), 413)["message"]
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", "/tokenize", iter([b" " * 1000] * 2))
        assert connection.getresponse().status == 413


def test_slow_clients_are_dropped(speaker: Start) -> None:
    server = speaker(["on", " and " * 200], "--client-timeout", 0.5, end=None)
    with server.connect() as silent, server.connect() as head, server.connect() as body, open_stream(server):
        head.sendall(b"GET /health HTTP/1.1\r\nX-Slow: ")
        body.sendall(b"POST /tokenize HTTP/1.1\r\nContent-Length: 9999\r\n\r\n")
        for dripping in (head, body):
            while not select.select([dripping], [], [], 0.05)[0]:
                dripping.sendall(b" ")
            assert error_of(response_on(dripping), 408)["code"] == "request_timeout"
        assert silent.recv(1) == b""
        # The stream is open, but nobody reads it.
        server.wait_until(lambda status: status["requests"]["cancelled"])


def test_idle_connections_make_room_and_busy_ones_are_bounded_by_memory(speaker: Start) -> None:
    options = ("--max-connections", 4, "--client-timeout", 600, "--max-request-size", "4K", "--parallel", 1)
    server = speaker(["on", " and "], *options, end=None)
    with ExitStack() as clients:
        idle = [clients.enter_context(server.connect()) for _ in range(4)]
        for _ in range(3):
            clients.enter_context(open_stream(server))
        assert idle[0].recv(1) == b""
        # 8 MiB hold about 40 more.
        for taken in count():
            connection = server.send("POST", CHAT, {"messages": user("Hi"), "stream": True})
            clients.callback(connection.close)
            if (response := clients.enter_context(connection.getresponse())).status != 200:
                break
            assert taken < 64
        assert taken > 16
        assert server.get("/health").status == 200
        refusal = Response.of(response)
        assert (error_of(refusal, 503)["code"], refusal.headers["Retry-After"]) == ("server_busy", "3")


@pytest.mark.parametrize("free", [2, 30])
def test_idle_connections_make_room_when_descriptors_are_few(serve: Start, free: int) -> None:
    server = serve("demo", "--client-timeout", 600)
    descriptors = f"/proc/{server.process.pid}/fd"
    limit = len(os.listdir(descriptors)) + free
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (limit, limit))
    with ExitStack() as clients:
        idle = [clients.enter_context(server.connect()) for _ in range(free + 8)]
        assert server.post(CHAT, {"messages": user("Hi"), "max_tokens": 1}).status == 200
        assert idle[0].recv(1) == b""
        assert len(os.listdir(descriptors)) <= limit - free // 4


def test_a_low_soft_limit_on_descriptors_is_raised(serve: Start) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
    try:
        server = serve("demo", "--max-connections", 300)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    assert server.get("/health").status == 200
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (256 + 300 + 1024, hard)


def test_heavy_requests_stay_within_the_memory_ceiling(serve: Start, sluice: Sluice) -> None:
    options = ["--max-request-size", "2M", "--max-connections", 8, "--max-context", 256, "--threads", 1]
    budget = sluice.smallest_budget("--memory", "serve", "demo", "--port", 0, "--device", "cpu", *options)
    server = serve("demo", *options, "--memory", size_text(budget))

    def send_growing(kind: str) -> list[int]:
        path, make = HEAVY_REQUESTS[kind]
        return [server.post(path, make(size)).status for size in (20_000, 200_000, 2_000_000)]

    with ThreadPoolExecutor(2) as pool:
        statuses = {status for run in pool.map(send_growing, HEAVY_REQUESTS) for status in run}
    assert {200, 400, 413} <= statuses <= {200, 400, 413, 503}
    assert (
        server.wait_until(lambda status: not status["http"]["request_bytes"])["memory_actual"]["peak_bytes"] <= budget
    )


SETTINGS = """temperature seed stop stop_sequences max_tokens max_output_tokens tools tool_choice parallel_tool_calls
response_format output_config text format options reasoning reasoning_effort thinking think thinking_budget
chat_template_kwargs logprobs top_logprobs include stream_options system instructions context raw echo messages input
prompt content state questions timeout session_id previous_response_id"""
TEXT_ROUTES = ["/v1/completions", "/api/generate", "/tokenize"]
CHAT_ROUTES = [CHAT, "/v1/messages", "/v1/messages/count_tokens", "/v1/responses", "/api/chat", "/apply-template"]


def test_no_setting_of_any_type_breaks_the_server(speaker: Start) -> None:
    server = speaker(["Hi"])
    request = {"messages": user("Hi"), "input": "Hi", "prompt": "Hi", "content": "Hi", "stream": False}
    request |= {"state": "Hi", "questions": {"a": {"type": "noul"}}}
    values = ["odd", -1.5, [7], {"type": 7, "temperature": "hot", "format": 7}]
    for path in [*TEXT_ROUTES, *CHAT_ROUTES, "/v1/systemone", "/v1/judgments"]:
        for name, value in product(SETTINGS.split(), values):
            response = server.post(path, request | {name: value})
            assert response.status in (200, 400, 404, 422), (path, name, value, response.text)
