"""The config file, and what a command says as it starts."""

import re

import pytest

from tests.support.chat_client import CHAT, ask, error_of, user
from tests.support.paths import DEMO_CHECKPOINT
from tests.support.stored_models import store_speaker
from tests.support.terminal import ENTER, Terminal

CONFIG = """# Comment with [[[ and "
model = "quick"

[aliases]
quick = "acme/first"
Near = "../../home/models/acme/second"

[options]
max_context = 300
kv-bits = 8

[models.quick]
max_context = 200
"""


@pytest.fixture
def stored(sluice):
    return [store_speaker(sluice, name, f"I am {name}") for name in ("acme/first", "acme/second")]


def context(sluice, *arguments):
    return sluice.json("info", *arguments)["plan"]["context"]


def test_flags_outrank_a_models_options_and_those_the_general_ones(sluice, stored):
    sluice.write_config(CONFIG)
    assert [context(sluice, *name) for name in ((), ("QUICK",), ("acme/first",), (stored[0],), ("fir",))] == [200] * 5
    assert (context(sluice, "near"), context(sluice, "quick", "--max-context", 100)) == (300, 100)
    output = sluice.run("generate", "--chat", "--prompt", "Hi")
    assert output.stdout == "I am acme/first\n"
    assert "--kv-bits 8 changes" in output.stderr
    assert sluice.run("chat", stdin="Hi\n").stdout == "I am acme/first\n"


def test_a_server_follows_the_file_as_it_changes(sluice, stored, serve):
    sluice.write_config(CONFIG)
    server = serve(None)
    assert ask(server, model="gpt-5")["model"] == ask(server, model="quick")["model"] == "acme/first"
    assert server.status()["maximum_context_tokens"] == 200
    sluice.write_config(CONFIG.replace("300", "400").replace('"quick"', '"second"'))
    assert ask(server, model="gpt-5")["model"] == "acme/second"
    assert server.status()["maximum_context_tokens"] == 400


def test_an_error_in_the_file_stops_only_new_loads(sluice, stored, serve):
    sluice.write_config(CONFIG)
    server = serve(None)
    assert ask(server, model="quick")["model"] == "acme/first"
    sluice.write_config(CONFIG + "[half an edit")
    for name in ("acme/first", "quick", "quick:latest", "gpt-5"):
        assert ask(server, model=name)["model"] == "acme/first"
    assert server.get("/v1/models").json()["data"][0]["id"] == "acme/first"
    refusal = server.post(CHAT, {"model": "acme/second", "messages": user("Hi")})
    assert "config.toml is not valid TOML" in error_of(refusal, 500)["message"]
    sluice.write_config(CONFIG)
    assert ask(server, model="acme/second")["model"] == "acme/second"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_means_the_same(sluice, stored, encoding):
    sluice.write_config(CONFIG.strip().replace("\n", "\r\n").encode(encoding))
    assert context(sluice) == 200


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("model = demo", "is not valid TOML"),
        ('model = "a"\nmodel = "b"', "is not valid TOML"),
        ("model = 3", "must be a model's name"),
        ('memory = "4G"', "'memory' in .* is no setting"),
        ("options = 3", "must be a table"),
        ("[options]\nmemroy = 1", "'memroy' under .* is not an option; there are .*memory"),
        ("[options]\ntop_k = 1\ntop-k = 2", "is set twice"),
        ("[options]\ntemperature = -1", "'temperature' under .* must be a number from 0"),
        ("[options]\nmemory = 4", "'memory' under"),
        ("[models.qwen3.6-35b]\ntop_k = 1", "needs quotes"),
        ("[aliases]\nqwen3.6 = 'demo'", "needs quotes"),
        ("a = " + "[" * 9000, "deeper than the limit of 32"),
        ('a = ["""\n#"""", ' + "[" * 9000, "deeper than the limit of 32"),
        ("a = ['''it's''', " + "[" * 9000, "deeper than the limit of 32"),
        ('a = """\n' + "[" * 99 + '"""', "'a' in .* is no setting"),
        ("a" + ".a" * 9000 + " = 1", "deeper than the limit of 32"),
        ("#" * (2 << 20), "limit of 1 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named_with_its_place(sluice, text, cause):
    path = sluice.write_config(text)
    output = sluice.attempt("info", "demo")
    assert (output.status, str(path) in output.stderr) == (1, True)
    assert re.search(cause, output.stderr)


def test_start_up_takes_two_lines_unless_it_is_verbose(sluice):
    arguments = ("generate", "demo", "--prompt", "Hi", "--tokens", 1, "--memory", "1G", "--expert-cache", "1M")
    first, second, rest = sluice.on("cpu").run(*arguments).stderr.split("\n", 2)
    assert re.fullmatch(r"Running demo on CPU .*, with room for \d+ tokens\.", first)
    assert re.fullmatch(r"It takes about .* of the 1.00? GiB of memory that it may use; \d+% of its experts .*", second)
    assert rest.startswith("\nprefill")
    assert sluice.run(*arguments, "--verbose").stderr.startswith("model ")


def test_a_first_run_suggests_models_and_fetches_the_chosen_one(online, hub):
    listing = online.run().stdout
    assert re.search(r"reads at [\d.]+ GB/s\. Its disk reads at [\d.]+ GB/s", listing)
    name = "ibm-granite/granite-3.1-1b-a400m-instruct"
    number = re.search(rf"(\d)  {name} +2\.50? GiB +[\d.]+  ", listing)[1]
    assert hub.requests == []
    assert list((online.folder / "home").iterdir()) == []

    hub.publish(name, DEMO_CHECKPOINT)
    terminal = Terminal(online)
    try:
        terminal.wait_for("Type a number")
        terminal.type(number, ENTER)
        assert terminal.wait_for_exit() == 0
        assert f"sluice run {name}" in terminal.text
    finally:
        terminal.close()
    assert "Usage" in online.error(status=2)
