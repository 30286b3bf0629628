import asyncio
import json
import random

import jsonschema_rs
import numpy as np
import pytest

from kvdash_inference.engine.grammars import compiler as compiling
from kvdash_inference.engine.grammars.lark import Grammar, json_value
from kvdash_inference.engine.grammars.masks import MinTokensMask, allows, bitmask_of
from kvdash_inference.engine.grammars.schemas import without_unlisted_properties
from kvdash_inference.errors import InputError
from kvdash_inference.scheduling.scheduler import Overloaded
from support.grammars import END, VOCAB_SIZE, allowed_ids, compiler_for, mask_of, random_answer

ORDER = {
    "type": "object",
    "properties": {
        "item": {"type": "string", "maxLength": 8},
        "count": {"type": "integer", "minimum": 1, "maximum": 99},
        "sizes": {"type": "array", "items": {"$ref": "#/$defs/size"}, "maxItems": 3},
    },
    "required": ["item", "count"],
    "$defs": {"size": {"enum": ["S", "M", None]}},
}


@pytest.fixture(scope="module")
def compiler(smollm_tokenizer):
    return compiler_for(smollm_tokenizer)


def grammar_of(schema, is_strict=True):
    return Grammar.from_rules([f"start: {json_value(schema, is_strict=is_strict)}"], "response_format")


def test_any_walk_through_the_masks_gives_what_the_schema_allows(compiler, smollm_tokenizer):
    for seed in range(10):
        answer = random_answer(mask_of(compiler, grammar_of(ORDER)), smollm_tokenizer, random.Random(seed))

        jsonschema_rs.validate(ORDER | {"additionalProperties": False}, json.loads("".join(answer)))


def test_objects_are_closed_at_any_depth_unless_their_parts_are_merged():
    def closes(schema):
        return json.dumps(without_unlisted_properties(schema)).count('"additionalProperties": false')

    assert closes({"properties": {"properties": {"items": ORDER}, "free": {"type": "object"}}}) == 2
    assert closes(ORDER | {"additionalProperties": True}) == closes(ORDER | {"required": ["other"]}) == 0
    assert closes({"$defs": {"order": ORDER}, "allOf": [{"$ref": "#/$defs/order"}, {"properties": {"b": {}}}]}) == 0


def test_no_special_token_and_no_id_past_the_tokenizers_is_allowed_in_a_string(compiler, smollm_tokenizer):
    mask = mask_of(compiler, grammar_of({"type": "string"}))
    mask.accept(*smollm_tokenizer.encode('"'))

    allowed = set(allowed_ids(mask))

    assert len(allowed) > 48_000
    assert not allowed & {*smollm_tokenizer.special_tokens, VOCAB_SIZE - 1}


def test_the_rows_for_drafts_are_those_of_accepting_them_and_asking_changes_nothing(compiler, smollm_tokenizer):
    tokens = [*smollm_tokenizer.encode('{"item": "tea", "count": 12, "sizes": ["S", null]}'), END]
    plain, drafted = (mask_of(compiler, grammar_of(ORDER)) for _ in range(2))
    expected = []
    for token in tokens:
        expected.append(plain.allowed()[0])
        plain.accept(token)

    for place, token in enumerate(tokens):
        np.testing.assert_array_equal(drafted.allowed(tokens[place : place + 4]), expected[place : place + 5])
        np.testing.assert_array_equal(drafted.allowed([1, token]), expected[place : place + 1])
        drafted.accept(token)

    assert not drafted.error


def test_rejected_drafts_do_not_leave_their_mask_to_an_answer_of_as_many_lexemes(compiler, smollm_tokenizer):
    plain, drafted = (mask_of(compiler, grammar_of({})) for _ in range(2))

    drafted.allowed(smollm_tokenizer.encode('{"k":["x'))
    for token in smollm_tokenizer.encode('[[[["x'):
        plain.accept(token)
        drafted.accept(token)

    assert allowed_ids(drafted) == allowed_ids(plain)


def test_a_draft_that_is_too_complex_to_follow_does_not_fail_the_answer(compiler, smollm_tokenizer):
    wide = {"type": "object", "properties": {f"p{index}": {"type": "null"} for index in range(800)}}
    mask = mask_of(compiler, grammar_of({"type": "array", "items": wide | {"required": ["p799"]}}))

    rows = mask.allowed(smollm_tokenizer.encode('[ {"p1": null'))

    assert allows(rows[-1], END)
    assert not mask.error


def test_min_tokens_forbids_an_end_in_just_the_rows_before_it():
    mask = MinTokensMask(3, bitmask_of([7], 40, inverted=True))
    mask.accept(1)

    assert [allows(row, 7) for row in mask.allowed([1, 1, 1])] == [False, False, True, True]
    assert len(mask.allowed([7, 1, 1])) == 1
    mask.accept(1)
    mask.accept(1)
    assert mask.allowed([1]) is None


def test_min_tokens_gives_way_to_a_grammar_that_has_ended(compiler, smollm_tokenizer):
    mask = MinTokensMask(9, bitmask_of([END], VOCAB_SIZE, inverted=True), mask_of(compiler, grammar_of({"const": 1})))
    mask.accept(*smollm_tokenizer.encode("1"))

    assert allowed_ids(mask) == [END]


CHAIN = {f"a{index}": {"$ref": f"#/$defs/a{index + 1}"} for index in range(9000)} | {"a9000": {"type": "null"}}


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ({"$defs": CHAIN, "$ref": "#/$defs/a0"}, "nested too deeply"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"$ref": "#"}, "no text can match it"),
        ({"type": "text"}, "Invalid type: text"),
        ({"$ref": "#/$defs/absent"}, "absent"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "Unsatisfiable"),
        ({"const": "a" * 2**20}, "over 524,288 characters"),
    ],
)
def test_a_schema_that_cannot_be_enforced_is_refused_with_the_reason(compiler, schema, reason):
    with pytest.raises(InputError, match=reason):
        mask_of(compiler, grammar_of(schema))


def test_a_schema_that_is_not_strict_is_enforced_as_far_as_it_can_be(compiler, smollm_tokenizer):
    mask = mask_of(compiler, grammar_of({"type": "array", "uniqueItems": True}, is_strict=False))

    assert {smollm_tokenizer.token_bytes(each)[:1] for each in allowed_ids(mask)} == {b"["}


def test_grammars_past_the_queues_limit_are_turned_away(compiler, monkeypatch):
    monkeypatch.setattr(compiling, "MAX_WAITING_GRAMMARS", 2)

    async def ask_three():
        asked = (compiler.masks(grammar_of(ORDER), b"", 1) for _ in range(3))
        return await asyncio.gather(*asked, return_exceptions=True)

    assert list(map(type, asyncio.run(ask_three()))) == [list, list, Overloaded]
