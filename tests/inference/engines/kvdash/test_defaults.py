from dataclasses import replace

import pytest

from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engines.kvdash.defaults import draft_tokens, resolve, step_rows
from kvdash_inference.errors import InputError
from kvdash_inference.hardware.catalogue import find_gpu
from kvdash_inference.hardware.cpu import cpu_device
from support.shapes import shape_of

CPU = cpu_device().with_memory_gib(512)


def resolved(device=CPU, **settings):
    return resolve(Settings(**settings), shape_of("meta-llama/Llama-3.1-8B-Instruct"), device)


@pytest.mark.parametrize(
    ("card", "tokens"), [("H100-80GB", 8192), ("B200", 8192), ("A100-80GB", 2048), ("RTX-5090", 2048), ("L4", 2048)]
)
def test_a_step_is_as_long_in_a_check_as_on_the_card_itself(card, tokens):
    listed = find_gpu(card)
    real = replace(listed, name="as the driver spells it", free_bytes=listed.memory_bytes // 2)

    assert resolved(listed).max_num_batched_tokens == resolved(real).max_num_batched_tokens == tokens
    assert resolved(listed, max_num_batched_tokens=512).max_num_batched_tokens == 512
    assert resolved(listed).async_scheduling


def test_a_cpu_takes_short_steps_one_at_a_time_whatever_its_memory():
    assert (resolved().max_num_batched_tokens, resolved().async_scheduling) == (2048, False)


def test_drafts_need_memory_only_where_few_requests_may_run():
    asked = [{}, {"max_num_seqs": 1}, {"max_num_seqs": 1, "spec_tokens": 3}, {"max_num_seqs": 1, "spec_method": "none"}]

    assert [step_rows(resolved(**each)) for each in asked] == [256, 16, 4, 1]
    assert [draft_tokens(resolved(**each)) for each in asked] == [31, 31, 3, 0]


def test_another_way_of_drafting_is_refused():
    with pytest.raises(InputError, match="no eagle drafts"):
        resolved(spec_method="eagle")
