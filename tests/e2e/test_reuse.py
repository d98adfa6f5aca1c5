"""A prompt is processed once, whatever the client does between turns."""

import fcntl
import json
import os
import re
import shutil
import stat
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from signal import SIGKILL

import pytest

from tests.support.agent_scripts import CODE_WORD, QUESTION
from tests.support.chat_client import CHAT, ask, open_stream, tool, user
from tests.support.command import size_text
from tests.support.paths import ROOT
from tests.support.server import Server

GREEDY = {"temperature": 0, "max_tokens": 60, "logprobs": True, "top_logprobs": 5}
READ_FILE = tool("read_file", "Reads a file.", path={"type": "string"})


def prose(topic, sentences):
    return " ".join(f"Rule {number} of {topic} is kept." for number in range(sentences))


def system(text):
    return [{"role": "system", "content": text}]


SYSTEM = system(prose("the house", 40))


def say(server, messages, **fields):
    return ask(server, messages=messages, **GREEDY | fields)


def answer_of(reply):
    return reply["choices"][0]["message"]


def length(reply):
    return reply["usage"]["prompt_tokens"]


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def token_count(server, messages, **fields):
    """Of the messages alone, without the next turn's header."""
    prompt = server.post("/apply-template", {"messages": messages, "add_generation_prompt": False} | fields).json()
    return len(server.post("/tokenize", {"content": prompt["prompt"]}).json()["tokens"])


def system_length(server, **fields):
    """Up to the user's turn, which the template insists on."""
    prompt = server.post("/apply-template", {"messages": SYSTEM + user("Hi")} | fields).json()["prompt"]
    return len(server.post("/tokenize", {"content": prompt.split("<|im_start|>user")[0]}).json()["tokens"])


def wait_for_idle_work(server):
    """It prepares the next turn only once all that is bound for the disk is there."""
    return server.wait_until(lambda status: status["cache"]["answers_to_prepare"] == 0)


def cache_folder(sluice):
    return sluice.folder / "home/prefix-cache"


def state_files(sluice):
    return sorted((cache_folder(sluice) / "v2").iterdir())


@pytest.mark.parametrize("thinking", [True, False])
def test_later_turns_process_only_what_is_new(serve, thinking):
    server, messages = serve("demo"), SYSTEM + user("My name is Rosalind.")
    reply = say(server, messages, enable_thinking=thinking)
    assert cached(reply) == 0
    for text in ("What is the capital of France?", "What is my name?"):
        asked = token_count(server, messages)
        messages += [answer_of(reply), *user(text)]
        reply = say(server, messages, enable_thinking=thinking)
        assert cached(reply) > asked


def test_a_tool_round_reuses_the_call_and_the_next_question_the_turn_before_it(serve):
    server, messages = serve("demo"), user(QUESTION)
    call = say(server, messages, tools=[READ_FILE], max_tokens=200)
    result = f"The code word is {CODE_WORD}."
    messages += [
        answer_of(call),
        {"role": "tool", "tool_call_id": answer_of(call)["tool_calls"][0]["id"], "content": result},
    ]
    report = say(server, messages, tools=[READ_FILE], max_tokens=200)
    assert CODE_WORD in answer_of(report)["content"]
    assert cached(report) >= call["usage"]["total_tokens"] - 1

    later = say(server, [*messages, answer_of(report), *user("Thanks")], tools=[READ_FILE])
    assert cached(later) > token_count(server, user(QUESTION), tools=[READ_FILE])


def test_retries_edits_and_new_chats_resume_at_a_message_boundary(serve):
    server = serve("demo")
    history = [*SYSTEM, *user(prose("the garden", 20)), {"role": "assistant", "content": "Hello!"}]
    first = say(server, history + user("Tell me a story."))
    assert cached(say(server, history + user("Tell me a story."))) >= length(first) - 8
    assert cached(say(server, history + user("Count to 20."))) > token_count(server, history[:2])
    assert cached(say(server, SYSTEM + user("Who are you?"))) >= system_length(server)


def test_the_tools_are_reused_under_another_system_prompt(serve):
    server = serve("demo")
    bare = length(say(server, system("One.") + user("Hi")))
    tools = length(say(server, system("One.") + user("Hi"), tools=[READ_FILE])) - bare
    assert cached(say(server, system("Two.") + user("Hi"), tools=[READ_FILE])) >= 0.95 * tools


