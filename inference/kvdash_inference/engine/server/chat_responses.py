"""A chat's answer, with its tool calls."""

import uuid
from collections.abc import Sequence

from kvdash_inference.engine.generation import OutputToken
from kvdash_inference.engine.server.input_processor import ProcessedRequest
from kvdash_inference.engine.server.responses import Json, ResponseBuilder, printable
from kvdash_inference.engine.server.served_model import ServedModel
from kvdash_inference.engine.tools.parser import CallDelta, CallParser


class ChatBuilder(ResponseBuilder):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, model: ServedModel, processed: ProcessedRequest) -> None:
        super().__init__(model, processed)
        calls = processed.calls
        self._parsers = [CallParser(calls) for _ in self.generations] if calls else []
        # OpenAI and vLLM both report a call that the request named as a plain stop.
        self._reason_after_call = "stop" if calls and calls.is_named else "tool_calls"

    def _content(self, index: int, text: str, finish_reason: str | None) -> Json:
        message: Json = {"content": text} if self._sent_tokens[index] else {"role": "assistant", "content": text}
        if self._parsers:
            parser = self._parsers[index]
            delta = parser.feed(text, is_last=finish_reason is not None)
            message["content"] = delta.content
            if delta.calls:
                message |= {"content": delta.content or None, "tool_calls": list(map(self._call, delta.calls))}
            if finish_reason == "stop" and parser.ends_with_whole_call:
                finish_reason = self._reason_after_call
        return {"delta" if self.request.stream else "message": message, "finish_reason": finish_reason}

    def _call(self, delta: CallDelta) -> Json:
        call: Json = {"index": delta.index} if self.request.stream else {}
        if delta.name is None:
            return call | {"function": {"arguments": delta.arguments}}
        function = {"name": delta.name, "arguments": delta.arguments}
        return call | {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}

    def _logprobs(self, tokens: Sequence[OutputToken], text_offset: int) -> Json:
        def entry(raw: bytes, logprob: float) -> Json:
            return {"token": printable(raw), "logprob": logprob, "bytes": list(raw)}

        def place(token: OutputToken) -> Json:
            top = [entry(*each) for each in self._top(token)]
            return entry(*self._chosen(token)) | {"top_logprobs": top}

        return {"content": map(place, tokens)}
