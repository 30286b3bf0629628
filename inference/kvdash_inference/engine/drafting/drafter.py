"""Chooses a step's drafts: those that give the most tokens a second, and slow no request."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import islice, takewhile

from kvdash_inference.engine.drafting.costs import DraftCosts
from kvdash_inference.engine.drafting.lookup import PromptLookup
from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.step import Step

# A larger batch keeps the device busy by itself, and looking up costs the host time.
_MOST_REQUESTS = 16
_MOST_ROWS = 128
_LEAST_CHANCE = 0.25
_LEAST_SPEEDUP = 1.05
_MOST_SLOWDOWN = 1.02
"""Of a request that gains nothing from its neighbours' drafts."""


class NgramDrafter:
    def __init__(self, draft_tokens: int, step_rows: int) -> None:
        self.costs = DraftCosts()
        self._draft_tokens = draft_tokens
        self._step_rows = min(step_rows, _MOST_ROWS)
        self._lookups: defaultdict[Request, PromptLookup] = defaultdict(PromptLookup)
        self._batch: list[Request] = []
        self._step_ended_s = 0.0

    def propose(self, requests: Collection[Request]) -> dict[Request, list[int]]:
        """While tokens are pending, the answer only tells whether drafts are likely to pay."""
        if not (self._draft_tokens and self.costs.has_baseline and len(requests) <= _MOST_REQUESTS):
            return {}
        candidates = [(chance, request) for request in requests for chance in self._chances(request)]
        if not candidates:
            return {}
        candidates.sort(key=lambda candidate: -candidate[0])
        del candidates[self._step_rows - len(requests) :]
        del candidates[self._best_count(requests, candidates) :]
        chosen = Counter(request for _, request in candidates)
        return {request: self._lookups[request].drafts(count) for request, count in chosen.items()}

    def observe(self, step: Step) -> None:
        """Call it as each step's tokens arrive."""
        started_s, self._step_ended_s = self._step_ended_s, time.perf_counter()
        if step.sampled != self._batch:
            self._batch = step.sampled
            self.costs.change_batch()
        elif step.only_decodes:
            drafts = sum(map(len, step.drafts))
            self.costs.observe(len(self._batch), drafts, self._step_ended_s - started_s)

    def forget(self, request: Request) -> None:
        self._lookups.pop(request, None)

    def _chances(self, request: Request) -> list[float]:
        """For each draft that is worth trying, in turn. A pending token takes the first guess."""
        lookup, pending = self._lookups[request], int(request.is_pending)
        lookup.extend(request.tokens_between(len(lookup), request.length - pending))
        most = min(self._draft_tokens, request.final_length - request.length - 1)
        chances = islice(lookup.chances(), pending, pending + most)
        return list(takewhile(lambda chance: chance >= _LEAST_CHANCE, chances))

    def _best_count(self, requests: Collection[Request], candidates: list[tuple[float, Request]]) -> int:
        expected_tokens = dict.fromkeys(requests, 1.0)
        best_count, best_speedup = 0, _LEAST_SPEEDUP
        for count, (chance, request) in enumerate(candidates, 1):
            expected_tokens[request] += chance
            slowdown = self.costs.slowdown(len(requests), count)
            speedup = sum(expected_tokens.values()) / len(requests) / slowdown
            if speedup > best_speedup and slowdown / min(expected_tokens.values()) <= _MOST_SLOWDOWN:
                best_count, best_speedup = count, speedup
        return best_count
