"""packaging/nginx.conf over two servers."""

import http.client
import json
import socket
import subprocess
import time
from contextlib import ExitStack, closing

import pytest

from tests.support.chat_client import CHAT, user
from tests.support.server import HANG_SECONDS, Response, Server

MAIN = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    include sluice.conf;
}
"""


class Cluster:
    def __init__(self, replicas, port):
        self.replicas, self.port = replicas, port

    def send(self, body, headers=None, source="127.0.0.1"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, HANG_SECONDS, (source, 0))
        connection.request("POST", CHAT, json.dumps(body), headers or {})
        return connection

    def post(self, body, **client):
        with closing(self.send(body, **client)) as connection:
            return Response.of(connection.getresponse())

    def counts(self, name="submitted"):
        return [replica.status()["requests"][name] for replica in self.replicas]


@pytest.fixture
def cluster(prefix, sluice, tmp_path):
    with ExitStack() as stack:
        homes = [sluice.with_environment(SLUICE_HOME=tmp_path / name) for name in "ab"]
        replicas = [stack.enter_context(Server(home, "demo", "--temperature", 0)) for home in homes]
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        text = (prefix / "share/sluice/nginx.conf").read_text()
        for given, free in ((8000, port), (8001, replicas[0].port), (8002, replicas[1].port)):
            assert f":{given};" in text
            text = text.replace(f":{given};", f":{free};")
        (tmp_path / "sluice.conf").write_text(text)
        (tmp_path / "nginx.conf").write_text(MAIN)
        command = ["/usr/sbin/nginx", "-p", tmp_path, "-c", tmp_path / "nginx.conf", "-e", "stderr"]
        nginx = stack.enter_context(subprocess.Popen(command))
        stack.callback(nginx.terminate)
        while not (tmp_path / "nginx.pid").exists():
            assert nginx.poll() is None
            time.sleep(0.02)
        yield Cluster(replicas, port)


def named(number):
    return {"headers": {"X-Session-Id": f"conversation-{number}"}}


def from_own_address(number):
    return {"source": f"127.0.0.{number + 2}"}


@pytest.mark.parametrize("client", [named, from_own_address])
def test_a_conversation_stays_on_the_server_that_holds_its_state(cluster, client):
    used = set()
    for number in range(40):
        before, messages, reusable = cluster.counts(), [], 0
        for text in (f"Hello, I am number {number}.", "What is the capital of France?", "Thanks!"):
            messages += user(text)
            reply = cluster.post({"messages": messages, "max_tokens": 60}, **client(number)).json()
            assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= reusable
            reusable = reply["usage"]["prompt_tokens"] - 8
            messages.append(reply["choices"][0]["message"])
        turns = [now - then for now, then in zip(cluster.counts(), before, strict=True)]
        assert sorted(turns) == [0, 3]
        used.add(turns.index(3))
        if len(used) == 2 and number >= 5:
            break
    assert used == {0, 1}


def test_conversations_move_when_their_server_stops(cluster):
    cluster.replicas[0].stop()
    assert {cluster.post({"messages": user("Hi"), "max_tokens": 1}, **named(n)).status for n in range(20)} == {200}


def test_streams_are_not_held_back_and_leaving_cancels(cluster):
    with closing(cluster.send({"messages": user("Rule 1 is kept. " * 400), "stream": True})) as connection:
        response = connection.getresponse()
        assert response.readline().startswith(b"data: ")
        response.close()
    while sum(cluster.counts("cancelled") + cluster.counts("completed") + cluster.counts("failed")) == 0:
        time.sleep(0.02)
    assert sum(cluster.counts("cancelled")) == 1


def test_the_servers_guards_and_limits_stay_as_they_are(cluster):
    body = {"messages": user("Hi"), "max_tokens": 1}
    assert cluster.post(body | {"padding": " " * (2 << 20)}).status == 200
    assert cluster.post(body, headers={"Origin": f"http://127.0.0.1:{cluster.port}"}).status == 200
    assert cluster.post(body, headers={"Host": "other.example"}).status == 403
