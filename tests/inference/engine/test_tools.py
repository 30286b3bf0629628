"""Call formats: found in a chat template, enforced, and read back."""

import json
import random
from functools import partial
from types import SimpleNamespace

import jsonschema_rs
import pytest

from kvdash_inference.engine.grammars.lark import json_value
from kvdash_inference.engine.grammars.masks import allows
from kvdash_inference.engine.tools.choice import AllowedCalls, Function
from kvdash_inference.engine.tools.formats import FORMATS, ToolCall
from kvdash_inference.engine.tools.grammar import call_grammar
from kvdash_inference.engine.tools.parser import CallParser
from kvdash_inference.engine.tools.template import SAMPLE_TOOL, ChatTemplate
from kvdash_inference.errors import InputError
from support.grammars import END, compiler_for, mask_of, random_answer

PARAMETERS = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "count": {"type": "integer", "minimum": 0, "maximum": 99},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "unit": {"$ref": "#/$defs/unit"},
        "units": {"type": "array", "items": {"$ref": "#/$defs/unit"}, "maxItems": 2},
        "loud": {"type": "boolean"},
        "code": {"type": "string", "maxLength": 2},
    },
    "required": ["text", "count"],
    "$defs": {"unit": {"enum": ["1", "km"]}},
}
FUNCTIONS = (Function("go", PARAMETERS), Function("go_back", {"type": "object", "properties": {}}))
GO = {"text": '\\"} 語\n{', "count": 7}
JSON = json.dumps(GO, ensure_ascii=False)
BEGIN, SEPARATE, FINISH = "<｜tool▁call▁begin｜>", "<｜tool▁sep｜>", "<｜tool▁call▁end｜>"
# As each family's own chat template writes them.
WRITTEN = {
    "hermes": f'<tool_call>\n{{"name": "go", "arguments": {JSON}}}\n</tool_call>\n'
    '<tool_call>\n{"name": "go_back", "arguments": {}}\n</tool_call>',
    "qwen3_coder": f"<tool_call>\n<function=go>\n<parameter=text>\n{GO['text']}\n</parameter>\n"
    "<parameter=count>\n7\n</parameter>\n</function>\n</tool_call>\n"
    "<tool_call>\n<function=go_back>\n</function>\n</tool_call>\n",
    "nemotron": f'<TOOLCALL>[{{"name": "go", "arguments": {JSON}}}, '
    '{"name": "go_back", "arguments": {}}]</TOOLCALL>',
    "mistral_v3": f'[TOOL_CALLS] [{{"name": "go", "arguments": {JSON}}}, {{"name": "go_back", "arguments": {{}}}}]',
    "mistral_tekken": f'[TOOL_CALLS][{{"name": "go", "arguments": {JSON}, "id": "abcde1234"}}, '
    '{"name": "go_back", "arguments": {}}]',
    "mistral_v11": f"[TOOL_CALLS]go[CALL_ID]abcde1234[ARGS]{JSON}[TOOL_CALLS]go_back[ARGS]{{}}",
    "mistral_v13": f"[TOOL_CALLS]go[ARGS]{JSON}[TOOL_CALLS]go_back[ARGS]{{}}",
    "deepseek_v3": f"<｜tool▁calls▁begin｜>{BEGIN}function{SEPARATE}go\n```json\n{JSON}\n```{FINISH}\n"
    f"{BEGIN}function{SEPARATE}go_back\n```json\n{{}}\n```{FINISH}<｜tool▁calls▁end｜>",
    "deepseek_v31": f"<｜tool▁calls▁begin｜>{BEGIN}go{SEPARATE}{JSON}{FINISH}"
    f"{BEGIN}go_back{SEPARATE}{{}}{FINISH}<｜tool▁calls▁end｜>",
    "llama3": f'<|python_tag|>{{"name": "go", "parameters": {JSON}}}',
}


@pytest.fixture(scope="module")
def compiler(smollm_tokenizer):
    return compiler_for(smollm_tokenizer)


@pytest.fixture(scope="module")
def accepts(compiler, smollm_tokenizer):
    def accepts(allowed, text):
        mask = mask_of(compiler, call_grammar(allowed))
        tokens = smollm_tokenizer.encode(text)
        rows = mask.allowed(tokens)
        return len(rows) > len(tokens) and allows(rows[-1], END)

    return accepts


def parse(allowed, pieces):
    parser, content, calls = CallParser(allowed), "", []
    for place, piece in enumerate(pieces, start=1):
        delta = parser.feed(piece, is_last=place == len(pieces))
        content += delta.content
        for call in delta.calls:
            calls += [[call.name, ""]] if call.name else []
            calls[call.index][1] += call.arguments
    return content, [(name, json.loads(arguments)) for name, arguments in calls]


