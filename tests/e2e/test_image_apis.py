"""Images through every API, in questions and in tool results, good and bad."""

import itertools
import socket

import anthropic
import numpy as np
import ollama
import openai
import pytest
import typesafe_sdk as typesafe

from tests.support import image_files
from tests.support.command import size_text
from tests.support.image_files import (
    CHATS,
    QUESTION,
    RESULT,
    TALL,
    TALL_TOKENS,
    WIDE,
    WIDE_TOKENS,
    data_url,
    encoded,
    image_part,
    pattern,
    png,
    text_part,
)
from tests.support.server import Server

EXPECTED = image_files.expected()["chats"]
BAD_FILES = image_files.bad_files()
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
TOKENS = 4
unseen_names = (f"unseen {number}" for number in itertools.count())


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def user(*parts):
    return {"role": "user", "content": list(parts)}


def assistant(text):
    return {"role": "assistant", "content": text}


def unseen_image():
    return png(pattern(next(unseen_names), 330, 230))


def post_chat(server, messages, **fields):
    return server.post("/v1/chat/completions", {"messages": messages, "max_tokens": TOKENS} | NO_THINKING | fields)


def ask(server, messages, **fields):
    response = post_chat(server, messages, logprobs=True, top_logprobs=5, **fields)
    assert response.status == 200, response.text
    return response.json()


