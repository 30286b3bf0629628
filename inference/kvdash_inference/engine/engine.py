"""A step: schedule, run, sample, commit."""

import logging
import time
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from kvdash_inference.engine.failures import EngineFailed, explain_non_finite
from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import NO_TOKEN, SamplingParams, sample
from kvdash_inference.errors import InputError
from kvdash_inference.replay.recording import TraceRecorder
from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.scheduler import Scheduler

logger = logging.getLogger(__name__)


class Engine:
    """Not thread-safe: `StepLoop` runs one for other threads."""

    def __init__(self, runner: Runner, recorder: TraceRecorder | None = None) -> None:
        self.runner = runner
        self.scheduler = Scheduler.from_settings(
            runner.layout,
            runner.num_blocks,
            runner.host_blocks,
            runner.settings,
            max_model_len=runner.check.max_model_len,
        )
        self.generated_tokens = self.corrupted_requests = 0
        self._recorder = recorder
        self._generations: dict[Request, Generation] = {}
        self._requests: dict[Generation, tuple[Request, float]] = {}

    def add(self, *generations: Generation) -> None:
        """Queue all of them, or none."""
        for generation in generations:
            self._require_known_tokens("prompt", generation.prompt)
            self._require_known_tokens("logit_bias", list(generation.params.logit_bias))
        requests = [Request(each.prompt, each.params.max_tokens, each.cache_salt) for each in generations]
        self.scheduler.add(*requests)
        for request, generation in zip(requests, generations, strict=True):
            self._generations[request] = generation
            self._requests[generation] = request, time.monotonic()

    def abort(self, *generations: Generation) -> None:
        """Free their blocks. Those that have already ended are passed over."""
        for generation in filter(self._requests.__contains__, generations):
            request, arrived_s = self._requests.pop(generation)
            del self._generations[request]
            self.scheduler.abort(request)
            if self._recorder:
                self._recorder.record(request, arrived_s)

    def step(self) -> list[Generation]:
        """Run one batch, and return the generations that gained a token or failed."""
        step = self.scheduler.schedule()
        logits = self.runner.execute(step)
        requests = step.sampled
        generations = [self._generations[request] for request in requests]
        sampled = sample(logits, [each.sampler for each in generations]) if generations else []
        token_ids = [token_id for token_id, _ in sampled]
        if NO_TOKEN in token_ids:
            # Before the commit, so that the blocks of this step never enter the prefix cache.
            self._fail(compress(generations, [each == NO_TOKEN for each in token_ids]))
        self.scheduler.commit(step, token_ids)
        for request, generation, token in zip(requests, generations, sampled, strict=True):
            if generation.error:
                continue
            generation.cached_tokens = request.cached_tokens
            generation.add(*token)
            self.generated_tokens += 1
            if generation.is_finished:
                self.abort(generation)
        return generations

    def generate(self, prompts: Sequence[Sequence[int]], params: SamplingParams) -> list[list[int]]:
        """Run the prompts to their ends, together, and return each one's new token ids."""
        generations = [Generation(prompt, params) for prompt in prompts]
        self.add(*generations)
        while self.scheduler.has_work:
            self.step()
        return [[token.id for token in generation.tokens] for generation in generations]

    def _fail(self, generations: Iterable[Generation]) -> None:
        """An overflow on one input ends that request. If any input would fail, the engine ends."""
        if fault := self.runner.find_fault():
            raise EngineFailed(fault)
        for generation in generations:
            generation.fail(explain_non_finite("this request", self.runner.settings.dtype))
            logger.error("%s", generation.error)
            self.corrupted_requests += 1
            self.abort(generation)

    def _require_known_tokens(self, field: str, token_ids: Sequence[int]) -> None:
        """Kernels index by token id and check no bounds."""
        ids, last_id = np.asarray(token_ids), self.runner.vocab_size - 1
        if unknown := ids[(ids < 0) | (ids > last_id)][:1].tolist():
            known = f"this model's ids are 0 to {last_id}"
            raise InputError(f"{field} has the token id {unknown[0]}, but {known}.", field=field)
