"""The chat page: asking, stopping, branches, settings and the engine panel."""

import json
import re

from playwright.sync_api import expect

from tests.support.chat_page import FRANCE, PARIS


def test_the_page_comes_with_a_strict_policy(demo_server):
    response = demo_server.get("/")
    policy = dict(part.split(" ", 1) for part in response.headers["Content-Security-Policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert (policy["require-trusted-types-for"], policy["trusted-types"]) == ("'script'", "colour-worker")
    assert policy["script-src"] == policy["style-src"] == policy["font-src"] == policy["connect-src"] == "'self'"
    assert policy["img-src"] == "'self' data:"
    assert demo_server.get("/web/missing.js").status == 404


def test_a_conversation_with_folded_reasoning_survives_a_reload(tab):
    tab.ask("My name is Rosalind.")
    tab.page.reload()
    answer = tab.ask("What is my name?")
    expect(answer.locator(".answer")).to_have_text("Your name is Rosalind.")
    expect(answer.locator("footer")).to_contain_text("prompt tokens reused")
    expect(answer.locator(".thoughts")).to_be_hidden()
    answer.locator("summary").press("Enter")
    expect(answer.locator(".thoughts")).to_contain_text("They said Rosalind")
    expect(tab["#conversations .title"]).to_have_text(["My name is Rosalind."])


def test_settings_reach_the_model_and_belong_to_their_chat(tab):
    tab["#effort"].select_option("Thinking off")
    tab.button("Chat settings").click()
    tab.page.get_by_label("System prompt").fill("You are a helpful assistant.")
    tab.page.get_by_label("Top-p").fill("7")
    tab.button("Save").click()
    expect(tab["#settings-dialog :invalid[name=top_p]"]).to_be_visible()
    for label, value in {"Top-p": "0.5", "Temperature": "0", "Token limit": "3"}.items():
        tab.page.get_by_label(label).fill(value)
    tab.button("Save").click()
    answer = tab.ask(FRANCE)
    expect(answer.locator("footer")).to_contain_text("Cut off at this chat's token limit · demo · 3 tokens")
    expect(answer.locator("details")).to_be_hidden()

    tab.button("New chat").click()
    tab["#effort"].select_option("Low effort")
    tab.button("Chat settings").click()
    tab.button("Reset sampling").click()
    tab.button("Save").click()
    tab.ask("Thanks")
    tab.page.reload()
    tab.button(FRANCE).click()
    tab.ask("Thanks")
    first, second, third = tab.chat_requests
    for request in first, third:
        assert {"top_p": 0.5, "temperature": 0, "max_tokens": 3}.items() <= request.items()
        assert request["chat_template_kwargs"] == {"enable_thinking": False}
    assert (second["reasoning_effort"], second["chat_template_kwargs"]) == ("low", {"enable_thinking": True})
    assert not {"top_p", "temperature", "max_tokens"} & set(second)
    assert (
        first["messages"][0] == second["messages"][0] == {"role": "system", "content": "You are a helpful assistant."}
    )


def test_any_turn_is_edited_or_retried_and_every_branch_is_kept(tab):
    rosalind = ["My name is Rosalind.", "Nice to meet you, Rosalind!", "What is my name?", "Your name is Rosalind."]
    tab.ask(rosalind[0])
    tab.ask(rosalind[2])
    tab["#draft"].fill("a thought for later")
    tab.edit(tab["article.user"].first, FRANCE)
    tab.expect_texts(FRANCE, PARIS)
    assert tab.chat_requests[-1]["messages"] == [{"role": "user", "content": FRANCE}]
    expect(tab["#draft"]).to_have_value("a thought for later")
    tab.button("Previous version of the message").press("Enter")
    tab.expect_texts(*rosalind)
    expect(tab.button("Next version of the message")).to_be_focused()

    tab.button("Retry").first.click()
    tab.expect_texts(*rosalind[:2])
    tab.edit(tab.answer, "Hello there.")
    tab.ask("Thanks")
    assert [message["content"] for message in tab.chat_requests[-1]["messages"]] == [
        rosalind[0],
        "Hello there.",
        "Thanks",
    ]
    tab.page.reload()
    expect(tab[".versions:visible"]).to_have_text(["1 / 2", "3 / 3"])
    expect(tab["article.assistant"].first).to_contain_text("Edited by you")
    for _ in range(2):
        tab.button("Previous version of the answer").click()
    tab.expect_texts(*rosalind)


def test_the_context_meter_shows_the_servers_count_for_the_branch(open_tab, serve):
    server = serve("demo", "--max-context", 512, "--temperature", 0)
    tab = open_tab(server.url)
    for question in "My name is Rosalind.", "What is my name?":
        tab.ask(question)
    counts = []
    for request in tab.chat_requests:
        usage = server.post("/v1/chat/completions", {"messages": request["messages"]}).json()["usage"]
        counts.append(f"{usage['total_tokens']} of 512 tokens of context used")
    expect(tab["#context"]).to_have_attribute("title", counts[1])
    tab.button("Retry").first.click()
    expect(tab["#context"]).to_have_attribute("title", counts[0])


def test_the_end_stays_in_sight_until_the_reader_scrolls_away(tab):
    tab.hold_answers()
    tab.send("Go.")
    tab.feed_delta(content="Some more words in a row. " * 400 + "\n\nMiddle")
    expect(tab[".answer p"].nth(1)).to_be_in_viewport()
    tab.page.set_viewport_size({"width": 360, "height": 400})
    expect(tab[".answer p"].nth(1)).to_be_in_viewport()
    tab[".bubble"].scroll_into_view_if_needed()
    tab.feed_delta(content="\n\nLast")
    tab.finish()
    expect(tab[".bubble"]).to_be_in_viewport()
    tab.button("Go to the end").click()
    expect(tab[".answer p"].last).to_be_in_viewport()


def test_progress_reasoning_and_unfinished_code_show_as_they_come(tab):
    tab.hold_answers()
    tab.send("Go.")
    expect(tab.answer).to_contain_text("Waiting for the model")
    tab.feed({"choices": [], "prompt_progress": {"total": 9000, "cache": 1000, "processed": 3000, "time_ms": 40_000}})
    expect(tab[".waiting"]).to_have_text("Reading the prompt: 3,000 of 9,000 tokens · 1,000 reused · about 2 min left")
    tab.feed_delta(reasoning_content="Let me see")
    expect(tab["summary"]).to_have_text("Thinking… 3 words")
    line = 'data: {"choices": [{"delta": {"content": "First 🙂\\n\\n```py\\nx = 1"}}]}\r\n\r\n'.encode()
    cut = line.index("🙂".encode()) + 2
    tab.feed_bytes(line[:cut])
    tab.feed_bytes(line[cut:])
    expect(tab["pre"]).to_have_text("x = 1")
    tab[".answer p"].select_text()
    tab.feed_delta(content="0\n```\n\nLast")
    expect(tab[".answer :is(p, pre)"]).to_have_text(["First 🙂", "x = 10", "Last"])
    assert tab.page.evaluate("getSelection().toString()").strip() == "First 🙂"
    tab.finish("length")
    expect(tab.answer).to_contain_text("Cut off")


def test_stop_ends_the_servers_work(open_tab, serve):
    server = serve("demo")
    tab = open_tab(server.url)
    tab.send("7 " * 15_000)
    expect(tab[".waiting"]).to_contain_text("Reading the prompt")
    tab.button("Stop").click()
    expect(tab.answer).to_contain_text("Stopped")
    while (requests := server.status()["requests"])["cancelled"] + requests["completed"] + requests["failed"] == 0:
        tab.page.wait_for_timeout(100)
    assert requests["cancelled"] == 1


def test_a_stopped_answer_is_kept_and_a_failed_retry_makes_no_lasting_branch(tab):
    tab.hold_answers()
    tab.send(FRANCE)
    tab.feed_delta(content="The cap")
    expect(tab[".answer"]).to_have_text("The cap")
    tab.page.keyboard.press("Escape")
    tab.page.evaluate("held = null")
    tab.button("Retry").click()
    tab.feed({"error": {"message": "the disk went away"}})
    expect(tab.answer.get_by_role("alert")).to_have_text("the disk went away")
    expect(tab["#send"]).to_be_visible()
    tab.page.reload()
    tab.button("Retry").click()
    tab.expect_texts(FRANCE, PARIS)
    assert tab.chat_requests[-1]["messages"] == [{"role": "user", "content": FRANCE}]
    assert tab.saved_contents() == [[FRANCE, "The cap", PARIS]]


def test_an_answer_that_breaks_off_is_kept_and_marked(tab):
    tab.hold_answers()
    tab.send("One")
    tab.feed_delta(content="Half")
    tab.page.evaluate("held.close()")
    expect(tab.answer.get_by_role("alert")).to_contain_text("connection broke")
    expect(tab["#send"]).to_be_visible()
    tab.send("Two")
    tab.feed_delta(content="Quarter")
    while "Quarter" not in tab.saved_contents()[0]:
        tab.page.wait_for_timeout(200)
    tab.feed_delta(content="ly")
    expect(tab.answer).to_contain_text("Quarterly")
    tab.page.reload()
    expect(tab[".answer"]).to_have_text(["Half", "Quarterly"])
    expect(tab.answer).to_contain_text("Unfinished")
    assert tab.local_storage() == {}


def test_too_long_a_message_is_explained_and_given_back(tab):
    tab.submit("7" * 40_000)
    expect(tab["#composer .problem"]).to_have_text(re.compile(r"prompt is too long: \d+ tokens .* start a new chat"))
    expect(tab["#draft"]).to_have_value("7" * 40_000)
    tab.ask(FRANCE)
    assert tab.saved_contents() == [[FRANCE, PARIS]]
    expect(tab["#conversations .title"]).to_have_text([FRANCE])


def test_a_key_is_asked_for_and_a_stopped_server_is_reported(open_tab, serve):
    server = serve("demo", "--api-key", "sesame")
    tab = open_tab(server.url)
    tab["#key"].fill("barley")
    tab["#key"].press("Enter")
    expect(tab["#key-dialog"]).to_contain_text("refused that key")
    tab.page.keyboard.press("Escape")
    expect(tab["#activity"]).to_have_text("Needs an API key")
    tab.send(FRANCE)
    tab["#key"].fill("sesame")
    tab["#key"].press("Enter")
    expect(tab[".answer"]).to_have_text(PARIS)
    expect(tab["#send"]).to_be_visible()
    tab.page.reload()
    expect(tab["#model"]).to_have_text("demo")
    assert "sesame" not in json.dumps([tab.local_storage(), tab.table("chats")])
    expect(open_tab(server.url)["#key-dialog"]).to_be_visible()
    server.stop()
    expect(tab["#activity"]).to_have_text("Not connected")
    expect(tab.ask("Thanks").get_by_role("alert")).to_contain_text("cannot be reached")


def test_the_engine_panel_tells_what_is_used_from_what_is_allowed(open_tab, serve):
    server = serve("demo", "--expert-cache", "1M", "--cache-memory", "48M", "--memory", "2G")
    tab = open_tab(server.url)
    expect(tab["#speed"]).to_have_text("–")
    expect(tab["#model"]).to_have_text("demo")
    tab.ask("Tell me a story.")

    # The counts go on changing while the server prepares the next turn.
    def shows_the_experts(status):
        experts = status["experts"]
        assert 0 < experts["slots"] < experts["total"]
        hit_rate = f"{100 * experts['hits'] / (experts['hits'] + experts['misses']):.1f}%"
        return tab["#expert-facts dd"].all_inner_texts() == [f"{experts['slots']} of {experts['total']}", hit_rate]

    server.wait_until(shows_the_experts)
    expect(tab["#disk-facts dd"].last).to_have_text(re.compile(r"^[\d.,]+ MiB$"))
    expect(tab["#speed"]).to_have_text(re.compile(r"^[\d.,]+ tokens/s$"))
    expect(tab["#memory-facts dd"].first).to_have_text(re.compile(r"^[\d.]+ MiB of 2.0 GiB$"))
    expect(tab["#memory-facts dt"]).to_contain_text(["Dense weights", "Conversations", "Workspace", "Prefix cache"])
    expect(tab["#plan-facts dt"]).to_have_text(["Expert cache", "Prefix cache"])
    expect(tab["#plan"]).to_have_text("2.0 GiB")
    expect(tab["#reuse-facts dd"].nth(1)).to_have_text(re.compile(r"^[\d.]+ [KM]iB of 48.0 MiB$"))
    expect(tab["#plan-facts dt:has-text('Prefix cache') + dd"]).to_have_text("up to 48.0 MiB")
    assert "NaN" not in tab["#engine"].inner_html()
