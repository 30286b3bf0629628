"""A model's chat template, with what it leaves out of tool use written into the messages.

What a template can do is found by rendering a sample conversation, never from a model's name.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import groupby, product
from typing import Any

from kvdash_inference.engine.text import Tokenizer
from kvdash_inference.engine.tools.formats import FORMATS, PLAIN, CallFormat, ToolCall, json_text
from kvdash_inference.errors import InputError

Json = dict[str, Any]
"""In a message, `tool_calls` is a list of `ToolCall`."""

SAMPLE_CALLS = [
    ToolCall("sampleid1", "sample_function", {"city": "Oslo"}),
    ToolCall("sampleid2", "sample_function", {"city": "Rome"}),
]
SAMPLE_PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "A city."}}}
SAMPLE_TOOL = {
    "type": "function",
    "function": {"name": "sample_function", "description": "A sample.", "parameters": SAMPLE_PARAMETERS},
}
SAMPLE_QUESTION = {"role": "user", "content": "Hello"}


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self.lists_tools = "sample_function" in self._try([SAMPLE_QUESTION])
        self._writes_calls = self._takes_json_text = self.is_parallel = False
        self.call_format: CallFormat | None = None
        self._study_calls()

    def render(self, messages: Sequence[Json], tools: Sequence[Json], variables: Mapping[str, Any]) -> str:
        if self._writes_calls:
            messages = [self._with_calls(each, self._takes_json_text) for each in map(self._with_own_ids, messages)]
        else:
            messages = list(_calls_as_text(messages))
        if tools and not self.lists_tools:
            first, *rest = messages
            messages = [first | {"content": f"{self._describe(tools)}\n\n{first['content']}"}, *rest]
        listed = {"tools": list(tools)} if tools and self.lists_tools else {}
        return self._tokenizer.render_chat(list(messages), {**variables, **listed})

    def _study_calls(self) -> None:
        """Templates differ in whether they take several calls, and arguments as an object or a text."""
        for calls, as_json_text in product((SAMPLE_CALLS, SAMPLE_CALLS[:1]), (False, True)):
            answer = self._with_calls({"role": "assistant", "content": "", "tool_calls": calls}, as_json_text)
            results = [{"role": "tool", "tool_call_id": call.id, "content": "Sunny"} for call in calls]
            text = self._try([SAMPLE_QUESTION, answer, *results])
            known = next((each for each in FORMATS.values() if each.write(calls) in text), None)
            if known or ("Oslo" in text and "Sunny" in text and not self._writes_calls):
                self._writes_calls, self._takes_json_text = True, as_json_text
            if known:
                self.call_format, self.is_parallel = known, len(calls) > 1
                return

    def _try(self, messages: list[Json]) -> str:
        with suppress(InputError):
            return self._tokenizer.render_chat(messages, {"tools": [SAMPLE_TOOL]})
        return ""

    def _with_own_ids(self, message: Json) -> Json:
        """Mistral's templates refuse an id that is not nine letters and digits."""
        if not (self.call_format and self.call_format.call_id):
            return message
        if "tool_call_id" in message:
            return message | {"tool_call_id": _nine_digits(message["tool_call_id"])}
        calls = [call._replace(id=_nine_digits(call.id)) for call in message.get("tool_calls", ())]
        return message | {"tool_calls": calls} if calls else message

    @staticmethod
    def _with_calls(message: Json, as_json_text: bool) -> Json:
        def written(call: ToolCall) -> Json:
            arguments = json_text(call.arguments) if as_json_text else call.arguments
            return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}

        calls = message.get("tool_calls")
        return message | {"tool_calls": list(map(written, calls))} if calls else message

    def _describe(self, tools: Sequence[Json]) -> str:
        functions = "\n".join(json_text(tool["function"]) for tool in tools)
        example = (self.call_format or PLAIN).write([ToolCall("", "FUNCTION", {"PARAMETER": "VALUE"})])
        return f"You can call these functions:\n{functions}\nTo call one, write:\n{example}"


def _calls_as_text(messages: Sequence[Json]) -> Iterator[Json]:
    """Results make one turn of the user's, with what the user adds: some templates demand alternation."""
    for is_asking, group in groupby(messages, lambda message: message["role"] in ("tool", "user")):
        turn = list(group)
        if is_asking and any(message["role"] == "tool" for message in turn):
            labels = {"tool": "The function returned: ", "user": ""}
            yield {"role": "user", "content": "\n".join(labels[each["role"]] + each["content"] for each in turn)}
            continue
        for message in turn:
            if calls := message.get("tool_calls"):
                # In prose, since a model with no format would imitate JSON in its next answer.
                told = (f"I am calling {call.name} with {json_text(call.arguments)}." for call in calls)
                yield {"role": "assistant", "content": "\n".join([message["content"], *told]).lstrip()}
            else:
                yield message


def _nine_digits(call_id: str) -> str:
    return sha256(call_id.encode()).hexdigest()[:9]
