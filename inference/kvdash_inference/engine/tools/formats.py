"""The ways in which models write tool calls. A model's is the one that its chat template writes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import Template
from typing import Any, NamedTuple

PARAMETER_START, PARAMETER_NAME_END, PARAMETER_END = "<parameter=", ">\n", "</parameter>"


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class CallFormat:
    marker: str
    """What sets calls apart from the text before them. With none, a call is the whole answer."""
    call: str
    """One call, with `$name` and `$arguments`, and `$id` where the model may write `call_id`."""
    separator: str = ""
    start: str = ""
    end: str = ""
    call_id: str = ""
    has_parameter_tags: bool = False
    """Each argument stands in a tag of its own, where other formats have one JSON object."""
    other_openings: tuple[str, ...] = ()
    """What the model may also write before the name, if there is no marker."""

    @property
    def before_name(self) -> str:
        return self.call.partition("$name")[0]

    @property
    def markup(self) -> str:
        return "".join([self.start, self.call, self.call_id, self.end, *self.other_openings])

    def write(self, calls: Sequence[ToolCall]) -> str:
        return self.start + self.separator.join(map(self._write_one, calls)) + self.end

    def _write_one(self, call: ToolCall) -> str:
        arguments = _as_tags(call.arguments) if self.has_parameter_tags else json_text(call.arguments)
        call_id = self.call_id.replace("$id", call.id)
        return Template(self.call).substitute(name=call.name, arguments=arguments, id=call_id)


def json_text(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _as_tags(arguments: Mapping[str, Any]) -> str:
    texts = {name: value if isinstance(value, str) else json_text(value) for name, value in arguments.items()}
    return "".join(
        f"{PARAMETER_START}{name}{PARAMETER_NAME_END}{text}\n{PARAMETER_END}\n" for name, text in texts.items()
    )


_OBJECT = '{"name": "$name", "arguments": $arguments}'
_MISTRAL_OBJECT = '{"name": "$name", "arguments": $arguments$id}'
_MISTRAL_ID = ', "id": "$id"'
_DEEPSEEK_START, _DEEPSEEK_END = "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"

PLAIN = CallFormat("", _OBJECT)
"""For a model that has none of its own, when the request demands a call."""

# The first that a template matches is taken, so one whose text is part of another's comes after it.
FORMATS = {
    "hermes": CallFormat("<tool_call>", f"<tool_call>\n{_OBJECT}\n</tool_call>", separator="\n"),
    "qwen3_coder": CallFormat(
        "<tool_call>",
        "<tool_call>\n<function=$name>\n$arguments</function>\n</tool_call>",
        separator="\n",
        has_parameter_tags=True,
    ),
    "nemotron": CallFormat("<TOOLCALL>", _OBJECT, separator=", ", start="<TOOLCALL>[", end="]</TOOLCALL>"),
    "mistral_v3": CallFormat(
        "[TOOL_CALLS]", _MISTRAL_OBJECT, separator=", ", start="[TOOL_CALLS] [", end="]", call_id=_MISTRAL_ID
    ),
    "mistral_tekken": CallFormat(
        "[TOOL_CALLS]", _MISTRAL_OBJECT, separator=", ", start="[TOOL_CALLS][", end="]", call_id=_MISTRAL_ID
    ),
    "mistral_v11": CallFormat("[TOOL_CALLS]", "[TOOL_CALLS]$name$id[ARGS]$arguments", call_id="[CALL_ID]$id"),
    "mistral_v13": CallFormat("[TOOL_CALLS]", "[TOOL_CALLS]$name[ARGS]$arguments"),
    "deepseek_v3": CallFormat(
        _DEEPSEEK_START,
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$arguments\n```<｜tool▁call▁end｜>",
        separator="\n",
        start=_DEEPSEEK_START,
        end=_DEEPSEEK_END,
    ),
    "deepseek_v31": CallFormat(
        _DEEPSEEK_START,
        "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$arguments<｜tool▁call▁end｜>",
        start=_DEEPSEEK_START,
        end=_DEEPSEEK_END,
    ),
    "llama3": CallFormat(
        "",
        '{"name": "$name", "parameters": $arguments}',
        other_openings=(
            '<|python_tag|>{"name": "',
            '{"type": "function", "name": "',
            '<|python_tag|>{"type": "function", "name": "',
        ),
    ),
}