def test_a_changing_billing_line_costs_nothing(serve):
    server = serve("demo")

    def usage(mark):
        blocks = [f"x-anthropic-billing-header: cc_version=2.1; cch={mark};", SYSTEM[0]["content"]]
        request = {"system": [{"type": "text", "text": text} for text in blocks], "messages": user("Hi")}
        return server.post("/v1/messages", request | {"max_tokens": 1}).json()["usage"]

    first, second = usage("aaaaa"), usage("bbbbb")
    assert second["input_tokens"] + second["cache_read_input_tokens"] == first["input_tokens"]
    assert second["input_tokens"] <= 8


def test_side_requests_do_not_evict_the_conversation(serve):
    server = serve("demo", "--cache-memory", "4M", "--cache-disk", 0)
    messages = SYSTEM + user("Hello!")
    first = say(server, messages)
    for topic in range(8):
        say(server, system(prose(f"title {topic}", 4)) + user("Name this chat."), max_tokens=4)
    status = server.status()["cache"]
    assert status["checkpoints"] < 2 * 8, "nothing had to be evicted"
    assert status["memory_bytes"] <= status["memory_limit_bytes"]
    assert cached(say(server, [*messages, answer_of(first), *user("Thanks")])) >= system_length(server)


def test_a_reused_state_gives_the_logits_of_a_fresh_one(engine):
    opening = SYSTEM + user("My name is Rosalind.")
    messages = [*opening, {"role": "assistant", "content": "Hello, Rosalind."}, *user("What is my name?")]
    with Server(engine, "demo", "--cache-disk", 0) as server:
        cold = say(server, messages)
    with Server(engine, "demo") as server:
        say(server, opening)
        warm = say(server, messages)
    with Server(engine, "demo") as server:
        restarted = say(server, messages)
    assert cached(cold) == 0 < cached(warm) < cached(restarted)
    assert cold["choices"][0]["logprobs"]["content"]
    assert cold["choices"] == warm["choices"] == restarted["choices"]


def test_states_are_private_and_the_system_turn_outlives_a_kill(serve, sluice):
    server = serve("demo")
    say(server, SYSTEM + user("Hello!"))
    wait_for_idle_work(server)
    server.stop(SIGKILL)
    files = state_files(sluice)
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    assert stat.S_IMODE(files[0].parent.stat().st_mode) == 0o700
    server = serve("demo")
    assert cached(say(server, SYSTEM + user("Hello!"))) == system_length(server)


