"""What real clients ask for. The weights are random, so only the masks can make an answer valid."""

import asyncio
import json
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace
from typing import Literal

import httpx
import openai
import pydantic
import pytest

from kvdash_inference.engine.grammars import compiler
from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.engine.server.app import Api
from kvdash_inference.engine.server.chat_prompt import chat_prompt
from kvdash_inference.engine.server.chat_protocol import ChatRequest
from kvdash_inference.engine.server.input_processor import InputProcessor
from kvdash_inference.engine.server.sampling_defaults import SamplingDefaults
from kvdash_inference.engine.server.served_model import ServedModel
from kvdash_inference.engine.server.streaming import EngineClient
from kvdash_inference.engine.server.thread import ServerThread
from kvdash_inference.engine.step_loop import StepLoop
from kvdash_inference.listening import listen
from support.engines import started
from support.grammars import END, VOCAB_SIZE
from support.shapes import TINY

LENGTH = 512
MARKER, OPENING_BRACE, CLOSING_BRACE = 7, 107, 109
HERMES_TEMPLATE = (
    "{{ tools | tojson if tools }}"
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
    "{% for call in message.tool_calls %}{{ '\n' if not loop.first }}<tool_call>\n{{ call.function | tojson }}\n"
    "</tool_call>{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
QUESTION = [{"role": "user", "content": "What is the weather in Paris?"}]


class Weather(pydantic.BaseModel):
    city: Literal["Oslo", "Paris"]
    is_sunny: bool


TOOLS = [openai.pydantic_function_tool(Weather, name="weather")]


@pytest.fixture(scope="module")
def engine():
    settings = {"max_model_len": LENGTH, "spec_method": "ngram"}
    with started(TINY | {"vocab_size": VOCAB_SIZE}, pool_tokens=LENGTH, requests=3, **settings) as engine:
        client = EngineClient(StepLoop(engine))
        thread = threading.Thread(target=client.step_loop.run, args=(client.notify,))
        thread.start()
        yield client
        client.step_loop.stop()
        thread.join()


@pytest.fixture(scope="module")
def serve(engine):
    def serve(model):
        listener = stack.enter_context(listen("127.0.0.1", 0))
        stack.enter_context(ServerThread(Api(InputProcessor(model), engine, None).app(), listener, lambda: None))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        return stack.enter_context(openai.OpenAI(base_url=url, api_key="none", max_retries=0))

    with ExitStack() as stack:
        yield serve


@pytest.fixture(scope="module")
def smol(smollm_folder):
    return ServedModel.load("smol", LENGTH, VOCAB_SIZE, smollm_folder)


@pytest.fixture(scope="module")
def client(serve, smol):
    return serve(smol)


@pytest.fixture(scope="module")
def hermes(serve, smollm_folder, tmp_path_factory):
    """SmolLM2 with a call format, whose marker is a special token."""
    folder = tmp_path_factory.mktemp("hermes")
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        (folder / name).write_text((smollm_folder / name).read_text().replace("<gh_stars>", "<tool_call>"))
    (folder / "chat_template.jinja").write_text(HERMES_TEMPLATE)
    return serve(ServedModel.load("smol", LENGTH, VOCAB_SIZE, folder))


def chat(client, messages=QUESTION, extra=None, **options):
    options = {"temperature": 0, "max_tokens": 200} | options
    return client.chat.completions.create(model="smol", messages=messages, extra_body=extra, **options)


def test_each_choice_of_a_structured_answer_is_valid_at_any_temperature(client):
    options = {"n": 3, "temperature": 2, "seed": 0}

    answer = client.chat.completions.parse(model="smol", messages=QUESTION, response_format=Weather, **options)

    assert [type(choice.message.parsed) for choice in answer.choices] == [Weather] * 3


def test_json_object_gives_an_object_in_a_completion_too_and_ends_despite_ignore_eos(client):
    extra = {"response_format": {"type": "json_object"}, "ignore_eos": True}
    closes_soon = {CLOSING_BRACE: 100, OPENING_BRACE: 50}

    answer = client.completions.create(
        model="smol", prompt="Hello", temperature=0, logit_bias=closes_soon, extra_body=extra
    )

    assert (type(json.loads(answer.choices[0].text)), answer.choices[0].finish_reason) == (dict, "stop")


def test_a_call_that_the_model_chooses_is_the_same_streamed_and_whole(hermes):
    request = {"tools": TOOLS, "parallel_tool_calls": False, "logit_bias": {MARKER: 100}, "temperature": 0}
    [whole] = chat(hermes, **request).choices

    with hermes.chat.completions.stream(model="smol", messages=QUESTION, **request) as stream:
        [streamed] = stream.get_final_completion().choices

    [call], [streamed_call] = whole.message.tool_calls, streamed.message.tool_calls
    assert whole.finish_reason == streamed.finish_reason == "tool_calls"
    assert streamed_call.function.parsed_arguments == Weather.model_validate_json(call.function.arguments)
    assert not whole.message.content
    assert not streamed.message.content
    assert chat(hermes, [*QUESTION, streamed.message.model_dump()], max_tokens=1).choices


def test_tools_that_are_not_called_leave_the_text_as_it_was(hermes):
    auto, none = (chat(hermes, tools=TOOLS, tool_choice=each, max_tokens=6).choices[0] for each in ("auto", "none"))

    assert auto == none
    assert auto.message.content


def test_a_call_that_is_cut_short_says_so_and_does_not_spoil_the_next_turn(hermes):
    request = {"tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False}
    tokens = chat(hermes, **request).usage.completion_tokens

    [cut] = chat(hermes, **request, max_tokens=tokens - 20).choices

    assert cut.finish_reason == "length"
    assert not cut.message.tool_calls[0].function.arguments.endswith("}")
    assert chat(hermes, [*QUESTION, cut.message], max_tokens=1).choices


def test_a_schema_that_proves_too_complex_halfway_gets_400(client):
    wide = {"type": "object", "properties": {f"p{index}": {"type": "null"} for index in range(800)}}
    schema = {"type": "array", "prefixItems": [{"const": 1}, wide | {"required": ["p799"]}], "minItems": 2}

    with pytest.raises(openai.BadRequestError, match="could not be enforced to the answer's end"):
        chat(client, response_format={"type": "json_schema", "json_schema": {"name": "wide", "schema": schema}})


def test_a_thought_that_the_template_opens_is_closed_when_the_answer_must_be_json():
    template = SimpleNamespace(lists_tools=False, render=lambda messages, tools, variables: f"{variables}<think>\n")

    def prompt(kind):
        return chat_prompt(ChatRequest(messages=QUESTION, response_format={"type": kind}), template, None)

    assert prompt("text") == "{}<think>\n"
    assert prompt("json_object") == "{'enable_thinking': False}<think>\n\n</think>\n\n"


def test_others_are_served_while_a_grammar_compiles(client, monkeypatch):
    entered, may_end = threading.Event(), threading.Event()
    monkeypatch.setattr(compiler, "_fault_in_trial", lambda _: entered.set() or (may_end.wait() and ""))
    form = {"type": "json_schema", "json_schema": {"name": "slow", "schema": {"const": 1}}}
    slow = threading.Thread(target=chat, args=[client], kwargs={"response_format": form})
    slow.start()
    entered.wait()

    try:
        assert chat(client, max_tokens=1, timeout=120).usage.completion_tokens == 1
    finally:
        may_end.set()
        slow.join()


def test_min_tokens_holds_off_the_end_token_and_stop_strings(client):
    def tokens(extra, **options):
        answer = client.completions.create(model="smol", prompt="Hi", temperature=0, extra_body=extra, **options)
        return answer.usage.completion_tokens

    assert [tokens({"min_tokens": least}, logit_bias={END: 100}) for least in (0, 3)] == [1, 4]
    assert [tokens({"min_tokens": least}, logit_bias={OPENING_BRACE: 100}, stop="{") for least in (0, 3)] == [1, 4]


def test_the_models_defaults_fill_in_only_what_a_request_leaves_out(smol, tmp_path, caplog):
    sampling = {"temperature": 0.6, "top_k": 20, "min_p": 0.1, "repetition_penalty": 1.1, "presence_penalty": 1}
    file = sampling | {"max_new_tokens": 3, "top_p": 7, "do_sample": True}
    (tmp_path / "generation_config.json").write_text(json.dumps(file))
    inputs = InputProcessor(replace(smol, defaults=SamplingDefaults.read(tmp_path)))

    def params(**fields):
        body = json.dumps({"messages": QUESTION} | fields).encode()
        return asyncio.run(inputs.process(ChatRequest, body, "")).generations[0].params

    assert params(temperature=None) == SamplingParams(max_tokens=3, **sampling)
    assert params(temperature=1, top_k=0, max_tokens=4) == replace(params(), temperature=1, top_k=0, max_tokens=4)
    assert "top_p" in caplog.text


def test_top_p_0_takes_the_likeliest_token(client):
    assert chat(client, top_p=0, temperature=2, max_tokens=4).choices == chat(client, max_tokens=4).choices


def test_special_tokens_are_shown_on_request(client):
    shown = chat(client, logit_bias={MARKER: 100}, max_tokens=1, extra={"skip_special_tokens": False})

    assert shown.choices[0].message.content == "<gh_stars>"


def test_what_clients_send_without_effect_changes_nothing(client):
    said = {"role": "assistant", "content": "Hi"}
    echoed = said | {"annotations": [], "refusal": None, "tool_calls": [], "provider_specific_fields": {}}
    unused = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "metadata": {"a": "b"}, "store": True}
    unused |= {"service_tier": "auto", "prompt_cache_key": "k", "modalities": ["text"], "user": "u"}

    plain = chat(client, [*QUESTION, said, *QUESTION], max_tokens=2)

    assert chat(client, [*QUESTION, echoed, *QUESTION], max_tokens=2, **unused).choices == plain.choices


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("completions", {"prompt": "Hello", "max_tokens": 3}),
        (
            "chat/completions",
            {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}], "max_completion_tokens": 3},
        ),
    ],
)
def test_guidellms_requests_get_their_usage_with_every_token(client, path, fields):
    """As GuideLLM 0.8.1 sends them."""
    options = {"include_usage": True, "continuous_usage_stats": True}
    body = {"model": "smol", "stream": True, "stream_options": options, "stop": None, "ignore_eos": True} | fields

    *events, done = httpx.post(f"{client.base_url}{path}", json=body, timeout=120).text.strip().split("\n\n")

    assert [json.loads(each.removeprefix("data: "))["usage"]["completion_tokens"] for each in events] == [1, 2, 3, 3]
    assert done == "data: [DONE]"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": TOOLS}, "no format that kvdash knows"),
        ({"tools": TOOLS * 2}, "the same name"),
        ({"tools": [{"type": "web_search"}]}, "tools.0.type is supported only as 'function'"),
        ({"tools": [{"function": {"name": 'a"b'}}]}, "tools.0.function.name"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"tool_choice": "any"}, "tool_choice must be none, auto, required"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "other"}}}, "'other', which is not in tools"),
        ({"response_format": {"type": "json_schema"}}, "needs .+json_schema"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {}}}}}, "cannot be enforced"),
        ({"messages": [{"role": "user"}]}, "needs content"),
        ({"min_tokens": 201}, "at most 200"),
    ],
)
def test_a_mistake_is_named_and_its_code_is_a_string(client, fields, named):
    with pytest.raises(openai.BadRequestError, match=named) as raised:
        chat(client, extra=fields)

    assert raised.value.code == "bad_request"


def test_an_api_that_is_not_served_names_those_that_are(client):
    with pytest.raises(openai.NotFoundError, match="/v1/chat/completions"):
        client.responses.create(model="smol", input="Hi")


def test_health_fails_while_a_step_hangs(client, engine, monkeypatch):
    url = client.base_url.join("/health")
    assert httpx.get(str(url)).status_code == 200

    monkeypatch.setattr(engine.step_loop, "step_started_s", time.monotonic() - 301)

    assert httpx.get(str(url)).status_code == 503
