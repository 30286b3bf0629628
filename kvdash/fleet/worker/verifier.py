"""A verification's requests: the granted length, one token more, then many at once."""

import asyncio
import json
import random
import time
from concurrent.futures import Future, ThreadPoolExecutor
from http import HTTPStatus
from statistics import fmean
from typing import NamedTuple

import aiohttp

from kvdash.fleet.models import Deployment
from kvdash.fleet.promises import Outcome, Promise
from kvdash.fleet.worker.engine_process import EngineProcess
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.speed.calibration import Observation
from kvdash_inference.speed.load import Load

FEWEST_NEW_TOKENS = 16
# The length of the engine's queue, beyond which it would answer 429.
MAX_REQUESTS = 1024
COUNTERS_WAIT_S = 5


def start_verifier(engine: EngineProcess, deployment: Deployment) -> Future[Outcome]:
    promise = Promise.of(deployment.verification.prediction)
    verifier = _Verifier(engine, deployment.model_shape.vocab_size)
    thread = ThreadPoolExecutor(1, "verifier")
    outcome = thread.submit(asyncio.run, verifier.run(promise))
    thread.shutdown(wait=False)
    return outcome


class _TimedAnswer(NamedTuple):
    tokens: int = 0
    """As the engine counted them, prompt and answer together."""
    first_token_s: float = 0
    decoding_s: float = 0


class _Verifier:
    def __init__(self, engine: EngineProcess, vocab_size: int) -> None:
        self._engine, self._vocab_size = engine, vocab_size
        self._granted = CheckResult.from_json(engine.events["ready"]["check"])
        self._decoding = self._most_decoding = 0
        self._errors: list[str] = []
        self._observations: list[Observation] = []

    async def run(self, promise: Promise) -> Outcome:
        length = self._granted.max_model_len or 0
        count = min(promise.requests, MAX_REQUESTS)
        # Each answer is long enough to be still decoding when the last prompt has been read.
        prefill_steps = count * length // self._granted.settings["max_num_batched_tokens"]
        new_tokens = max(1, min(length // 2, 2 * prefill_steps + 8 * FEWEST_NEW_TOKENS))
        async with aiohttp.ClientSession(
            self._engine.url,
            headers={"Authorization": f"Bearer {self._engine.launch.api_key}"},
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
        ) as self._client:
            started = time.monotonic()
            [longest] = await self._burst(1, length, max(1, min(length // 2, FEWEST_NEW_TOKENS)))
            longest_s = time.monotonic() - started
            was_refused = await self._is_refused(length + 1)
            started = time.monotonic()
            totals = await self._burst(count, length, new_tokens)
            together_s = time.monotonic() - started
        completed = totals.count(length)
        return Outcome(
            longest_completed_tokens=longest,
            longest_s=longest_s,
            one_more_was_refused=was_refused,
            requests_sent=count,
            requests_completed=completed,
            most_decoding_at_once=self._most_decoding,
            together_s=together_s,
            preemptions=await self._preemptions(finished=completed + bool(longest)),
            errors=sorted(set(self._errors))[:3],
            observations=tuple(self._observations),
        )

    async def _burst(self, count: int, length: int, new_tokens: int) -> list[int]:
        """The tokens of each request. If all complete, their mean latencies are kept."""
        answers = await asyncio.gather(*(self._complete(length, new_tokens) for _ in range(count)))
        totals = [answer.tokens for answer in answers]
        if set(totals) == {length} and new_tokens > 1:
            load = Load(length - new_tokens, new_tokens, burst=count)
            ttft_s = fmean(answer.first_token_s for answer in answers)
            tpot_s = fmean(answer.decoding_s for answer in answers) / (new_tokens - 1)
            self._observations.append(Observation(load, 1000 * ttft_s, 1000 * tpot_s))
        return totals

    def _body(self, length: int, new_tokens: int) -> dict[str, object]:
        """Each prompt has a salt of its own, so that none shares a block with another."""
        prompt = random.choices(range(self._vocab_size), k=length - new_tokens)
        return {
            "prompt": prompt,
            "max_tokens": new_tokens,
            "ignore_eos": True,
            # An answer that repeats itself is drafted, and could end before the others begin.
            "frequency_penalty": 2,
            "cache_salt": str(random.random()),
        }

    async def _is_refused(self, length: int) -> bool:
        try:
            async with self._client.post("/v1/completions", json=self._body(length, 1)) as response:
                return response.status == HTTPStatus.BAD_REQUEST
        except aiohttp.ClientError:
            return False

    async def _complete(self, length: int, new_tokens: int) -> _TimedAnswer:
        streamed = {
            "stream": True,
            "stream_options": {"include_usage": True},
            "return_token_ids": True,
        }
        body = self._body(length, new_tokens) | streamed
        sent = time.monotonic()
        try:
            async with self._client.post("/v1/completions", json=body) as response:
                if response.status == HTTPStatus.OK:
                    return await self._follow(response, sent)
                answer = await response.text()
                self._errors.append(f"A request got {response.status}: {answer:.300}")
        except aiohttp.ClientError as error:
            self._errors.append(f"A request broke off: {error}.")
        return _TimedAnswer()

    async def _follow(self, response: aiohttp.ClientResponse, sent: float) -> _TimedAnswer:
        lines = [await response.content.readline()]
        first_token = time.monotonic()
        self._decoding += 1
        self._most_decoding = max(self._most_decoding, self._decoding)
        try:
            lines += (await response.content.read()).splitlines()
        finally:
            self._decoding -= 1
        decoding_s = time.monotonic() - first_token
        events = [line.removeprefix(b"data: ") for line in lines if line.startswith(b"data: {")]
        last = json.loads(events[-1]) if events else {}
        if error := last.get("error"):
            self._errors.append(f"A request ended with an error: {error['message']:.300}")
        return _TimedAnswer((last.get("usage") or {}).get("total_tokens", 0), first_token - sent, decoding_s)

    async def _preemptions(self, finished: int) -> int:
        """The engine's counters come a moment after its last token."""
        deadline = time.monotonic() + COUNTERS_WAIT_S
        while self._counter("finished_requests") < finished:
            if time.monotonic() > deadline:
                self._errors.append("The engine did not report its counters.")
                break
            await asyncio.sleep(0.05)
        return self._counter("preemptions")

    def _counter(self, name: str) -> int:
        return self._engine.events.get("occupancy", {}).get(name, 0)
