"""One costly request takes neither the event loop nor unbounded memory from the others."""

import asyncio
import json
import threading

import pytest

from kvdash_inference.engine.server import streaming
from kvdash_inference.engine.server.app import Api
from kvdash_inference.engine.server.input_processor import InputProcessor
from kvdash_inference.engine.server.protocol import CompletionRequest
from kvdash_inference.engine.server.served_model import ServedModel
from kvdash_inference.engine.step_loop import StepLoop
from kvdash_inference.scheduling.request import Request
from kvdash_kernels.cpu.sampler import CpuSampler
from support.architectures import FAMILIES
from support.engines import started

LENGTH = 256


@pytest.fixture(scope="module")
def api():
    with started(FAMILIES["llama"], requests=8, max_model_len=LENGTH) as engine:
        client = streaming.EngineClient(StepLoop(engine))
        thread = threading.Thread(target=client.step_loop.run, args=(client.notify,))
        thread.start()
        yield Api(InputProcessor(ServedModel("tiny", LENGTH, engine.runner.vocab_size)), client, None)
        client.step_loop.stop()
        thread.join()


def post(api, on_body=None, **fields):
    """The status, and each write with how often another task had run before it."""
    messages, turns = [], 0

    async def run():
        nonlocal turns
        inbox = asyncio.Queue()
        body = json.dumps({"prompt": [3, 4], "max_tokens": 100} | fields).encode()
        inbox.put_nowait({"type": "http.request", "body": body})
        scope = {"type": "http", "method": "POST", "path": "/v1/completions", "headers": []}
        response = asyncio.create_task(api.app()(scope, inbox.get, send))
        while not response.done():
            turns += 1
            await asyncio.sleep(0)
        response.result()

    async def send(message):
        messages.append(message | {"turns": turns})
        if "body" in message and on_body:
            await on_body()

    asyncio.run(run())
    api.engine.step_loop.add([]).result()  # The request's end has then reached the engine.
    return messages[0]["status"], messages[1:]


def text_of(writes):
    return b"".join(write["body"] for write in writes).decode()


def test_a_large_answer_is_sent_in_short_writes_and_others_run_between_them(api):
    status, writes = post(api, n=8, logprobs=20)

    choices = json.loads(text_of(writes))["choices"]
    assert status == 200
    assert [len(choice["logprobs"]["top_logprobs"]) for choice in choices] == [100] * 8
    assert max(len(write["body"]) for write in writes) < 2 * streaming.WRITE_CHARACTERS
    assert len({write["turns"] for write in writes}) == len(writes) > 20


def test_a_model_with_no_tokenizer_answers_with_token_ids_unasked(api):
    _, writes = post(api, max_tokens=3)

    assert len(json.loads(text_of(writes))["choices"][0]["token_ids"]) == 3


@pytest.mark.parametrize("stream", [False, True])
def test_an_answer_with_too_much_unsent_ends_with_the_limit(api, monkeypatch, stream):
    monkeypatch.setattr(streaming, "MAX_UNSENT_ENTRIES", 20)

    status, writes = post(api, logprobs=20, stream=stream)

    assert status == (200 if stream else 400)
    assert "More than 20 tokens and log-probabilities are waiting" in text_of(writes)


def test_a_stream_keeps_no_token_that_it_has_sent(api):
    generations = set()

    async def note():
        generations.update(api.engine.waiters)

    _, writes = post(api, note, n=2, stream=True, stream_options={"include_usage": True})

    assert [(each.tokens, each.token_count) for each in generations] == [([], 100)] * 2
    assert '"completion_tokens": 200' in text_of(writes)


def test_a_client_that_stops_reading_is_dropped_and_its_blocks_are_freed(api, monkeypatch):
    monkeypatch.setattr(streaming, "SEND_TIMEOUT_S", 0)

    _, writes = post(api, asyncio.Future, n=8, max_tokens=LENGTH - 2, stream=True)

    assert len(writes) == 1
    assert not api.engine.waiters
    assert api.engine.step_loop.engine.scheduler.occupancy().active_blocks == 0


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_whose_logits_are_not_finite_gets_500(api, monkeypatch, stream):
    monkeypatch.setattr(CpuSampler, "penalise", lambda _, logits, __: logits.fill_(float("nan")))

    status, writes = post(api, stream=stream, presence_penalty=1)

    problem = json.loads(text_of(writes).removeprefix("data: ").partition("\n")[0])
    assert (status, problem["status"]) == (200 if stream else 500, 500)
    assert "not finite" in problem["detail"]


def test_the_choices_of_a_prompt_share_what_may_be_large(api):
    fields = {"stop_token_ids": [1], "logit_bias": {"1": 1}, "cache_salt": "s" * 5000}
    body = json.dumps({"prompt": [3] * 100, "n": 2} | fields).encode()

    one, other = asyncio.run(api.inputs.process(CompletionRequest, body, "user")).generations

    assert Request(one.prompt, 1).prompt is other.prompt
    assert one.params.stop_token_ids is other.params.stop_token_ids
    assert one.params.logit_bias is other.params.logit_bias
    assert len(one.cache_salt) == 32