def result_of(call, text):
    return {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": text}


def without_reasoning(message):
    return {key: value for key, value in message.items() if key != "reasoning_content"}


# The template puts the parameter on lines of its own, so it never spells this call as the model does.
LONG_CALL = ["Let me look.", "</think>", f"<tool_call><function=read_file><parameter=path>{'x' * 900}</parameter>"]


@pytest.mark.parametrize("resend", [dict, without_reasoning])
def test_idle_time_prepares_the_next_tool_round(speaker, resend):
    server, messages = speaker([*LONG_CALL, "</function></tool_call>"]), user("y" * 6000)
    for _ in range(2):
        call = answer_of(say(server, messages, tools=[READ_FILE]))
        assert call["reasoning_content"]
        wait_for_idle_work(server)
        messages += [resend(call), result_of(call, "Empty.")]
    history = token_count(server, messages[:-1], tools=[READ_FILE])
    assert history > 8000
    assert cached(say(server, messages, tools=[READ_FILE])) == history


def test_idle_time_prepares_a_turn_that_drops_the_reasoning_of_a_whole_tool_loop(speaker):
    server, messages = speaker(["Enough.", "</think>", "z" * 500]), user("Read them all.")
    for number in range(4):
        function = {"name": "read_file", "arguments": "{}"}
        call = {"role": "assistant", "reasoning_content": "Next.", "content": ""}
        call["tool_calls"] = [{"id": str(number), "type": "function", "function": function}]
        messages += [call, result_of(call, "y" * 1700)]
    messages.append(answer_of(say(server, messages, tools=[READ_FILE])))
    assert wait_for_idle_work(server)["cache"]["prepared_tokens"] > 7000
    say(server, user("Name this chat."), max_tokens=1)
    reply = say(server, messages + user("Thanks"), tools=[READ_FILE])
    assert length(reply) > 8000
    assert cached(reply) >= 0.98 * length(reply)


@pytest.mark.parametrize("resend", [dict, without_reasoning])
def test_an_answer_does_not_depend_on_what_the_server_has_seen(serve, resend):
    flagged = tool("read_file", "Reads a file.", path={"enum": ["probe.txt"]}, all={"type": "boolean"})
    fields = {"tools": [flagged]}
    seasoned, fresh = serve("demo"), serve("demo", "--cache-disk", 0)
    forced = {"tool_choice": "required", "parallel_tool_calls": False, "max_tokens": 200}
    call = answer_of(say(seasoned, user(QUESTION), **fields | forced))
    assert call["reasoning_content"]
    wait_for_idle_work(seasoned)
    messages = [*user(QUESTION), resend(call), result_of(call, f"The code word is {CODE_WORD}.")]
    warm, cold = say(seasoned, messages, **fields), say(fresh, messages, **fields)
    assert cached(cold) == 0 < cached(warm)
    assert (length(warm), warm["choices"][0]["logprobs"]) == (length(cold), cold["choices"][0]["logprobs"])
    assert answer_of(warm)["reasoning_content"] == answer_of(cold)["reasoning_content"]


@pytest.mark.parametrize("states_in_memory", [1, 2, 100])
def test_a_hundred_tool_rounds_write_little_and_outlive_a_restart(serve, sluice, states_in_memory):
    smallest = sluice.smallest_budget("--cache-memory", "serve", "demo", "--port", 0)
    options = ("--cache-memory", size_text(states_in_memory * smallest))
    server, messages = serve("demo", *options), SYSTEM + user(QUESTION)
    call = {"role": "assistant", "content": ""}
    call["tool_calls"] = [{"id": "1", "type": "function", "function": {"name": "read_file", "arguments": "{}"}}]
    for number in range(100):
        messages += [call, result_of(call, str(number))]
        last = say(server, messages, tools=[READ_FILE], max_tokens=2)
        if number % 25 == 0:
            wait_for_idle_work(server)
    before_stop = wait_for_idle_work(server)["cache"]["disk_bytes"]
    written = int(re.search(r"wchar: (\d+)", Path(f"/proc/{server.process.pid}/io").read_text())[1])
    assert server.stop() == 0
    written += sum(path.stat().st_size for path in state_files(sluice)) - before_stop
    states, pages = (
        [path.stat().st_size for path in state_files(sluice) if path.suffix == end] for end in (".state", ".page")
    )
    assert len(pages) < 2 * length(last) / 64, "one spelling for another round, and one for another question"
    assert written - sum(pages) < 100 * 2 * states[0] / 20, "a twentieth of two states for each round"
    assert cached(say(serve("demo", *options), messages, tools=[READ_FILE], max_tokens=1)) >= length(last) - 8


def test_no_disk_space_means_no_files(serve, sluice):
    server = serve("demo", "--cache-disk", 0)
    assert say(server, user("Hello!"), max_tokens=200)["choices"][0]["finish_reason"] == "stop"
    assert server.stop() == 0
    assert not cache_folder(sluice).exists()


def test_servers_share_their_states_and_the_disk_limit(serve, sluice):
    servers = [serve("demo", "--cache-disk", "4M") for _ in range(2)]
    first = say(servers[0], SYSTEM + user("Hello!"))
    wait_for_idle_work(servers[0])
    assert cached(say(servers[1], SYSTEM + user("Hello!"))) >= system_length(servers[1]) > cached(first)
    for topic in range(8):
        say(servers[topic % 2], system(prose(f"topic {topic}", 20)) + user("Hi"))
    assert [server.stop() for server in servers] == [0, 0]
    assert 2 << 20 < sum(path.stat().st_size for path in cache_folder(sluice).glob("*/*")) <= 4 << 20


def test_the_disk_limit_holds(serve, sluice):
    server = serve("demo", "--cache-disk", "3M")
    for topic in range(4):
        say(server, system(prose(f"topic {topic}", 20)) + user("Hi"), max_tokens=1)
    assert server.stop() == 0
    assert 1 << 20 < sum(path.stat().st_size for path in state_files(sluice)) <= 3 << 20


def test_state_is_never_used_for_another_model(serve, sluice):
    model = shutil.copytree(ROOT / "models/demo", sluice.folder / "model")

    def reused(name):
        server = serve(name)
        reply = say(server, SYSTEM + user("Hello!"), max_tokens=1)
        assert server.stop() == 0
        return cached(reply)

    assert reused(model) == 0
    assert reused(model) > 0
    sluice.run("pack", model, "coarse", "--experts", 3)
    assert reused("coarse") == 0

    config = model / "config.json"
    config.write_text(config.read_text().replace('"rope_theta": 1', '"rope_theta": 2'))
    assert reused(model) == 0

    with max(model.glob("*.safetensors")).open("r+b") as weights:
        weights.seek(-1, 2)
        weights.write(b"\x01")
    assert reused(model) == 0


def has_open(pid, paths):
    with suppress(FileNotFoundError):
        return paths <= {link.readlink() for link in Path(f"/proc/{pid}/fd").iterdir()}
    return False


def test_a_model_that_is_swapped_while_it_loads_leaves_no_states_to_its_successor(serve, sluice):
    model, successor = (shutil.copytree(ROOT / "models/demo", sluice.folder / name) for name in ("model", "successor"))
    reader, writer = os.pipe()
    # With no room on standard error, the server stops at its first words, which come after it has opened the weights.
    os.write(writer, b"." * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    command = sluice.command_line("serve", model, "--port", 0, "--threads", 1, "--device", "cpu")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=writer, env=sluice.environment(), text=True) as old:
        try:
            # Before it loads the model, it has the weights open for a moment to describe them.
            times_open = 0
            while times_open < 25:
                assert old.poll() is None
                times_open = times_open + 1 if has_open(old.pid, set(model.glob("*.safetensors"))) else 0
                time.sleep(0.02)
            model.rename(sluice.folder / "retired")
            successor.rename(model)
            os.read(reader, 1 << 20)
            with closing(HTTPConnection(old.stdout.readline().split("//")[-1].strip())) as connection:
                connection.request("POST", CHAT, json.dumps({"messages": SYSTEM + user("Hello!"), "max_tokens": 1}))
                assert connection.getresponse().status == 200
        finally:
            old.terminate()
    os.close(reader)
    os.close(writer)
    assert state_files(sluice)
    assert cached(say(serve(model), SYSTEM + user("Hello!"), max_tokens=1)) == 0


def test_a_disconnect_stops_the_prompt_and_keeps_its_finished_chunks(serve):
    server = serve("demo", "--chunk", 128)
    text = prose("the long road", 1500)
    with open_stream(server, text):
        server.wait_until(lambda status: status["metrics"]["prompt_tokens"] >= 256)
    done = server.wait_until(lambda status: status["requests"]["cancelled"] == 1)["metrics"]["prompt_tokens"]
    assert done < token_count(server, user(text))
    with open_stream(server, text):
        assert server.wait_until(lambda status: status["cache"]["lookups"] == 2)["cache"]["reused_tokens"] == done


def test_many_conversations_stay_within_the_memory_budget(serve, sluice):
    options = ("--max-context", 2048, "--device", "cpu", "--threads", 1, "--port", 0, "--max-request-size", "256K")
    budget = sluice.smallest_budget("--memory", "serve", "demo", *options, "--max-connections", 4)
    server = serve("demo", *options, "--max-connections", 4, "--memory", size_text(budget))
    chats = [system(prose(f"chat {number}", 30)) + user("Hi") for number in range(24)]
    for messages in chats:
        say(server, messages, max_tokens=2)
    assert cached(say(server, chats[0], max_tokens=2)) > 0
    status = wait_for_idle_work(server)
    assert status["cache"]["disk_bytes"] > 10 << 20
    assert status["memory_actual"]["peak_bytes"] <= budget


def test_state_is_never_used_under_another_number_of_experts(serve):
    for options in ((), ("--experts-per-token", 3)):
        server = serve("demo", *options)
        assert cached(say(server, SYSTEM + user("Hello!"), max_tokens=1)) == 0
        assert server.stop() == 0
