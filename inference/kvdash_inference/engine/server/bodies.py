"""The request bodies that we accept. A parameter that is not listed here is refused, never ignored."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictInt, ValidationError, model_validator

from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.errors import InputError

MAX_CHOICES = 128
MAX_LOGPROBS = 20

TokenCount = Annotated[int, Field(ge=1, lt=2**63)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
StopString = Annotated[str, Field(min_length=1, max_length=256)]
TokenIds = Annotated[list[Annotated[StrictInt, Field(ge=0, lt=2**31)]], Field(fail_fast=True)]

_NESTED = ("messages", "stream_options", "response_format", "chat_template_kwargs")
# Of a parameter with several forms, pydantic names only the first form that failed.
_FORMS = {
    "prompt": "a text, a list of token ids from 0 up, or a list of those",
    "stop": "a text of 1 to 256 characters, or a list of at most 32 of them",
    "content": "a text, or a list of parts of type text. Images, sound and files are not supported",
}


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_means_left_out(cls, data: Any) -> Any:
        return {key: value for key, value in data.items() if value is not None} if isinstance(data, dict) else data


class StreamOptions(Strict):
    include_usage: bool = False
    continuous_usage_stats: Literal[False] = False


class Body(Strict):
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
    logit_bias: Annotated[dict[int, Annotated[float, Field(ge=-100, le=100)]], Field(max_length=1024)] = {}
    stop: StopString | Annotated[list[StopString], Field(max_length=32)] = []
    stop_token_ids: TokenIds = []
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
            first = error.errors()[0]
            # After the parameter's name, a location lists each type that was tried; only a place in an object helps.
            path = first["loc"] if first["loc"] and first["loc"][0] in _NESTED else first["loc"][:1]
            name = ".".join(map(str, path[:3]))
            if first["type"] == "extra_forbidden":
                raise InputError(f"The parameter '{name}' is not supported.", field=name) from error
            if first["type"] == "literal_error":
                raise InputError(f"{name} is supported only as {first['ctx']['expected']}.", field=name) from error
            if first["type"] != "missing" and (forms := _FORMS.get(name.rpartition(".")[2])):
                raise InputError(f"{name} must be {forms}.", field=name) from error
            raise InputError(f"{name or 'The body'}: {first['msg']}.", field=name or None) from error

    @property
    def alternatives(self) -> int | None:
        """How many likely tokens to report at each place; None if no log-probabilities were asked for."""
        raise NotImplementedError

    def token_limit(self, room_tokens: int) -> int:
        """The most tokens to generate, given the room that the prompt leaves."""
        raise NotImplementedError

    def sampling_params(self, room_tokens: int, choice: int) -> SamplingParams:
        return SamplingParams(
            max_tokens=self.token_limit(max(room_tokens, 1)),
            temperature=self.temperature,
            top_p=self.top_p,
            top_k=max(self.top_k, 0),
            min_p=self.min_p,
            seed=None if self.seed is None else self.seed % 2**64 * MAX_CHOICES + choice,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty,
            logit_bias=self.logit_bias,
            logprobs=self.alternatives,
            stop=(self.stop,) if isinstance(self.stop, str) else tuple(self.stop),
            stop_token_ids=frozenset(self.stop_token_ids),
            ignore_eos=self.ignore_eos,
        )


class CompletionBody(Body):
    prompt: str | TokenIds | Annotated[list[str | TokenIds], Field(fail_fast=True)]
    logprobs: Annotated[int, Field(ge=0, le=MAX_LOGPROBS)] | None = None
    add_special_tokens: bool = True
    echo: Literal[False] = False
    best_of: Literal[1] = 1

    @property
    def prompts(self) -> list[Any]:
        """Each is a text or a list of token ids."""
        is_single = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        return [self.prompt] if is_single else list(self.prompt)

    @property
    def alternatives(self) -> int | None:
        return self.logprobs

    def token_limit(self, room_tokens: int) -> int:
        return self.max_tokens or min(16, room_tokens)


class TextPart(Strict):
    type: Literal["text"]
    text: str


class Message(Strict):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]
    name: str | None = None

    def for_template(self) -> dict[str, str]:
        content = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        role = "system" if self.role == "developer" else self.role
        return {"role": role, "content": content} | ({"name": self.name} if self.name else {})


class TextFormat(Strict):
    type: Literal["text"]


class TemplateVariables(Strict):
    enable_thinking: bool | None = None


class ChatBody(Body):
    messages: Annotated[list[Message], Field(min_length=1, fail_fast=True)]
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
