"""From a chat's body to its prompt, and to the calls that its answer may make."""

from kvdash_inference.engine.server.chat_protocol import ChatRequest, NamedChoice
from kvdash_inference.engine.tools.choice import AllowedCalls
from kvdash_inference.engine.tools.formats import PLAIN
from kvdash_inference.engine.tools.template import ChatTemplate
from kvdash_inference.errors import InputError


def allowed_calls(request: ChatRequest, template: ChatTemplate) -> AllowedCalls | None:
    if not (functions := request.callable_functions()):
        return None
    is_required = request.tool_choice != "auto"
    if not (is_required or template.call_format):
        raise InputError(
            "This model's chat template writes tool calls in no format that kvdash knows, so the model "
            "cannot choose between a call and a text. Set tool_choice to required, to a function, or to none.",
            field="tool_choice",
        )
    is_named = isinstance(request.tool_choice, NamedChoice)
    return AllowedCalls(
        template.call_format or PLAIN,
        functions,
        is_required=is_required,
        is_named=is_named,
        is_parallel=template.is_parallel and request.parallel_tool_calls and not is_named,
        answer=None if is_required else request.response_format.grammar(),
    )


def chat_prompt(request: ChatRequest, template: ChatTemplate, calls: AllowedCalls | None) -> str:
    """An answer that must be JSON or a call from its first token has no room for reasoning."""
    messages = [message.for_template() for message in request.messages]
    tools = [tool.model_dump() for tool in request.tools] if calls or template.lists_tools else []
    variables = request.template_variables()
    if request.response_format.type == "text" and not (calls and calls.is_required):
        return template.render(messages, tools, variables)
    text = template.render(messages, tools, variables | {"enable_thinking": False})
    return text + "\n</think>\n\n" if text.rstrip().endswith("<think>") else text
