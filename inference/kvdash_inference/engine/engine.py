"""A step: schedule, start the forward pass, read the last step's tokens, sample, commit."""

import logging
import time
from collections.abc import Sequence

import numpy as np

from kvdash_inference.engine.drafting.drafter import NgramDrafter
from kvdash_inference.engine.failures import EngineFailed, explain_non_finite
from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.output_processor import OutputProcessor
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.engine.sampling_batch import sampling_batch
from kvdash_inference.engines.kvdash.defaults import draft_tokens, step_rows
from kvdash_inference.errors import InputError
from kvdash_inference.replay.recording import TraceRecorder
from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.scheduler import Scheduler
from kvdash_inference.scheduling.step import Step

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
        self.outputs = OutputProcessor()
        self.corrupted_requests = 0
        self._drafter = NgramDrafter(draft_tokens(runner.settings), step_rows(runner.settings))
        self._recorder = recorder
        self._requests: dict[Generation, tuple[Request, float]] = {}
        self._in_flight: Step | None = None
        self._corrupted: list[Generation] = []

    @property
    def has_work(self) -> bool:
        return self.scheduler.has_work or self._in_flight is not None

    def add(self, *generations: Generation) -> None:
        """Queue all of them, or none."""
        for generation in generations:
            self._require_known_tokens("prompt", generation.prompt)
            self._require_known_tokens("logit_bias", list(generation.params.logit_bias))
        requests = [Request(each.prompt, each.params.max_tokens, each.cache_salt) for each in generations]
        self.scheduler.add(*requests)
        for request, generation in zip(requests, generations, strict=True):
            self.outputs.generations[request] = generation
            self._requests[generation] = request, time.monotonic()

    def abort(self, *generations: Generation) -> None:
        """Free their blocks. Those that have already ended are passed over."""
        for generation in filter(self._requests.__contains__, generations):
            request, arrived_s = self._requests.pop(generation)
            del self.outputs.generations[request]
            self._drafter.forget(request)
            self.scheduler.abort(request)
            if self._recorder:
                self._recorder.record(request, arrived_s)

    def step(self) -> list[Generation]:
        """Start a batch. List a generation for each token that it has gained, or if it has failed.

        On a GPU the tokens are those of the batch before, so the device always has one queued.
        """
        step = self.scheduler.schedule(self._drafts())
        self.runner.execute(step)
        # Only now, because penalties and masks need the last tokens, and a forward pass does not.
        self._collect()
        self._sample(step)
        if not step.drafts:
            pending_tokens = [~row for row in range(len(step.sampled))]
            self.scheduler.commit(step, pending_tokens)
        # How many drafts are accepted decides where the next step begins.
        may_overlap = self.runner.settings.async_scheduling and not (step.drafts or self._corrupted)
        if not (may_overlap and self.scheduler.has_work):
            self._collect()
        if self._corrupted:
            self._fail_corrupted()
        advanced, self.outputs.advanced = self.outputs.advanced, []
        return advanced

    def generate(self, prompts: Sequence[Sequence[int]], params: SamplingParams) -> list[list[int]]:
        """Run the prompts to their ends, together, and return each one's new token ids."""
        generations = [Generation(prompt, params) for prompt in prompts]
        self.add(*generations)
        while self.has_work:
            self.step()
        return [[token.id for token in generation.tokens] for generation in generations]

    def _drafts(self) -> dict[Request, list[int]]:
        running = self.scheduler.running
        drafts = self._drafter.propose(running)
        if not drafts or self.scheduler.has_prefills:
            return {}
        if self._in_flight:
            # Drafts follow the last token, so only a step that is likely to have some waits for it.
            self._collect()
            drafts = self._drafter.propose(running)
        return drafts

    def _sample(self, step: Step) -> None:
        rows = step.rows
        positions = rows.positions if step.only_decodes else rows.positions[rows.logit_rows]
        batch = sampling_batch(self.outputs.samplers(step), positions, step.drafts)
        self.runner.sample(len(positions), batch)
        self._in_flight = step

    def _collect(self) -> None:
        """Wait for the step in flight, and hand out its tokens."""
        step, self._in_flight = self._in_flight, None
        if step is None:
            return
        outputs, sampled = self.outputs, self.runner.collect()
        self._drafter.observe(step)
        if step.drafts:
            self.scheduler.commit_drafts(step, outputs.verify(step, sampled))
        else:
            outputs.resolve(step, sampled)
        self.abort(*outputs.finished)
        outputs.finished.clear()
        while outputs.corrupted:
            request = outputs.corrupted.pop()
            self._corrupted.append(outputs.generations[request])
            self.abort(self._corrupted[-1])
            self.scheduler.forget(request)

    def _fail_corrupted(self) -> None:
        """An overflow on one input ends that request. If any input would fail, the engine ends."""
        if fault := self.runner.find_fault():
            raise EngineFailed(fault)
        for generation in self._corrupted:
            generation.fail(explain_non_finite("this request", self.runner.settings.dtype))
            logger.error("%s", generation.error)
        self.corrupted_requests += len(self._corrupted)
        self._corrupted = []

    def _require_known_tokens(self, field: str, token_ids: Sequence[int]) -> None:
        """Kernels index by token id and check no bounds."""
        ids, last_id = np.asarray(token_ids), self.runner.vocab_size - 1
        if unknown := ids[(ids < 0) | (ids > last_id)][:1].tolist():
            known = f"this model's ids are 0 to {last_id}"
            raise InputError(f"{field} has the token id {unknown[0]}, but {known}.", field=field)
