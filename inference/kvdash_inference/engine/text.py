"""Between text and tokens: the tokenizer, chat templates, and streaming with stop strings."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from kvdash_inference.capacity.config import parse_config
from kvdash_inference.errors import InputError

TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json")
# Decoders drop or add a leading space, so a token is always decoded after a few earlier ones.
CONTEXT_TOKENS = 4
# A character has at most four bytes; what is broken after twice as many tokens stays broken.
MAX_PENDING_TOKENS = 8
# Prose has about four bytes a token. A text of many more is first counted, a slice at a time.
LIKELY_BYTES_A_TOKEN = 6
SLICE_CHARACTERS = 1 << 16
MOST_TOKENS_A_CUT = 64

# A byte-level vocabulary writes visible bytes as Latin-1, and the others as characters from 256 on.
_INVISIBLE_BYTES = (*range(33), *range(127, 161), 173)
_TO_LATIN_1 = dict(enumerate(_INVISIBLE_BYTES, start=256))


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        from transformers import AutoTokenizer  # Seconds to import, and not always needed.

        try:
            self._tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._backend = self._tokenizer.backend_tokenizer
        except Exception as error:  # The Rust parser raises a bare Exception.
            raise InputError(f"The tokenizer in {folder} cannot be read: {error}", field="model") from error
        self._backend.no_truncation()
        self._backend.no_padding()
        self.token_bytes = cache(self._token_bytes)

    @property
    def eos_token_id(self) -> int | None:
        return self._tokenizer.eos_token_id

    @property
    def special_tokens(self) -> dict[int, str]:
        added = self._backend.get_added_tokens_decoder()
        return {token_id: token.content for token_id, token in added.items() if token.special}

    def vocabulary(self, vocab_size: int) -> list[bytes]:
        """Each token's bytes. A model may have ids that its tokenizer lacks, and those have none."""
        return list(map(self._token_bytes, range(vocab_size)))

    def encode(self, text: str, *, add_special_tokens: bool = True) -> list[int]:
        # Unlike `encode`, the batch call lets other threads run.
        return self._backend.encode_batch_fast([text], add_special_tokens=add_special_tokens)[0].ids

    def count_far_past(self, text: str, limit_tokens: int) -> int | None:
        """A lower bound on the tokens of a text that is far too long, without encoding it all."""
        if len(text.encode()) <= max(LIKELY_BYTES_A_TOKEN * limit_tokens, 4 * SLICE_CHARACTERS):
            return None
        tokens = 0
        for start in range(0, len(text), SLICE_CHARACTERS):
            tokens += len(self.encode(text[start : start + SLICE_CHARACTERS])) - MOST_TOKENS_A_CUT
            if tokens > limit_tokens:
                return tokens
        return None

    def render_chat(self, messages: list[dict[str, Any]], variables: Mapping[str, Any]) -> str:
        if not self._tokenizer.chat_template:
            message = "This model has no chat template. Use /v1/completions."
            raise InputError(message, field="messages")
        try:
            return self._tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, **variables
            )
        except Exception as error:  # A template is a program, and can raise anything.
            message = f"The model's chat template refused the messages: {error}"
            raise InputError(message, field="messages") from error

    def _token_bytes(self, token_id: int) -> bytes:
        """What the token adds in the middle of a text, which may be part of a character."""
        decode = partial(self._backend.decode, skip_special_tokens=False)
        alone, twice = decode([token_id]), decode([token_id] * 2)
        if "\ufffd" not in alone or "\ufffd" in (piece := self._backend.id_to_token(token_id)):
            return twice[len(alone) :].encode()
        if byte := re.fullmatch("<0x(..)>", piece):
            return bytes.fromhex(byte[1])
        return piece.translate(_TO_LATIN_1).encode("latin-1", "replace")

    def detokenizer(
        self, prompt: Sequence[int], stop: Sequence[str], skip_special_tokens: bool = True
    ) -> "Detokenizer":
        decode = partial(self._backend.decode, skip_special_tokens=skip_special_tokens)
        return Detokenizer(decode, prompt, stop)


def load_tokenizer(folder: Path) -> Tokenizer | None:
    """A folder may hold weights alone; its model then takes token ids."""
    return Tokenizer(folder) if any((folder / name).is_file() for name in TOKENIZER_FILES) else None


def eos_token_ids(folder: Path, tokenizer: Tokenizer | None) -> frozenset[int]:
    """Checkpoints name their end tokens in up to three places, and the three often differ."""
    files = [file for file in (folder / "config.json", folder / "generation_config.json") if file.is_file()]
    named = [parse_config(file.read_bytes(), file.name).get("eos_token_id") for file in files]
    named.append(tokenizer.eos_token_id if tokenizer else None)
    listed = (ids if isinstance(ids, list) else [ids] for ids in named)
    return frozenset(token_id for ids in listed for token_id in ids if isinstance(token_id, int))


class Detokenizer:
    """A generation's text, token by token. What might begin a stop string is held back."""

    def __init__(self, decode: Callable[[list[int]], str], prompt: Sequence[int], stop: Sequence[str]) -> None:
        self._decode = decode
        self._stop = stop
        self._context = list(prompt[-CONTEXT_TOKENS:])
        self._pending: list[int] = []
        self._held = ""
        self.has_stopped = False

    def add(self, token_id: int, may_stop: bool = True) -> str:
        """The text that this token makes final."""
        stops = self._stop if may_stop else ()
        self._pending.append(token_id)
        new = self._pending_text()
        is_broken = new.endswith("\ufffd") and len(self._pending) < MAX_PENDING_TOKENS
        if is_broken and not any(stop in self._held + new[:-1] for stop in stops):
            return ""
        if new:
            self._context = self._pending
        self._pending = []
        return self._release(self._held + new, stops)

    def finish(self) -> str:
        """Whatever was still held back."""
        return self._held + self._pending_text()

    def _pending_text(self) -> str:
        return self._decode(self._context + self._pending)[len(self._decode(self._context)) :]

    def _release(self, text: str, stops: Sequence[str]) -> str:
        if stops_at := [text.index(stop) for stop in stops if stop in text]:
            self.has_stopped, self._held = True, ""
            return text[: min(stops_at)]
        final = 0 if self._stop else len(text)
        while final < len(text) and not any(stop.startswith(text[final:], 0, -1) for stop in self._stop):
            final += 1
        self._held = text[final:]
        return text[:final]
