import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import PreTrainedTokenizerFast

from kvdash_inference.engine.text import Detokenizer, Tokenizer, eos_token_ids, load_tokenizer


@pytest.fixture(scope="module")
def tokenizer(smollm_tokenizer):
    return smollm_tokenizer


def streamed(tokenizer, text, stop=()):
    stream = tokenizer.detokenizer(tokenizer.encode("Say:"), stop)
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


def test_a_stop_string_is_seen_in_a_token_that_ends_inside_a_character():
    pieces = [b"Say", b"no\n\xf0"]
    stream = Detokenizer(lambda ids: b"".join(pieces[each] for each in ids).decode(errors="replace"), [0], ["\n"])

    assert (stream.add(1), stream.has_stopped, stream.finish()) == ("no", True, "")


def test_the_bytes_of_tokens_join_to_the_text_though_they_split_characters(tokenizer):
    text = "a 語🙂 \x80\xad\xa0\ufffd\n"

    assert b"".join(map(tokenizer.token_bytes, tokenizer.encode(text))) == text.encode()


def test_a_sentencepiece_token_keeps_its_space_and_its_byte(tmp_path):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({"▁the": 0, "<0xE8>": 1, "n": 2}, [], byte_fallback=True))
    steps = tokenizers.decoders
    backend.decoder = steps.Sequence([steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)])
    PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(tmp_path)

    assert list(map(Tokenizer(tmp_path).token_bytes, range(3))) == [b" the", b"\xe8", b"n"]


def test_a_chat_is_rendered_by_the_models_template(tokenizer):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]

    assert tokenizer.render_chat(messages, {}) == (
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    )


def test_a_text_far_over_the_limit_is_not_encoded_to_its_end(tokenizer, monkeypatch):
    encode, encoded = tokenizer.encode, []
    monkeypatch.setattr(tokenizer, "encode", lambda text: encoded.append(len(text)) or encode(text))

    assert 4096 < tokenizer.count_far_past("one two " * 1_000_000, 4096) < 2_000_000
    assert sum(encoded) < 100_000


def test_a_long_text_of_long_tokens_is_not_taken_for_too_long(tokenizer):
    text = " internationally" * 20_000

    assert tokenizer.count_far_past(text, len(tokenizer.encode(text))) is None


def test_every_end_token_of_the_generation_config_ends_a_generation(tmp_path):
    (tmp_path / "config.json").write_text('{"eos_token_id": 2}')
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [7, 9]}')

    assert load_tokenizer(tmp_path) is None
    assert eos_token_ids(tmp_path, None) == {2, 7, 9}
