"""The engine's process and its HTTP API, on a real model, through the official client."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from kvdash_inference.engine.launch import Launch
from kvdash_inference.replay.reading import read_trace
from support.shapes import TINY

KEY = "engine-key"
BLOCK_BYTES = 16 * 30 * 2 * 3 * 64 * 4
SETTINGS = {"dtype": "float32", "kv_cache_memory_bytes": 23 * BLOCK_BYTES, "max_model_len": "auto"}
GRANTED = 22 * 16


@contextmanager
def engine_process(**launch):
    command = [sys.executable, "-m", "kvdash_inference.engine"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        print(Launch(name="smol", device="cpu", **launch).to_json(), file=process.stdin, flush=True)
        yield process, next(event for event in map(json.loads, process.stdout) if event["event"] != "progress")


@pytest.fixture(scope="module")
def url(smollm_folder, tmp_path_factory):
    trace_path = str(tmp_path_factory.mktemp("engine") / "trace.jsonl")
    with engine_process(model=str(smollm_folder), settings=SETTINGS, api_key=KEY, trace_path=trace_path) as (_, ready):
        yield f"http://127.0.0.1:{ready['port']}"


@pytest.fixture(scope="module")
def client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0)


@pytest.fixture(scope="module")
def http(url):
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}, timeout=120) as http:
        yield http


def complete(client, prompt="The capital of France is", extra=None, **options):
    options = {"max_tokens": 8, "temperature": 0} | options
    return client.completions.create(model="smol", prompt=prompt, extra_body=extra, **options)


def figure(http, name):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return next(family.samples[0].value for family in families if family.name == f"kvdash_engine_{name}")


def test_metrics_have_a_ttft_for_each_request_and_a_tpot_for_each_longer_answer(client, http):
    def counts():
        families = text_string_to_metric_families(http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return [sample.value for sample in samples if sample.name.endswith("_seconds_count")]

    ttfts, tpots = counts()
    for max_tokens in (1, 3):
        complete(client, max_tokens=max_tokens)
    assert counts() == [ttfts + 2, tpots + 1]


def test_a_chat_answers_and_ends_by_itself(client):
    messages = [{"role": "user", "content": [{"type": "text", "text": "What is the capital of France?"}]}]

    [choice] = client.chat.completions.create(model="smol", messages=messages, temperature=0).choices

    assert "Paris" in choice.message.content
    assert "<|im_end|>" not in choice.message.content
    assert choice.finish_reason == "stop"


def test_a_model_with_no_call_format_makes_a_named_call_and_reads_its_result(client):
    parameters = {"properties": {"city": {"type": "string"}}, "required": ["city"]}
    request = {"model": "smol", "temperature": 0, "max_tokens": 24}
    request["tools"] = [{"type": "function", "function": {"name": "weather", "parameters": parameters}}]
    messages = [{"role": "user", "content": "How warm is it in Paris?"}]
    named = {"type": "function", "function": {"name": "weather"}}

    [choice] = client.chat.completions.create(**request, messages=messages, tool_choice=named).choices
    [call] = choice.message.tool_calls
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "31 degrees"}]
    [reply] = client.chat.completions.create(**request, messages=messages, tool_choice="none").choices

    assert (choice.message.content, choice.finish_reason) == (None, "stop")
    assert json.loads(call.function.arguments) == {"city": "Paris"}
    assert "31" in reply.message.content


def test_a_streamed_chat_equals_the_whole_one_and_ends_with_its_usage(client):
    request = {"model": "smol", "messages": [{"role": "user", "content": "Hi"}], "temperature": 0, "max_tokens": 6}
    whole = client.chat.completions.create(**request)

    *chunks, last = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})

    assert "".join(chunk.choices[0].delta.content for chunk in chunks) == whole.choices[0].message.content
    assert chunks[0].choices[0].delta.role == "assistant"
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * 5 + ["length"]
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (whole.usage.prompt_tokens, 6)


def test_a_stop_string_ends_the_text_before_it(client):
    text = complete(client).choices[0].text

    [choice] = complete(client, stop=text[8:12]).choices

    assert (choice.text, choice.finish_reason) == (text[: text.index(text[8:12])], "stop")


def test_a_seed_repeats_its_choices_and_they_differ_from_each_other(client):
    def texts(seed):
        return [choice.text for choice in complete(client, temperature=1.5, top_p=0.95, seed=seed, n=3).choices]

    first = texts(1)

    assert first == texts(1) != texts(2)
    assert len(set(first)) == 3


def test_logprobs_name_the_greedy_token_as_the_likeliest(client):
    [choice] = complete(client, logprobs=3, max_tokens=3).choices
    messages = [{"role": "user", "content": "Hi"}]
    options = {"logprobs": True, "top_logprobs": 2, "max_tokens": 2, "temperature": 0}
    [chat] = client.chat.completions.create(model="smol", messages=messages, **options).choices

    assert "".join(choice.logprobs.tokens) == choice.text
    assert [max(top.values()) for top in choice.logprobs.top_logprobs] == choice.logprobs.token_logprobs
    assert [len(top) for top in choice.logprobs.top_logprobs] == [3, 3, 3]
    assert [place.top_logprobs[0].token for place in chat.logprobs.content] == [
        place.token for place in chat.logprobs.content
    ]


def test_tokens_that_are_parts_of_a_character_are_told_apart(client):
    [choice] = complete(client, "語語語語🙂🙂🙂🙂", logprobs=5, max_tokens=2).choices

    assert choice.text == "🙂"
    assert "".join(choice.logprobs.tokens).replace("bytes:", "") == r"\xf0\x9f\x99\x82"
    assert [len(top) for top in choice.logprobs.top_logprobs] == [5, 5]


def test_the_recording_so_far_can_be_fetched(client, http):
    complete(client, [3] * 19, {"ignore_eos": True}, max_tokens=2)

    assert (19, 2) in [
        (each.prompt_tokens, each.output_tokens) for each in read_trace([http.get("/trace").content]).arrivals()
    ]


def test_the_granted_length_completes_and_one_more_is_refused_with_both_numbers(client):
    extra = {"ignore_eos": True, "return_token_ids": True}

    answer = complete(client, [5] * (GRANTED - 4), extra, max_tokens=4)

    assert len(answer.choices[0].token_ids) == 4
    with pytest.raises(openai.BadRequestError, match=f"is {GRANTED} tokens.*needs {GRANTED + 1}"):
        complete(client, [5] * (GRANTED - 4), extra, max_tokens=5, stream=True)


def test_a_prefix_is_reused_only_under_the_same_salt(client):
    def cached_tokens(header, body):
        answer = complete(client, [9] * 40, {"cache_salt": body}, max_tokens=1, extra_headers={"X-Cache-Salt": header})
        return answer.usage.prompt_tokens_details.cached_tokens

    assert [cached_tokens(*salts) for salts in [("ab", ""), ("ab", ""), ("a", "b"), ("ab", "c")]] == [0, 32, 0, 0]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"suffix": "end"}, "'suffix' is not supported"),
        ({"echo": True}, "echo is supported only as False"),
        ({"top_k": 10**400}, "top_k"),
        ({"max_tokens": 10**4300 - 1}, "max_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [1, -1]}, "prompt must be a text, a list of token ids"),
        ({"stop": ["a", 3]}, "stop must be a text"),
        ({"prompt": [1, 49152]}, "49152"),
        ({"logit_bias": {"-3": 1}}, "logit_bias"),
        ({"prompt": ["a", "b"], "n": 100}, "128 choices"),
        ({"prompt": [[]] * 129}, "at most 128"),
        ({"prompt": "a b " * 100_000}, f"is {GRANTED} tokens, and the prompt alone has"),
        ({"stop_token_ids": list(range(1025))}, "stop_token_ids: List should have at most 1024"),
        ({"logit_bias": dict.fromkeys(range(1025), 1)}, "logit_bias has more than 1,024"),
        (dict.fromkeys(map(str, range(1025)), 1), "more than 1,024 entries"),
    ],
)
def test_a_bad_parameter_gets_400_with_its_name(http, change, named):
    response = http.post("/v1/completions", json={"model": "smol", "prompt": "Hi"} | change)

    assert (response.status_code, response.headers["content-type"]) == (400, "application/problem+json")
    assert named in response.json()["detail"]


@pytest.mark.parametrize(
    ("messages", "named"),
    [
        ([{"role": "user", "content": ""}] * 10_001, "at most 10000"),
        ([{"role": "user", "content": [{"type": "text", "text": ""}] * 1025}], "at most 1,024 parts"),
    ],
)
def test_a_chat_of_too_many_parts_gets_400_with_the_limit(http, messages, named):
    response = http.post("/v1/chat/completions", json={"messages": messages})

    assert (response.status_code, named in response.json()["detail"]) == (400, True)


def test_other_mistakes_get_their_own_status(http, url):
    assert http.post("/v1/completions", content=b"{").status_code == 400
    assert http.post("/v1/completions", json={"model": "other", "prompt": "Hi"}).status_code == 404
    assert http.post("/v1/completions", json={"prompt": "a" * 2**21}).status_code == 413
    assert httpx.get(f"{url}/v1/models").status_code == 401
    assert http.get("/v1/models").json()["data"][0]["max_model_len"] == GRANTED
    assert [http.get(f"/v1/models/{name}").status_code for name in ("smol", "a/b")] == [200, 404]


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_blocks(http, stream):
    before = figure(http, "generated_tokens")
    body = {"prompt": [1], "max_tokens": 300, "n": 8, "ignore_eos": True, "stream": stream}

    if stream:
        with http.stream("POST", "/v1/completions", json=body) as response:
            next(response.iter_lines())
    else:
        with pytest.raises(httpx.ReadTimeout):
            http.post("/v1/completions", json=body, timeout=0.3)
    while figure(http, "running") or figure(http, "waiting"):
        time.sleep(0.02)

    assert figure(http, "active_blocks") == 0
    assert figure(http, "generated_tokens") - before < 8 * 300


def test_overload_gets_429_and_a_stop_lets_the_admitted_requests_finish():
    with engine_process(model="", config=TINY, settings={"max_num_seqs": 1}) as (process, ready):
        url = f"http://127.0.0.1:{ready['port']}/v1/completions"
        body = {"prompt": [1], "max_tokens": 4000, "stream": True}
        with httpx.Client(timeout=120) as http, ThreadPoolExecutor(1) as pool:
            streams = [
                http.send(http.build_request("POST", url, json=body | {"n": 128}), stream=True) for _ in range(9)
            ]
            assert [stream.status_code for stream in streams] == [200] * 8 + [429]
            for stream in streams:
                stream.close()
            pool.submit(process.stdout.read)

            with http.stream("POST", url, json=body | {"max_tokens": 200}) as response:
                process.send_signal(signal.SIGTERM)
                events = [line for line in response.iter_lines() if line]

        assert len(events) == 201
        assert process.wait() == 0


def test_a_length_that_does_not_fit_is_reported_as_refused():
    with engine_process(model="", config=TINY, settings={"kv_cache_memory_bytes": 10 * 8192}) as (process, event):
        assert (event["event"], event["check"]["longest_model_len"]) == ("refused", 9 * 16)
        assert process.wait() == 1
