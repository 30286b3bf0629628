"""A step: schedule, run, sample, commit."""

import time
from collections.abc import Sequence

from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import SamplingParams, sample
from kvdash_inference.errors import InputError
from kvdash_inference.replay.recording import TraceRecorder
from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.scheduler import Scheduler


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
        self.generated_tokens = 0
        self._recorder = recorder
        self._generations: dict[Request, Generation] = {}
        self._requests: dict[Generation, tuple[Request, float]] = {}

    def add(self, *generations: Generation) -> None:
        """Queue all of them, or none."""
        for generation in generations:
            self._require_known_tokens(generation)
        requests = [Request(each.prompt, each.params.max_tokens, each.cache_salt) for each in generations]
        self.scheduler.add(*requests)
        for request, generation in zip(requests, generations, strict=True):
            self._generations[request] = generation
            self._requests[generation] = request, time.monotonic()

    def end(self, *generations: Generation) -> None:
        """Free their blocks. Those that have already ended are passed over."""
        for generation in filter(self._requests.__contains__, generations):
            request, arrived_s = self._requests.pop(generation)
            del self._generations[request]
            self.scheduler.abort(request)
            if self._recorder:
                self._recorder.record(request, arrived_s)

    def step(self) -> list[Generation]:
        """Run one batch, and return the generations that gained a token."""
        step = self.scheduler.schedule()
        logits = self.runner.execute(step)
        requests = step.sampled
        generations = [self._generations[request] for request in requests]
        sampled = sample(logits, [generation.sampler for generation in generations]) if generations else []
        self.scheduler.commit(step, [token_id for token_id, _ in sampled])
        for request, generation, (token_id, logprobs) in zip(requests, generations, sampled, strict=True):
            generation.cached_tokens = request.cached_tokens
            generation.add(token_id, logprobs)
            if generation.is_finished:
                self.end(generation)
        self.generated_tokens += len(generations)
        return generations

    def generate(self, prompts: Sequence[Sequence[int]], params: SamplingParams) -> list[list[int]]:
        """Run the prompts to their ends, together, and return each one's new token ids."""
        generations = [Generation(prompt, params) for prompt in prompts]
        self.add(*generations)
        while self.scheduler.has_work:
            self.step()
        return [[token.id for token in generation.tokens] for generation in generations]

    def _require_known_tokens(self, generation: Generation) -> None:
        """Kernels index by token id and check no bounds."""
        vocab_size = self.runner.vocab_size
        for field, token_ids in (("prompt", generation.prompt), ("logit_bias", generation.params.logit_bias)):
            for extreme in (min(token_ids, default=0), max(token_ids, default=0)):
                if not 0 <= extreme < vocab_size:
                    message = f"{field} has the token id {extreme}, but this model's ids are 0 to {vocab_size - 1}."
                    raise InputError(message, field=field)
