import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kvdash_inference.engine.text import Tokenizer, eos_token_ids, load_tokenizer


@pytest.fixture(scope="module")
def tokenizer(smollm_folder):
    return Tokenizer(smollm_folder)


def streamed(tokenizer, text, stop=()):
    stream = tokenizer.stream(tokenizer.encode("Say:"), stop)
    pieces = []
    for token in tokenizer.encode(text):
        pieces.append(stream.add(token))
        if stream.has_stopped:
            break
    return [*pieces, stream.finish()]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text("ab \né語🙂", max_size=30))
def test_streamed_pieces_join_to_the_text_and_split_no_character(tokenizer, text):
    assert "".join(streamed(tokenizer, text)) == text


def test_no_part_of_a_stop_string_is_sent_when_it_spans_tokens(tokenizer):
    assert "".join(streamed(tokenizer, " one two three four", stop=["o thr", "four"])) == " one tw"


def test_text_that_only_began_like_a_stop_string_is_sent_after_all(tokenizer):
    assert "".join(streamed(tokenizer, " one two three", stop=["two four", "three!"])) == " one two three"


def test_a_chat_is_rendered_by_the_models_template(tokenizer):
    tokens = tokenizer.encode_chat([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}], {})

    assert "".join(map(tokenizer.spell, tokens)) == (
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    )


def test_every_end_token_of_the_generation_config_ends_a_generation(tmp_path):
    (tmp_path / "config.json").write_text('{"eos_token_id": 2}')
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [7, 9]}')

    assert load_tokenizer(tmp_path) is None
    assert eos_token_ids(tmp_path, None) == {2, 7, 9}
