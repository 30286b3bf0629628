"""Hands a step's tokens to their generations."""

from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.rank_sampler import Sampled
from kvdash_inference.engine.request_counters import RequestCounters
from kvdash_inference.engine.sampling import Logprobs, Sampler, SamplingParams
from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.step import Step
from kvdash_kernels.sampling import NO_TOKEN

_IDLE_SAMPLER = Sampler(SamplingParams(), ())


class OutputProcessor:
    """It adds to its three lists, and the engine empties them."""

    def __init__(self) -> None:
        self.generations: dict[Request, Generation] = {}
        self.advanced: list[Generation] = []
        self.finished: list[Generation] = []
        self.corrupted: list[Request] = []
        self.generated_tokens = self.draft_tokens = self.accepted_draft_tokens = 0
        self.requests = RequestCounters()

    def samplers(self, step: Step) -> list[Sampler]:
        """A request that the step before has ended still has its row."""
        generations = map(self.generations.get, step.sampled)
        return [generation.sampler if generation else _IDLE_SAMPLER for generation in generations]

    def resolve(self, step: Step, sampled: Sampled) -> None:
        """For a step that was committed with pending tokens."""
        token_ids, logprobs = sampled
        for row, request in enumerate(step.sampled):
            if request in self.generations:
                request.output_tokens[-1] = token_ids[row]
                self._deliver(request, token_ids[row], logprobs.get(row))

    def verify(self, step: Step, sampled: Sampled) -> list[list[int]]:
        """The tokens that each request gains: its accepted drafts, and then one more.

        Every row was sampled as if there were no drafts. A row counts only if the drafts before it
        are the very tokens that were sampled, so drafts change neither a token nor its chance.
        """
        gained: list[list[int]] = []
        first_rows = step.rows.starts.tolist()
        for request, drafts, first_row in zip(step.sampled, step.drafts, first_rows, strict=False):
            gained.append([])
            for row, draft in enumerate([*drafts, None], first_row):
                gained[-1].append(token_id := sampled.token_ids[row])
                self._deliver(request, token_id, sampled.logprobs.get(row))
                if token_id != draft or self.generations[request].is_finished:
                    break
            self.draft_tokens += len(drafts)
            self.accepted_draft_tokens += len(gained[-1]) - 1
        return gained

    def _deliver(self, request: Request, token_id: int, logprobs: Logprobs | None) -> None:
        generation = self.generations[request]
        self.advanced.append(generation)
        if token_id == NO_TOKEN:
            self.corrupted.append(request)
            return
        if generation.sampler.follows_tokens:
            generation.sampler.accept(token_id)
        generation.cached_tokens = request.cached_tokens
        generation.add(token_id, logprobs)
        self.generated_tokens += 1
        if generation.token_count == 1 and not generation.error:
            self.requests.count_first_token(generation)
        if generation.is_finished:
            self.requests.count_finished(generation)
            self.finished.append(generation)