@pytest.mark.parametrize("is_required", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_a_familys_calls_are_allowed_and_read_alike_whole_and_by_the_character(accepts, name, is_required):
    allowed = AllowedCalls(FORMATS[name], FUNCTIONS, is_required=is_required)
    content = "" if is_required or name == "llama3" else "a <b> [T] <tool"
    text = f"{content}\n\n{WRITTEN[name]}" if content else WRITTEN[name]
    calls = [("go", GO)] if name == "llama3" else [("go", GO), ("go_back", {})]

    assert accepts(allowed, text)
    assert not accepts(allowed, text.replace("go", "stay", 1)) or name == "llama3"
    assert accepts(allowed, "Hello.") != is_required
    assert parse(allowed, [text]) == parse(allowed, text) == (content, calls)


@pytest.mark.parametrize("name", ["hermes", "qwen3_coder", "mistral_v11", "llama3"])
def test_whatever_is_written_when_a_call_is_required_is_a_valid_call(compiler, smollm_tokenizer, name):
    allowed = AllowedCalls(FORMATS[name], FUNCTIONS[:1], is_required=True, is_parallel=False)
    for seed in range(4):
        pieces = random_answer(mask_of(compiler, call_grammar(allowed)), smollm_tokenizer, random.Random(seed))

        content, [(called, arguments)] = parse(allowed, pieces)

        assert (content, called) == ("", "go")
        jsonschema_rs.validate(PARAMETERS | {"additionalProperties": False}, arguments)


@pytest.mark.parametrize("text", ['{"name": "Ada"}', '{"name": "go', 'Say {"name": "go", "parameters": {}} \n'])
def test_json_that_is_no_call_stays_text_in_a_format_with_no_marker(accepts, text):
    allowed = AllowedCalls(FORMATS["llama3"], FUNCTIONS)

    assert accepts(allowed, text)
    assert parse(allowed, text) == (text, [])


def test_only_a_strict_or_demanded_call_is_held_to_its_schema(accepts):
    text = '<tool_call>\n{"name": "go", "arguments": {"count": 7, "text": "in another order"}}\n</tool_call>'
    strict = (Function("go", PARAMETERS, is_strict=True),)

    assert accepts(AllowedCalls(FORMATS["hermes"], FUNCTIONS), text)
    assert not accepts(AllowedCalls(FORMATS["hermes"], strict), text)


def test_an_answer_may_be_calls_or_json_and_a_marker_in_the_json_is_no_call(accepts):
    answer = json_value({"type": "object"}, is_strict=True)
    allowed = AllowedCalls(FORMATS["hermes"], FUNCTIONS, answer=answer)
    text = '{"say": "<tool_call>"}'

    assert [accepts(allowed, each) for each in (text, WRITTEN["hermes"], "Hello.")] == [True, True, False]
    assert parse(allowed, text) == (text, [])
    with pytest.raises(InputError, match="bare JSON"):
        call_grammar(AllowedCalls(FORMATS["llama3"], FUNCTIONS, answer=answer))


@pytest.mark.parametrize(
    ("name", "written", "value"),
    [
        ("text", "12", "12"),
        ("text", "None", "None"),
        ("text", "\n a\n", "\n a\n"),
        ("note", "None", None),
        ("unit", "1", "1"),
        ("code", "12", "12"),
        ("count", "many", "many"),
        ("count", "NaN", "NaN"),
        ("loud", "True", True),
        ("units", "['km']", ["km"]),
        ("unlisted", '{"a": 1}', {"a": 1}),
    ],
)
def test_a_value_in_a_tag_gets_the_type_of_its_schema(name, written, value):
    text = f"<tool_call>\n<function=go>\n<parameter={name}>\n{written}\n</parameter>\n</function>\n</tool_call>"

    assert parse(AllowedCalls(FORMATS["qwen3_coder"], FUNCTIONS), text) == ("", [("go", {name: value})])


HISTORY = [
    {"role": "user", "content": "Go."},
    {"role": "assistant", "content": "", "tool_calls": [ToolCall("call_1", "go", {"count": 1})]},
    {"role": "tool", "tool_call_id": "call_1", "content": "Gone."},
    {"role": "user", "content": "And?"},
]
LISTING = "{{ tools | tojson if tools }}"
ONE_CALL = "{{ raise_exception('one at a time') if not loop.first }}"
SHORT_ID = "{{ raise_exception('nine') if call.id | length != 9 }}"


@pytest.fixture
def template(smollm_tokenizer):
    def template(head, call):
        source = (
            head + "{% for message in messages %}({{ message.role }}){{ message.content }}"
            "{% for call in message.tool_calls %}{% set f = call.function %}" + call + "{% endfor %}{% endfor %}"
        )

        def render_chat(messages, variables):
            return smollm_tokenizer.render_chat(messages, variables | {"chat_template": source})

        return ChatTemplate(SimpleNamespace(render_chat=render_chat))

    return template


@pytest.mark.parametrize(
    ("call", "name", "is_parallel", "written"),
    [
        ("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}", "mistral_v13", True, '[ARGS]{"count": 1}'),
        ("[TOOL_CALLS]{{ f.name + '[ARGS]' + f.arguments }}", "mistral_v13", True, '[ARGS]{"count": 1}'),
        (
            SHORT_ID + "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ call.id }}[ARGS]{{ f.arguments | tojson }}",
            "mistral_v11",
            True,
            '[ARGS]{"count": 1}',
        ),
        (
            ONE_CALL + '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}',
            "llama3",
            False,
            '"parameters": {"count": 1}',
        ),
        ("{{ f.name }}(**{{ f.arguments }})", None, False, "go(**{'count': 1})"),
    ],
)
def test_a_format_is_found_by_what_the_template_writes(template, call, name, is_parallel, written):
    found = template(LISTING, call)

    assert (found.call_format, found.is_parallel) == (FORMATS.get(name), is_parallel)
    assert written in found.render(HISTORY, [SAMPLE_TOOL], {})


def test_what_a_template_would_drop_is_written_into_the_messages(template):
    render = partial(template("", "").render, HISTORY, variables={})
    call = 'I am calling go with {"count": 1}.'

    assert render([]) == f"(user)Go.(assistant){call}(user)The function returned: Gone.\nAnd?"
    assert json.dumps(SAMPLE_TOOL["function"]) in render([SAMPLE_TOOL])
