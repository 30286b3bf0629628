"""The body of a chat: its messages and its tools."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field
from pydantic_core import from_json

from kvdash_inference.engine.server.protocol import MAX_LOGPROBS, GenerationRequest
from kvdash_inference.engine.server.sampling_defaults import SamplingDefaults, TokenCount
from kvdash_inference.engine.server.validation import MAX_ENTRIES, StrictModel
from kvdash_inference.engine.tools.choice import NAME_CHARACTER, Function
from kvdash_inference.engine.tools.formats import ToolCall
from kvdash_inference.errors import InputError

MAX_MESSAGES = 10_000
MAX_TOOLS = 512


class TextPart(StrictModel):
    without_effect = frozenset({"annotations", "cache_control", "id", "index"})

    type: Literal["text"]
    text: str


class CalledFunction(StrictModel):
    without_effect = frozenset({"parsed_arguments"})

    name: str
    arguments: str | dict[str, Any] = ""


class EarlierCall(StrictModel):
    without_effect = frozenset({"index", "provider_specific_fields"})

    id: str = ""
    type: Literal["function"] = "function"
    function: CalledFunction

    def to_call(self) -> ToolCall:
        """A call that was cut short comes back with every later turn, so it must not be refused."""
        arguments = self.function.arguments
        if isinstance(arguments, str):
            with suppress(ValueError):
                arguments = from_json(arguments, allow_partial="trailing-strings")
        return ToolCall(self.id, self.function.name, arguments if isinstance(arguments, dict) else {})


class ChatMessage(StrictModel):
    without_effect = frozenset({"annotations", "cache_control", "parsed", "provider_specific_fields", "refusal"})

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Annotated[list[TextPart], Field(max_length=MAX_ENTRIES, fail_fast=True)] | None = None
    name: str | None = None
    tool_calls: Annotated[list[EarlierCall], Field(max_length=MAX_ENTRIES, fail_fast=True)] = []
    tool_call_id: str = ""
    reasoning: str | None = None
    reasoning_content: str | None = None

    def for_template(self) -> dict[str, Any]:
        content = self.content
        if content is None and self.role != "assistant":
            raise InputError(f"A message of the role {self.role} needs content.", field="messages")
        if self.tool_calls and self.role != "assistant":
            raise InputError(f"A message of the role {self.role} cannot have tool_calls.", field="messages")
        if isinstance(content, list):
            content = "\n".join(part.text for part in content)
        message = {"role": "system" if self.role == "developer" else self.role, "content": content or ""}
        if self.role == "tool":
            message["tool_call_id"] = self.tool_call_id
        optional = {
            "name": self.name,
            "tool_calls": [call.to_call() for call in self.tool_calls],
            "reasoning_content": self.reasoning or self.reasoning_content,
        }
        return message | {key: value for key, value in optional.items() if value}


class FunctionName(StrictModel):
    name: Annotated[str, Field(pattern=f"^{NAME_CHARACTER}{{1,128}}$")]


class FunctionDefinition(FunctionName):
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    strict: bool = Field(default=False, exclude=True)


class Tool(StrictModel):
    without_effect = frozenset({"cache_control"})

    type: Literal["function"] = "function"
    function: FunctionDefinition


class NamedChoice(StrictModel):
    type: Literal["function"] = "function"
    function: FunctionName


class TemplateVariables(StrictModel):
    enable_thinking: bool | None = None


class ChatRequest(GenerationRequest):
    messages: Annotated[list[ChatMessage], Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)]
    max_completion_tokens: TokenCount | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Field(ge=0, le=MAX_LOGPROBS)] = 0
    chat_template_kwargs: TemplateVariables = TemplateVariables()
    reasoning_effort: Annotated[str, Field(max_length=16)] | None = None
    tools: Annotated[list[Tool], Field(max_length=MAX_TOOLS, fail_fast=True)] = []
    tool_choice: Literal["none", "auto", "required"] | NamedChoice = "auto"
    parallel_tool_calls: bool = True
    modalities: Annotated[list[Literal["text"]], Field(max_length=1)] = []

    @property
    def alternatives(self) -> int | None:
        if self.top_logprobs and not self.logprobs:
            raise InputError("top_logprobs needs logprobs to be true.", field="top_logprobs")
        return self.top_logprobs if self.logprobs else None

    def token_limit(self, room_tokens: int, defaults: SamplingDefaults) -> int:
        unasked = min(room_tokens, defaults.max_new_tokens or room_tokens)
        return self.max_completion_tokens or self.max_tokens or unasked

    def template_variables(self) -> dict[str, Any]:
        effort = self.reasoning_effort
        from_effort = {"reasoning_effort": effort, "enable_thinking": effort != "none"} if effort else {}
        return from_effort | self.chat_template_kwargs.model_dump(exclude_none=True)

    def callable_functions(self) -> tuple[Function, ...]:
        """Those that `tool_choice` lets the answer call."""
        defined = (tool.function for tool in self.tools)
        functions = {each.name: Function(each.name, each.parameters, each.strict) for each in defined}
        if len(functions) < len(self.tools):
            raise InputError("Two of the tools have the same name.", field="tools")
        if isinstance(self.tool_choice, NamedChoice):
            if (name := self.tool_choice.function.name) not in functions:
                raise InputError(f"tool_choice names '{name}', which is not in tools.", field="tool_choice")
            return (functions[name],)
        if self.tool_choice == "required" and not functions:
            raise InputError("tool_choice is required, but there are no tools.", field="tool_choice")
        return () if self.tool_choice == "none" else tuple(functions.values())
