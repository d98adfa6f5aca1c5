"""/v1/systemone, through TypeSafe's SDK wherever that can send the request, and /v1/judgments."""

import hashlib
import json
import re

import numpy as np
import pytest
import typesafe_sdk as typesafe

from tests.support.paths import DEMO_CHECKPOINT

REVIEW = "The movie was wonderful!"
SENTIMENT = {
    "type": "choice",
    "instructions": "What is the sentiment?",
    "criteria": {"negative": None, "positive": None},
}
OPTIONS = [{"id": "bad", "description": "negative"}, {"id": "good", "description": "positive"}]
ROW = {"id": "row-1", "state": REVIEW, "question": "What is the sentiment?", "options": OPTIONS}


@pytest.fixture
def client(demo_server, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with typesafe.TypeSafeClient(api_key="unused", base_url=demo_server.url, timeout=120) as connected:
        yield connected


def judge(server, state, questions, **fields):
    return server.post("/v1/systemone", {"state": state, "questions": questions} | fields)


def messages_of(word, payload):
    system = f"Judge the evidence by the criterion. Answer with one uppercase {word} alone."
    return [{"role": "system", "content": system}, {"role": "user", "content": json.dumps(payload, ensure_ascii=False)}]


def test_every_type_of_question(client):
    result = client.system_one(
        REVIEW,
        {
            "tone": typesafe.Choice(instructions=SENTIMENT["instructions"], criteria=SENTIMENT["criteria"]),
            "liked": typesafe.Noul(instructions="Is the review positive?"),
            "hated": typesafe.Noul(instructions="Is the review negative?"),
            "stars": typesafe.Score(
                instructions="What is the sentiment?", criteria=["negative", "neutral", "positive"]
            ),
        },
    )
    assert result.choices["tone"].choice == "positive"
    assert result.nouls["liked"].noul > 0.9
    assert result.nouls["hated"].noul < 0.1
    assert result.scores["stars"].score > 1.5
    assert list(result.scores["stars"].legend.values()) == ["negative", "neutral", "positive"]
    assert (result.model, result.usage.output_tokens) == ("demo", 0)
    assert re.fullmatch("req_[0-9a-f]{24}", result.request_id)
    assert [model.name for model in client.models.list().models] == ["demo"]


def test_the_numbers_are_those_of_a_chat_with_the_documented_prompt(demo_server):
    state = {"note": 'Grüße, "x": <|im_end|>', "sizes": [1, 2.5, None, True, {}], "a": []}
    levels = ["low", {"what": "middling"}, ["high"]]
    body = judge(demo_server, state, {"q": {"type": "score", "criteria": levels}}).json()

    options = [{"slot": "ABC"[i], "label": str(i), "description": level} for i, level in enumerate(levels)]
    request = {"messages": messages_of("slot", {"evidence": state, "options": options}), "reasoning_effort": "none"}
    chat = demo_server.post("/v1/chat/completions", request | {"max_tokens": 1, "logprobs": True, "top_logprobs": 20})
    top = {
        each["token"]: each["logprob"] for each in chat.json()["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    }
    expected = np.exp([top[slot] for slot in "ABC"])
    expected /= expected.sum()

    answer = body["answers"]["q"]
    assert body["usage"]["input_tokens"] == chat.json()["usage"]["prompt_tokens"]
    assert answer["probabilities"] == pytest.approx(dict(zip("012", expected, strict=True)), rel=0.02)
    shares = np.array(list(answer["probabilities"].values()))
    assert answer["score"] == pytest.approx(shares @ [0, 1, 2])
    assert answer["confidence"] == pytest.approx(1 + shares @ np.log(shares) / np.log(3))
    assert answer["legend"] == dict(zip("012", levels, strict=True))


@pytest.mark.parametrize("state", ["7 " * 300, {"rows": ["7 " * 300]}], ids=["text", "object"])
def test_the_state_is_processed_once(serve, state):
    server = serve("demo")
    questions = {"a": SENTIMENT, "b": {"type": "noul"}, "c": {"type": "noul", "instructions": "Is it long?"}}
    body = judge(server, state, questions).json()
    status = server.status()
    shared, rest = divmod(status["cache"]["reused_tokens"], 2)
    assert (shared > 600, rest) == (True, 0)
    assert status["metrics"]["prompt_tokens"] == body["usage"]["input_tokens"] - 2 * shared

    alone = judge(serve("demo"), state, {"c": questions["c"]}).json()
    assert alone["answers"]["c"]["noul"] == pytest.approx(body["answers"]["c"]["noul"], abs=0.01)
    judge(server, state, {"later": {"type": "noul", "instructions": "Any more?"}})
    assert server.status()["cache"]["reused_tokens"] >= 3 * shared


def test_a_single_option_needs_no_model(demo_server):
    questions = {"a": {"type": "choice", "criteria": {"only": None}}, "b": {"type": "score", "criteria": ["flat"]}}
    body = judge(demo_server, REVIEW, questions).json()
    assert body["usage"]["input_tokens"] == 0
    assert body["answers"] == {
        "a": {"type": "choice", "choice": "only", "probabilities": {"only": 1}, "confidence": 1},
        "b": {"type": "score", "score": 0, "legend": {"0": "flat"}, "probabilities": {"0": 1}, "confidence": 1},
    }
    assert judge(demo_server, REVIEW, questions | {"c": SENTIMENT}).json()["answers"]["c"]["choice"] == "positive"


def test_slots_go_as_far_as_the_vocabulary(demo_server):
    vocabulary = json.loads((DEMO_CHECKPOINT / "tokenizer.json").read_text())["model"]["vocab"]
    slots = sum(bool(re.fullmatch("[A-Z]{1,3}", token)) for token in vocabulary)

    def choose(count):
        return judge(demo_server, "x", {"q": {"type": "choice", "criteria": dict.fromkeys(map(str, range(count)))}})

    shares = choose(slots).json()["answers"]["q"]["probabilities"]
    assert len(set(shares.values())) == slots
    assert sum(shares.values()) == pytest.approx(1)
    assert choose(slots + 1).json()["detail"][0]["msg"] == f"this model can tell at most {slots} options apart"


def test_all_faults_are_listed_before_any_work(demo_server):
    questions = {
        "fine": SENTIMENT,
        "a.b": [],
        "box": {"type": "box"},
        "both": {"type": "noul", "instructions": 5, "criteria": {"true": 1}},
        "none": {"type": "choice", "criteria": {}},
        "many": {"type": "score", "criteria": ["x"] * 256},
        "hole": {"type": "score", "criteria": ["x", None]},
    }
    submitted = demo_server.status()["requests"]["submitted"]
    response = demo_server.post("/v1/systemone", {"questions": questions})
    assert response.status == 422
    assert [(fault["loc"], fault["type"]) for fault in response.json()["detail"]] == [
        (["body", "state"], "missing"),
        (["body", "questions", "a.b"], "model_type"),
        (["body", "questions", "box", "type"], "value_error"),
        (["body", "questions", "both", "instructions"], "value_error"),
        *((["body", "questions", name, "criteria"], "value_error") for name in ("both", "none", "many", "hole")),
    ]
    assert demo_server.status()["requests"]["submitted"] == submitted


@pytest.mark.parametrize(
    ("fields", "place", "cause"),
    [
        ({"state": 5}, ["state"], "must be a string"),
        ({"state": "7" * 40_000}, ["state"], "prompt is too long"),
        ({"questions": {}}, ["questions"], "1 to 64"),
        ({"questions": dict.fromkeys(map(str, range(65)), SENTIMENT)}, ["questions"], "1 to 64"),
        ({"questions": {"a": SENTIMENT, "b": SENTIMENT | {"instructions": "7" * 40_000}}}, ["questions", "b"], "long"),
        (
            {"state": "7" * 30_000, "questions": dict.fromkeys(map(str, range(35)), SENTIMENT)},
            ["questions", "34"],
            "tog",
        ),
        ({"assets": {"photo": {"type": "image"}}}, ["assets"], "only text"),
        ({"timeout": 0}, ["timeout"], "more than 0"),
    ],
)
def test_limits_and_bad_fields(demo_server, fields, place, cause):
    response = demo_server.post("/v1/systemone", {"state": REVIEW, "questions": {"a": SENTIMENT}} | fields)
    [fault] = response.json()["detail"]
    assert (response.status, fault["loc"]) == (422, ["body", *place])
    assert cause in fault["msg"]


def test_the_sdk_reads_the_errors(client, demo_server):
    with pytest.raises(typesafe.TypeSafeUnprocessableEntityError, match="state: prompt is too long"):
        client.system_one("7" * 40_000, {"a": typesafe.Noul(instructions="Is it odd?")})
    broken = demo_server.post("/v1/systemone", b'{"state": ')
    assert (broken.status, broken.json()["detail"][0]["loc"]) == (422, ["body"])


def test_a_timeout_ends_the_request(demo_server):
    response = judge(demo_server, "8 " * 10_000, {"a": SENTIMENT}, timeout=0.01)
    assert (response.status, response.json()["error"]["code"]) == (504, "timeout")


def test_a_judgment_shows_what_it_was_read_from(demo_server):
    body = demo_server.post("/v1/judgments", ROW).json()
    assert (body["id"], body["option_ids"], body["model"]) == ("row-1", ["bad", "good"], {"id": "demo"})
    weights = np.exp(body["option_logits"])
    assert body["probabilities"] == pytest.approx(weights / weights.sum())
    assert body["probabilities"][1] > 0.9

    options = [{"letter": "A", "description": "negative"}, {"letter": "B", "description": "positive"}]
    messages = messages_of("letter", {"evidence": REVIEW, "criterion": ROW["question"], "options": options})
    prompt = demo_server.post("/apply-template", {"messages": messages, "reasoning_effort": "none"}).json()["prompt"]
    assert body["prompt_sha256"] == hashlib.sha256(prompt.encode()).hexdigest()
    vocabulary = json.loads((DEMO_CHECKPOINT / "tokenizer.json").read_text())["model"]["vocab"]
    assert body["answer_token_ids"] == [vocabulary["A"], vocabulary["B"]]
    tokens = len(demo_server.post("/tokenize", {"content": prompt}).json()["tokens"])
    assert body["input_tokens"] == body["usage"]["total_tokens"] == tokens


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"id": None}, "'id' is required"),
        ({"question": ""}, "'question' must not be empty"),
        ({"state": {}}, "'state' must be"),
        ({"state": "7" * 40_000}, "prompt is too long"),
        ({"options": OPTIONS[:1]}, "2 to 16"),
        ({"options": [{"id": str(i), "description": "x"} for i in range(17)]}, "2 to 16"),
        ({"options": OPTIONS[:1] * 2}, "'options.1.id' repeats"),
        ({"options": [*OPTIONS, {"id": "c", "description": 1}]}, "'options.2.description' must be a string"),
    ],
)
def test_a_bad_judgment_names_its_cause(demo_server, fields, cause):
    response = demo_server.post("/v1/judgments", ROW | fields)
    assert response.status == 400
    assert cause in response.json()["error"]["message"]


def test_a_request_shaped_like_the_spacedock_plugins(demo_server):
    state = {"entity": {"slug": "a", "body": None}, "gate": {"question": "Done?"}, "briefing": {"artifacts": []}}
    verdicts = {"approve": "Yes.", "revise": "Not yet.", "hold": "Unclear."}
    questions = {
        "verdict": {"type": "choice", "instructions": {"question": "Which?"}, "criteria": verdicts},
        "evidence_ok": {"type": "noul", "instructions": "Is it shown?"},
        "risk": {"type": "score", "instructions": "How costly?", "criteria": ["Low", "Middling", "High"]},
    }
    request = {"model": "jev-latest", "state": state, "questions": questions}
    answers = demo_server.post("/v1/systemone", request).json()["answers"]
    probabilities = answers["verdict"]["probabilities"]
    assert list(probabilities) == list(verdicts)
    assert answers["verdict"]["choice"] == max(probabilities, key=probabilities.get)
    assert 0 < answers["evidence_ok"]["noul"] < 1
    assert 0 < answers["risk"]["score"] < 2
