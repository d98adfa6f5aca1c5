"""Runs a real coding agent through `sluice launch`, and writes what it asked and was told to FOLDER/run.json.

test_agents.py starts this in a network namespace that has only loopback:
python -m tests.witness.agent_runs PROGRAM SCENARIO FOLDER
"""

import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.agent_scripts import CODE_WORD, QUESTION, THOUGHTS, call
from tests.support.command import Sluice
from tests.support.paths import BINARY
from tests.support.scripted_models import write_speaker
from tests.support.server import Server

ANSWER = "The kettle is on."
KEY = "sesame"
CONTEXT = 200_000  # The scripted model takes a token for each byte.
TOOL_ROUNDS = 3
HANG_SECONDS = 600

# Each names another provider, on a port of the namespace where nothing listens.
OWN_SETTINGS = {
    "claude": (
        ".claude/settings.json",
        json.dumps({"model": "opus", "env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "ANTHROPIC_AUTH_TOKEN": "x"}}),
    ),
    "codex": (
        ".codex/config.toml",
        'model = "other"\nmodel_provider = "other"\ncheck_for_update_on_startup = false\n'
        '[analytics]\nenabled = false\n[model_providers.other]\nname = "Other"\nbase_url = "http://127.0.0.1:9/v1"\n',
    ),
}
CODEX_EXEC = ["exec", "--skip-git-repo-check"]
FIRST_TURN = {"claude": ["-p", QUESTION], "codex": [*CODEX_EXEC, QUESTION]}
NEXT_TURN = {"claude": ["--continue", "-p", "Thanks"], "codex": [*CODEX_EXEC, "resume", "--last", "Thanks"]}


class Recorder(ThreadingHTTPServer):
    """Passes requests on to the server unchanged."""

    def __init__(self, target: Server) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = target
        self.exchanges: list[dict] = []
        self.has_seen_enough = threading.Event()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Relay(BaseHTTPRequestHandler):
    server: Recorder

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        response = self.server.target.request(self.command, self.path, body, headers)
        if self.command == "POST":
            streamed = response.headers.get_content_type() == "text/event-stream"
            answer = [data for _, data in response.events()] if streamed else [response.json()]
            exchange = {"path": self.path, "request": json.loads(body), "status": response.status, "answer": answer}
            self.server.exchanges.append(exchange)
            if len(self.server.exchanges) == TOOL_ROUNDS:
                self.server.has_seen_enough.set()
        self.send_response(response.status)
        self.send_header("Content-Type", response.headers["Content-Type"])
        self.end_headers()
        self.wfile.write(response.text.encode())

    do_GET = do_HEAD = do_POST


def main(program: Path, scenario: str, folder: Path) -> None:
    agent = program.name
    home, work = folder / "user", folder / "work"
    work.mkdir()
    (work / "probe.txt").write_text(f"The code word is {CODE_WORD}.\n")
    settings_path, settings = home / OWN_SETTINGS[agent][0], OWN_SETTINGS[agent][1]
    settings_path.parent.mkdir(parents=True)
    settings_path.write_text(settings)
    environment = {"HOME": str(home), "PATH": f"{program.parent}:/usr/bin:/bin", "SLUICE_API_KEY": KEY}

    reading = {
        "claude": call("Read", file_path=[str(work / "probe.txt")]),
        "codex": call("exec_command", cmd=["cat probe.txt"]),
    }
    model = write_speaker(folder / "scripted", [*THOUGHTS, *(reading[agent] if scenario == "tools" else [ANSWER])])
    with Server(Sluice(BINARY, folder), model, "--api-key", KEY, "--max-context", CONTEXT) as server:
        recorder = Recorder(server)
        launch = [BINARY, "launch", agent, "--url", f"127.0.0.1:{recorder.server_port}", "--"]
        options = {"cwd": work, "env": environment, "stdin": subprocess.DEVNULL}
        printed = []
        if scenario == "tools":
            # This model calls the tool for ever.
            with subprocess.Popen([*launch, *FIRST_TURN[agent]], start_new_session=True, **options) as process:
                threading.Thread(target=lambda: (process.wait(), recorder.has_seen_enough.set()), daemon=True).start()
                recorder.has_seen_enough.wait(HANG_SECONDS)
                if process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)
        else:
            for turn in (FIRST_TURN, NEXT_TURN):
                printed.append(
                    subprocess.check_output([*launch, *turn[agent]], timeout=HANG_SECONDS, text=True, **options)
                )
        exchanges = recorder.exchanges[:TOOL_ROUNDS]
    result = {"exchanges": exchanges, "printed": printed, "settings": [settings, settings_path.read_text()]}
    (folder / "run.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
