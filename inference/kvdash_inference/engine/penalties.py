"""One request's penalties and bias, as a table that each new token changes in one place."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Self

import numpy as np

_FACTOR, _SHIFT, ENTRY_NUMBERS = 1, 2, 3


class PenaltyTable:
    """`entries` are those of `kvdash_kernels.sampling.Penalties`, end to end."""

    def __init__(
        self, prompt: Iterable[int], bias: Mapping[int, float], repetition: float, presence: float, frequency: float
    ) -> None:
        self._repetition, self._presence, self._frequency = repetition, presence, frequency
        seen = set(prompt if repetition != 1 else ())
        listed = [*seen, *bias.keys() - seen]
        table = np.zeros((len(listed), ENTRY_NUMBERS), np.float32)
        table[:, 0], table[:, _FACTOR] = listed, 1
        table[: len(seen), _FACTOR] = repetition
        self.entries = array("f", table.tobytes())
        self._places = dict(zip(listed, range(0, table.size, ENTRY_NUMBERS), strict=True))
        self._generated: set[int] = set()
        for token_id, shift in bias.items():
            self.entries[self._places[token_id] + _SHIFT] = shift

    def add(self, token_id: int) -> None:
        entries, shift = self.entries, -self._frequency
        if self._presence and token_id not in self._generated:
            self._generated.add(token_id)
            shift -= self._presence
        if (place := self._places.setdefault(token_id, len(entries))) == len(entries):
            entries.fromlist([token_id, self._repetition, shift])
        else:
            entries[place + _FACTOR] = self._repetition
            entries[place + _SHIFT] += shift

    def entries_after_each(self, drafts: Sequence[int]) -> list["array[float]"]:
        """What `entries` would be as the drafts are added. The table stays as it is."""
        trial = self._copy() if drafts else self
        tables = []
        for token_id in drafts:
            trial.add(token_id)
            tables.append(trial.entries[:])
        return tables

    def _copy(self) -> Self:
        other = copy(self)
        other.entries = self.entries[:]
        other._places = self._places.copy()
        other._generated = self._generated.copy()
        return other