def first_logprobs(answer):
    return [entry["logprob"] for entry in answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"]]


def prompt_of(server, messages):
    return server.post("/apply-template", {"messages": messages}).json()["prompt"]


def encodings(server):
    return server.status()["images"]["encoded"]


# Each of these sends two files with a question, or with `in_result` the second as a tool's result, in the words of
# CHATS. It returns the prompt's tokens and the answer.


def through_chat(server, first, second, in_result):
    messages = [user(image_part(first), image_part(second), text_part(QUESTION))]
    if in_result:
        messages = [*CHATS["result"][:2], CHATS["result"][2] | {"content": [image_part(second), text_part(RESULT)]}]
    with openai.OpenAI(base_url=server.url + "/v1", api_key="unused") as client:
        answer = client.chat.completions.create(
            model="any", messages=messages, max_tokens=TOKENS, extra_body=NO_THINKING
        )
    return answer.usage.prompt_tokens, answer.choices[0].message.content


def input_image(file):
    return {"type": "input_image", "image_url": data_url(file)}


def respond(server, items, **fields):
    with openai.OpenAI(base_url=server.url + "/v1", api_key="unused") as client:
        return client.responses.create(input=items, max_output_tokens=TOKENS, reasoning={"effort": "none"}, **fields)


def through_responses(server, first, second, in_result):
    items = [user(input_image(first), input_image(second), {"type": "input_text", "text": QUESTION})]
    if in_result:
        output = [input_image(second), {"type": "input_text", "text": RESULT}]
        items = [
            CHATS["result"][0],
            {"type": "function_call", "call_id": "call_1", "name": "screenshot", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "call_1", "output": output},
        ]
    answer = respond(server, items)
    return answer.usage.input_tokens, answer.output_text


def through_anthropic(server, first, second, in_result):
    def block(file):
        return {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": encoded(file)}}

    messages = [user(block(first), block(second), text_part(QUESTION))]
    if in_result:
        messages = [
            CHATS["result"][0],
            assistant([{"type": "tool_use", "id": "call_1", "name": "screenshot", "input": {}}]),
            user({"type": "tool_result", "tool_use_id": "call_1", "content": [block(second), text_part(RESULT)]}),
        ]
    with anthropic.Anthropic(base_url=server.url, api_key="unused") as client:
        answer = client.messages.create(model="any", messages=messages, max_tokens=TOKENS)
        counted = client.messages.count_tokens(model="any", messages=messages).input_tokens
    assert counted == answer.usage.input_tokens + answer.usage.cache_read_input_tokens
    return counted, "".join(part.text for part in answer.content)


def through_ollama(server, first, second, in_result):
    messages = [{"role": "user", "content": QUESTION, "images": [first, second]}]
    if in_result:
        messages = [*CHATS["result"][:2], {"role": "tool", "content": RESULT, "images": [second]}]
    with ollama.Client(server.url) as client:
        answer = client.chat("any", messages, think=False, options={"num_predict": TOKENS})
    return answer.prompt_eval_count, answer.message.content


APIS = [through_chat, through_responses, through_anthropic, through_ollama]
REFUSALS = (openai.BadRequestError, anthropic.BadRequestError, ollama.ResponseError)


@pytest.mark.parametrize("name", CHATS)
def test_the_answer_starts_as_in_transformers(seeing_server, name):
    answer = ask(seeing_server, CHATS[name])
    assert answer["usage"]["prompt_tokens"] == EXPECTED[name]["prompt_tokens"]
    assert first_logprobs(answer) == pytest.approx(EXPECTED[name]["logprobs"], abs=0.01)


@pytest.mark.parametrize("name", CHATS)
@pytest.mark.parametrize("api", APIS)
def test_every_api_gives_the_same_answer(seeing_server, api, name):
    wanted = ask(seeing_server, CHATS[name])["choices"][0]["message"]["content"]
    assert api(seeing_server, WIDE, TALL, name == "result") == (EXPECTED[name]["prompt_tokens"], wanted)


@pytest.mark.parametrize("api", APIS)
def test_every_api_refuses_a_bad_image_from_the_user_but_not_from_a_tool(seeing_server, demo_server, api):
    with pytest.raises(REFUSALS, match="image 2 cannot be read: the PNG file is truncated"):
        api(seeing_server, WIDE, TALL[:-100], False)
    with pytest.raises(REFUSALS, match="image 1 cannot be read: the model has no vision tower"):
        api(demo_server, WIDE, TALL, False)
    for server, file in ((seeing_server, TALL[:-100]), (demo_server, TALL)):
        assert api(server, WIDE, file, True)[0] < EXPECTED["result"]["prompt_tokens"] - 50


def test_ollama_generates_from_images_and_lists_the_ability(seeing_server, demo_server):
    with ollama.Client(seeing_server.url) as client, ollama.Client(demo_server.url) as blind:
        answer = client.generate("any", QUESTION, images=[WIDE, TALL], think=False, options={"num_predict": TOKENS})
        assert ["vision" in one.show("any").capabilities for one in (client, blind)] == [True, False]
    assert (answer.prompt_eval_count, answer.response) == through_chat(seeing_server, WIDE, TALL, False)


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused_when_new_and_noted_when_replayed(seeing_server, name):
    file, cause = BAD_FILES[name]
    sent = [user(text_part("See"), image_part(file), text_part("here."))]
    refusal = post_chat(seeing_server, sent)
    assert (refusal.status, cause in refusal.json()["error"]["message"]) == (400, True)
    for between in ([], [assistant("Seen.")]):
        replayed = [*sent, *between, user(image_part(WIDE))]
        note = prompt_of(seeing_server, replayed).split("See\n")[1].split("\nhere.")[0]
        assert note.startswith("[An image was left out here, because ")
        assert cause in note
        assert ask(seeing_server, replayed)["usage"]["prompt_tokens"] > WIDE_TOKENS


def test_no_url_or_file_is_opened(seeing_server, tmp_path):
    (tmp_path / "wide.png").write_bytes(WIDE)
    with socket.create_server(("127.0.0.1", 0)) as own:
        own.setblocking(False)
        for url in (
            f"http://127.0.0.1:{own.getsockname()[1]}/a.png",
            f"file://{tmp_path}/wide.png",
            f"{tmp_path}/wide.png",
        ):
            refusal = post_chat(seeing_server, [user({"type": "image_url", "image_url": {"url": url}})])
            assert (refusal.status, "the server opens no URL or file" in refusal.text) == (400, True)
        with pytest.raises(BlockingIOError):
            own.accept()


def test_spellings_of_the_data(seeing_server):
    def tokens(part):
        return ask(seeing_server, [user(part)])["usage"]["prompt_tokens"]

    text = encoded(WIDE)
    wrapped = "\r\n".join(text[at : at + 76] for at in range(0, len(text), 76))
    for url in (text, "DATA:image/png;BASE64," + wrapped, text.replace("+", "-").replace("/", "_").rstrip("=")):
        assert tokens({"type": "image_url", "image_url": url}) == tokens(image_part(WIDE))
    assert "not valid base64" in post_chat(seeing_server, [user({"image_url": "data:image/png;base64,%"})]).text


def test_images_of_the_system_and_the_assistant_become_notes(seeing_server):
    messages = [{"role": role, "content": [image_part(WIDE)]} for role in ("system", "user", "assistant", "user")]
    prompt = prompt_of(seeing_server, messages)
    assert (prompt.count("<|image_pad|>"), prompt.count("[An image was left out")) == (2, 2)


def test_an_image_is_encoded_once_and_never_mistaken_for_another(seeing_server, serve, seeing):
    pixels = pattern(next(unseen_names), 320, 224)
    one = png(pixels)
    pixels[-8:, -8:] ^= 0x80
    other, before = png(pixels), encodings(seeing_server)
    question = [user(image_part(one), text_part("What is it?"))]
    first = ask(seeing_server, question)
    later = ask(seeing_server, [*question, assistant("A pattern."), user(text_part("And this?"), image_part(one))])
    assert later["usage"]["prompt_tokens_details"]["cached_tokens"] > WIDE_TOKENS
    moved = ask(seeing_server, [{"role": "system", "content": "Another start."}, *question])
    assert moved["usage"]["prompt_tokens_details"]["cached_tokens"] < WIDE_TOKENS
    assert encodings(seeing_server) == before + 1

    changed = [user(image_part(other), text_part("What is it?"))]
    second = ask(seeing_server, changed)
    assert encodings(seeing_server) == before + 2
    assert first_logprobs(first) != first_logprobs(second) == first_logprobs(ask(serve(seeing), changed))


def test_after_a_restart_the_prefix_cache_spares_the_encoding(serve, seeing):
    question = [user(image_part(TALL), text_part("What is it?"))]
    server = serve(seeing, "--temperature", 0, "--chunk", 32)
    first = ask(server, question)
    assert encodings(server) == 1
    assert server.stop() == 0
    server = serve(seeing, "--temperature", 0)
    assert first_logprobs(ask(server, question)) == first_logprobs(first)
    assert encodings(server) == 0


def test_stored_conversations_keep_their_images(seeing_server):
    file = unseen_image()
    first = respond(seeing_server, [user(input_image(file))])
    followed = respond(seeing_server, "Go on", previous_response_id=first.id)
    assert followed.usage.input_tokens_details.cached_tokens > WIDE_TOKENS

    # A session keeps only whole answers, which a stop string makes of this model's.
    turn = [user(image_part(unseen_image()))]
    stop = ask(seeing_server, turn)["choices"][0]["message"]["content"].strip().replace("�", "")[0]
    ask(seeing_server, turn, session_id="images", stop=stop)
    usage = ask(seeing_server, [user(text_part("Go on"))], session_id="images")["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] > WIDE_TOKENS


def test_too_many_images_are_too_long(seeing_server):
    for count in (200, 5000):
        refusal = post_chat(seeing_server, [user(*[image_part(png(pattern("dot", 1, 1)))] * count)])
        assert refusal.json()["error"]["code"] == "context_length_exceeded"


def test_a_flaw_that_shows_only_when_encoding_fails_once(seeing_server):
    """Its decoder would take more memory than checking a request may."""
    webp = (image_files.FOLDER / "lossy.webp").read_bytes()
    history = [user(image_part(webp[:26] + b"\xd0\x07" * 2 + webp[30:])), assistant("Seen."), user(text_part("Hi"))]
    assert (
        "2000 x 2000 pixels cannot be read: the WebP file cannot be decoded" in post_chat(seeing_server, history).text
    )
    assert ask(seeing_server, history)["usage"]["prompt_tokens"] < 100


def test_a_temporary_file_that_cannot_be_made_fails_once(sluice, seeing, tmp_path):
    history = [user(image_part(WIDE)), assistant("Seen."), user(text_part("Hi"))]
    with Server(sluice.with_environment(TMPDIR=tmp_path / "missing"), seeing) as server:
        assert "cannot create a temporary file" in post_chat(server, history).text
        assert "An image was left out" in prompt_of(server, history)
        (tmp_path / "missing").mkdir()
        assert ask(server, history[:1])["usage"]["prompt_tokens"] > WIDE_TOKENS


def test_ollama_images_of_another_shape_are_never_dropped(seeing_server):
    def chat(images):
        message = {"role": "user", "content": "Hi", "images": images}
        return seeing_server.post("/api/chat", {"messages": [message], "stream": False, "options": {"num_predict": 1}})

    assert chat(encoded(WIDE)).json()["prompt_eval_count"] > WIDE_TOKENS
    assert "cannot be read" in chat([{"data": encoded(WIDE)}]).text


def test_the_option_caps_the_tokens(serve, seeing):
    def tokens(server):
        return ask(server, [user(image_part(TALL))])["usage"]["prompt_tokens"]

    assert tokens(serve(seeing)) - tokens(serve(seeing, "--image-tokens", 24)) == TALL_TOKENS - 4 * 5
    off = serve(seeing, "--image-tokens", 0)
    assert "--image-tokens is 0" in post_chat(off, [user(image_part(TALL))]).text
    assert not off.status()["model"]["can_see"]


def test_an_image_at_the_cap_fits_the_smallest_budget(sluice, serve, seeing):
    options = ("--image-tokens", 700, "--max-request-size", "4M", "--max-connections", 4, "--threads", 1)
    budget = sluice.on("cpu").smallest_budget("--memory", "serve", seeing, "--port", 0, *options)
    server = serve(seeing, *options, "--memory", size_text(budget))
    assert ask(server, [user(image_part(png(pattern("large", 1024, 768))))])["usage"]["prompt_tokens"] > 650
    refusal = post_chat(server, [user(image_part(png(np.zeros((6000, 6000, 1), np.uint8))))])
    assert "of memory, and the budget leaves" in refusal.text
    assert server.status()["memory_actual"]["peak_bytes"] <= budget


def test_system_one_judges_images(seeing_server):
    def judge(file):
        with typesafe.TypeSafeClient(api_key="unused", base_url=seeing_server.url, timeout=120) as client:
            result = client.system_one({"photo": typesafe.Image(file)}, {"a": typesafe.Noul(instructions="Is it red?")})
        return result.answers["a"].noul, result.usage.input_tokens

    wide, tall = judge(WIDE), judge(TALL)
    assert wide[0] != tall[0]
    assert tall[1] - wide[1] == TALL_TOKENS - WIDE_TOKENS
    body = {"state": {"photo": "@"}, "questions": {"a": {"type": "noul", "instructions": "Is it red?"}}}
    plain = seeing_server.post("/v1/systemone", body | {"assets": {"@": {"data_base64": encoded(WIDE)}}})
    assert np.isclose(plain.json()["answers"]["a"]["noul"], wide[0])
    with pytest.raises(typesafe.TypeSafeUnprocessableEntityError, match="the PNG file is truncated"):
        judge(WIDE[:-100])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{}", "has no parts"),
        (b'--edge\r\nContent-Disposition: form-data; name="request"\r\n\r\n{}', "is truncated"),
        (b"--edge\r\n{}\r\n--edge--", "without a header"),
        (b'--edge\r\nContent-Disposition: form-data; filename="request"\r\n\r\n{}\r\n--edge--', "no part named"),
    ],
)
def test_a_broken_multipart_body_is_refused(seeing_server, body, cause):
    response = seeing_server.post("/v1/systemone", body, {"Content-Type": 'Multipart/form-data; Boundary="edge"'})
    assert (response.status, cause in response.text) == (422, True)
