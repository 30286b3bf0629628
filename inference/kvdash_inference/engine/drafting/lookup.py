"""Guesses that a text goes on as it did the last time that it ended this way."""

from collections.abc import Iterator, Sequence
from itertools import count, cycle, islice

LONGEST_MATCH = 32
# The chance of a right guess after a match of 0 tokens, 1, 2 to 3, 4 to 7, and so on.
_FIRST_CHANCES = (0, 0.12, 0.3, 0.5, 0.75, 0.9, 0.95)
_LEARNING_RATE = 0.1


class PromptLookup:
    """One request's. It learns from every token how good its guesses are, drafted or not.

    The tokens are kept as the characters of a string, which Python searches without an index.
    """

    def __init__(self) -> None:
        self._text = ""
        self._source = self._matched = 0
        """The guess is at `_source`, and the `_matched` tokens before it are also the last ones."""
        self._chances = list(_FIRST_CHANCES)

    def __len__(self) -> int:
        return len(self._text)

    def extend(self, tokens: Sequence[int]) -> None:
        added = "".join(map(chr, tokens))
        self._text += added
        for token in added:
            if not self._matched:
                break
            is_right = self._text[self._source] == token
            bucket = _bucket(self._matched)
            self._chances[bucket] += _LEARNING_RATE * (is_right - self._chances[bucket])
            self._source += 1
            self._matched = self._matched + 1 if is_right else 0
        if added and not self._matched:
            self._search()

    def chances(self) -> Iterator[float]:
        """For each draft in turn, the chance that it and all before it are right."""
        chance = float(bool(self._matched))
        for matched in count(self._matched):
            chance *= self._chances[_bucket(matched)]
            yield chance

    def drafts(self, wanted: int) -> list[int]:
        """A match that runs into the text's end is a loop, which is taken to go on."""
        following = self._text[self._source : self._source + wanted]
        return list(map(ord, islice(cycle(following), wanted)))

    def _search(self) -> None:
        """Find the longest match, and of those the latest, in one pass backwards."""
        text = self._text
        self._source = len(text) - 1
        for length in range(1, LONGEST_MATCH + 1):
            if (found := text.rfind(text[-length:], 0, self._source)) < 0:
                break
            self._source, self._matched = found + length, length


def _bucket(matched: int) -> int:
    return min(matched, LONGEST_MATCH).bit_length()
