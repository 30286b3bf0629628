"""The request bodies that we accept. A parameter that is not listed is refused, never ignored.

pydantic holds the GIL, and makes an error of every bad item. So each list stops at its first bad
item, and each list and object has a limit on its size unless it holds a prompt's token ids.
"""

from itertools import chain
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictInt, ValidationError, model_validator
from pydantic_core import ErrorDetails

from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.errors import InputError

MAX_CHOICES = 128
MAX_LOGPROBS = 20
MAX_ENTRIES = 1024
MAX_MESSAGES = 10_000

TokenCount = Annotated[int, Field(ge=1, lt=2**63)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
StopString = Annotated[str, Field(min_length=1, max_length=256)]
TokenId = Annotated[StrictInt, Field(ge=0, lt=2**31)]
TokenIds = Annotated[list[TokenId], Field(fail_fast=True)]
Prompts = Annotated[list[str | TokenIds], Field(max_length=MAX_CHOICES, fail_fast=True)]

_NESTED = ("messages", "stream_options", "response_format", "chat_template_kwargs")
# Of a parameter with several forms, pydantic names only the first form that failed.
_FORMS = {
    "prompt": "a text, a list of token ids from 0 up, or a list of at most 128 of those",
    "stop": "a text of 1 to 256 characters, or a list of at most 32 of them",
    "content": "a text, or at most 1,024 parts of type text: no images, sound or files",
}


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for name, value in chain([(None, data)], data.items()):
            if isinstance(value, dict) and len(value) > MAX_ENTRIES:
                message = f"{name or 'An object'} has more than {MAX_ENTRIES:,} entries."
                raise InputError(message, field=name)
        return {key: value for key, value in data.items() if value is not None}


class StreamOptions(StrictModel):
    include_usage: bool = False
    continuous_usage_stats: Literal[False] = False


class GenerationRequest(StrictModel):
    model: str | None = None
    max_tokens: TokenCount | None = None
    n: Annotated[int, Field(ge=1, le=MAX_CHOICES)] = 1
    temperature: Annotated[float, Field(ge=0, le=2)] = 1.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    top_k: Annotated[int, Field(ge=-1, lt=2**63)] = 0
    min_p: Annotated[float, Field(ge=0, le=1)] = 0.0
    seed: int | None = None
    presence_penalty: Penalty = 0.0
    frequency_penalty: Penalty = 0.0
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1.0
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = {}
    stop: StopString | Annotated[list[StopString], Field(max_length=32, fail_fast=True)] = []
    stop_token_ids: Annotated[TokenIds, Field(max_length=MAX_ENTRIES)] = []
    ignore_eos: bool = False
    return_token_ids: bool = False
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    cache_salt: str = ""
    user: str | None = None

    @classmethod
    def parse(cls, content: bytes) -> Self:
        try:
            return cls.model_validate_json(content)
        except ValidationError as error:
            raise _explain(error.errors(include_input=False)[0]) from error

    @property
    def alternatives(self) -> int | None:
        """How many likely tokens to report at each place; None for no log-probabilities at all."""
        raise NotImplementedError

    def token_limit(self, room_tokens: int) -> int:
        """The most tokens to generate, given the room that the prompt leaves."""
        raise NotImplementedError

    def seed_of(self, choice: int) -> int | None:
        return None if self.seed is None else self.seed % 2**64 * MAX_CHOICES + choice

    def sampling_params(self, room_tokens: int) -> SamplingParams:
        return SamplingParams(
            max_tokens=self.token_limit(room_tokens),
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=max(self.top_k, 0),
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

    def token_limit(self, room_tokens: int) -> int:
        return self.max_tokens or min(16, room_tokens)


class TextPart(StrictModel):
    type: Literal["text"]
    text: str


class ChatMessage(StrictModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[TextPart], Field(max_length=MAX_ENTRIES, fail_fast=True)]
    name: str | None = None

    def for_template(self) -> dict[str, str]:
        content = self.content
        if isinstance(content, list):
            content = "\n".join(part.text for part in content)
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": content} | ({"name": self.name} if self.name else {})


class TextFormat(StrictModel):
    type: Literal["text"]


class TemplateVariables(StrictModel):
    enable_thinking: bool | None = None


class ChatRequest(GenerationRequest):
    messages: Annotated[list[ChatMessage], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    max_completion_tokens: TokenCount | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=MAX_LOGPROBS)] = 0
    chat_template_kwargs: TemplateVariables = TemplateVariables()
    response_format: TextFormat | None = None
    store: Literal[False] = False

    @property
    def alternatives(self) -> int | None:
        if self.top_logprobs and not self.logprobs:
            raise InputError("top_logprobs needs logprobs to be true.", field="top_logprobs")
        return self.top_logprobs if self.logprobs else None

    def token_limit(self, room_tokens: int) -> int:
        return self.max_completion_tokens or self.max_tokens or room_tokens


def _explain(error: ErrorDetails) -> InputError:
    if isinstance(cause := error.get("ctx", {}).get("error"), InputError):
        return cause
    # After the parameter's name, a location lists each type that was tried, which helps nobody.
    location = error["loc"]
    name = ".".join(map(str, location[: 3 if location and location[0] in _NESTED else 1]))
    if error["type"] == "extra_forbidden":
        message = f"The parameter '{name}' is not supported."
    elif error["type"] == "literal_error":
        message = f"{name} is supported only as {error['ctx']['expected']}."
    elif error["type"] != "missing" and (forms := _FORMS.get(name.rpartition(".")[2])):
        message = f"{name} must be {forms}."
    else:
        message = f"{name or 'The body'}: {error['msg']}."
    return InputError(message, field=name or None)
