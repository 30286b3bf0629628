"""The engines that are compared. All decode greedily and ignore the end token."""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import httpx
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from benchmarks.cpu.client import Json, Stream, serving, stream_all
from kvdash_inference.hardware.units import MIB

Prompts = list[list[int]]
_LLAMA_GREEDY = {"samplers": ["top_k"], "top_k": 1}


class TimedEngine(Protocol):
    def generate(self, prompts: Prompts, new_tokens: int) -> list[Stream]: ...

    def hold(self, prompts: Prompts) -> Prompts:
        """Cache as many contexts of this length, each in its own memory, and return them."""


@dataclass(frozen=True)
class Kvdash:
    url: str

    @classmethod
    @contextmanager
    def start(cls, folder: Path, threads: int, **settings: object) -> Iterator["Kvdash"]:
        """With no drafts unless asked: answers to random prompts repeat, which would flatter it."""
        settings = {"spec_method": "none"} | settings
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items() if value]
        command = [Path(sys.executable).with_name("kvdash"), "serve", folder, "--device=cpu", *flags]
        with serving(command, os.environ | {"OMP_NUM_THREADS": str(threads)}) as url:
            yield cls(url)

    def generate(self, prompts: Prompts, new_tokens: int) -> list[Stream]:
        def read(stream: Stream, event: Json) -> None:
            stream.add(event["choices"][0]["token_ids"])

        fields = {"max_tokens": new_tokens, "return_token_ids": True}
        bodies = [{"prompt": prompt, **fields} for prompt in prompts]
        return stream_all(f"{self.url}/v1/completions", bodies, read)

    def hold(self, prompts: Prompts) -> Prompts:
        self.generate(prompts, 1)
        return prompts


@dataclass(frozen=True)
class LlamaCpp:
    url: str

    @classmethod
    @contextmanager
    def start(
        cls, command: Sequence[object], threads: int, slots: int, slot_tokens: int, host_bytes: int = 0
    ) -> Iterator["LlamaCpp"]:
        sizes = ["--parallel", slots, "--ctx-size", slots * slot_tokens, "--cache-ram", -(-host_bytes // MIB)]
        with (
            tempfile.TemporaryDirectory() as saved,
            serving([*command, "--threads", threads, *sizes, "--slot-save-path", saved]) as url,
        ):
            yield cls(url)

    def generate(self, prompts: Prompts, new_tokens: int) -> list[Stream]:
        fields = {"n_predict": new_tokens, **_LLAMA_GREEDY}
        bodies = [{"prompt": each, "id_slot": slot, **fields} for slot, each in enumerate(prompts)]
        return stream_all(f"{self.url}/completion", bodies, _read_llama)

    def hold(self, prompts: Prompts) -> Prompts:
        """Slots share nothing, so copies of one context cost as much as different ones."""
        self.generate(prompts[:1], 1)
        for slot in range(len(prompts)):
            path = f"{self.url}/slots/{slot}?action={'restore' if slot else 'save'}"
            httpx.post(path, json={"filename": "context"}, timeout=None, trust_env=False).raise_for_status()
        return prompts[:1] * len(prompts)

    def branch(self, prompt: list[int], count: int, new_tokens: int) -> list[Stream]:
        """Several completions of one prompt. Only those share cells, and only with `--kv-unified`."""
        streams = [Stream() for _ in range(count)]
        body = {"prompt": prompt, "n_cmpl": count, "n_predict": new_tokens, **_LLAMA_GREEDY}
        stream_all(f"{self.url}/completion", [body], lambda _, event: _read_llama(streams[event["index"]], event))
        return streams


def _read_llama(stream: Stream, event: Json) -> None:
    # It sends no event for a token that ends inside a character; token 0 stands in.
    unsent = event["tokens_predicted"] - len(stream.tokens) - len(event["tokens"])
    stream.add([0] * unsent + event["tokens"])


class Transformers:
    """Its `generate`, in this process, and so without the cost of HTTP."""

    def __init__(self, folder: Path, dtype: torch.dtype) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        self._held: dict[str, Any] = {}

    def generate(self, prompts: Prompts, new_tokens: int) -> list[Stream]:
        streams, tokens = [Stream() for _ in prompts], torch.tensor(prompts)

        def note(so_far: Tensor, *_: object, **__: object) -> bool:
            for stream, token in zip(streams, so_far[:, -1].tolist(), strict=True):
                stream.add([token])
            return False

        options, self._held = {"do_sample": False, "eos_token_id": None, **self._held}, {}
        options |= {"max_new_tokens": new_tokens, "stopping_criteria": [note]}
        self.model.generate(tokens, attention_mask=torch.ones_like(tokens), **options)
        return streams

    @torch.inference_mode()
    def hold(self, prompts: Prompts) -> Prompts:
        cache = self.model(torch.tensor(prompts[:1]), logits_to_keep=1).past_key_values
        cache.batch_repeat_interleave(len(prompts))
        self._held = {"cache": cache}
        return prompts[:1] * len(prompts)
