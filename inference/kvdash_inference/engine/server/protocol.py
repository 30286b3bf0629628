"""What all requests for text have in common, and the body of a completion."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt

from kvdash_inference.engine.grammars.lark import json_value
from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.engine.server.sampling_defaults import SamplingDefaults, SamplingFields, TokenCount
from kvdash_inference.engine.server.validation import MAX_ENTRIES, StrictModel
from kvdash_inference.errors import InputError

MAX_CHOICES = 128
MAX_LOGPROBS = 20

StopString = Annotated[str, Field(min_length=1, max_length=256)]
TokenId = Annotated[StrictInt, Field(ge=0, lt=2**31)]
TokenIds = Annotated[list[TokenId], Field(fail_fast=True)]
Prompts = Annotated[list[str | TokenIds], Field(max_length=MAX_CHOICES, fail_fast=True)]


class StreamOptions(StrictModel):
    without_effect = frozenset({"include_obfuscation"})

    include_usage: bool = False
    continuous_usage_stats: bool = False


class JsonSchema(StrictModel):
    without_effect = frozenset({"name", "description"})

    definition: dict[str, Any] = Field(default={}, alias="schema")
    strict: bool = True


class ResponseFormat(StrictModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonSchema | None = None

    def grammar(self) -> str | None:
        if self.type != "json_schema":
            return json_value({"type": "object"}, is_strict=True) if self.type == "json_object" else None
        if not self.json_schema:
            message = 'The type json_schema needs "json_schema": {"schema": ...} beside it.'
            raise InputError(message, field="response_format")
        return json_value(self.json_schema.definition, is_strict=self.json_schema.strict)


class GenerationRequest(SamplingFields):
    without_effect = frozenset(
        {
            "metadata",
            "prediction",
            "prompt_cache_key",
            "prompt_cache_retention",
            "safety_identifier",
            "service_tier",
            "store",
            "user",
        }
    )

    model: str | None = None
    max_tokens: TokenCount | None = None
    min_tokens: Annotated[int, Field(ge=0, lt=2**63)] = 0
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    seed: int | None = None
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = {}
    stop: StopString | Annotated[list[StopString], Field(max_length=32, fail_fast=True)] = []
    stop_token_ids: Annotated[TokenIds, Field(max_length=MAX_ENTRIES)] = []
    ignore_eos: bool = False
    return_token_ids: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    cache_salt: str = ""
    response_format: ResponseFormat = ResponseFormat()

    @property
    def alternatives(self) -> int | None:
        """How many likely tokens to report at each place; None for no log-probabilities at all."""
        raise NotImplementedError

    def token_limit(self, room_tokens: int, defaults: SamplingDefaults) -> int:
        """The most tokens to generate, given the room that the prompt leaves."""
        raise NotImplementedError

    def seed_of(self, choice: int) -> int | None:
        return None if self.seed is None else self.seed % 2**64 * MAX_CHOICES + choice

    def sampling_params(self, room_tokens: int, defaults: SamplingDefaults) -> SamplingParams:
        max_tokens = self.token_limit(room_tokens, defaults)
        if self.min_tokens > max_tokens:
            message = f"min_tokens is {self.min_tokens}, but at most {max_tokens} tokens may be generated."
            raise InputError(message, field="min_tokens")
        return SamplingParams(
            max_tokens=max_tokens,
            temperature=self.temperature,
            # The smallest share of the probability is that of the likeliest token.
            top_p=self.top_p or 1.0,
            top_k=max(self.top_k, 0) if self.top_p else 1,
            min_p=self.min_p,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty,
            logit_bias=self.logit_bias,
            logprobs=self.alternatives,
            stop=(self.stop,) if isinstance(self.stop, str) else tuple(self.stop),
            stop_token_ids=frozenset(self.stop_token_ids),
            ignore_eos=self.ignore_eos,
        )


class CompletionRequest(GenerationRequest):
    prompt: str | TokenIds | Prompts
    logprobs: Annotated[int, Field(ge=0, le=MAX_LOGPROBS)] | None = None
    add_special_tokens: bool = True
    echo: Literal[False] = False
    best_of: Literal[1] = 1

    @property
    def prompts(self) -> list[Any]:
        """Each is a text or a list of token ids."""
        if isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int):
            return [self.prompt]
        if len(self.prompt) * self.n > MAX_CHOICES:
            asked = f"{len(self.prompt)} prompts with n = {self.n}"
            raise InputError(f"{asked} make more than {MAX_CHOICES} choices.", field="prompt")
        return self.prompt

    @property
    def alternatives(self) -> int | None:
        return self.logprobs

    def token_limit(self, room_tokens: int, defaults: SamplingDefaults) -> int:
        return self.max_tokens or min(16, room_tokens)
