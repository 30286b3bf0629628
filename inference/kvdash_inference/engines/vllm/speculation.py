"""Which speculative method vLLM takes a command to mean, and how many tokens it drafts."""

from typing import Any

from kvdash_inference.capacity.settings import Settings
from kvdash_inference.capacity.shape import ModelShape
from kvdash_inference.errors import InputError

WITHOUT_WEIGHTS = ("ngram", "ngram_gpu", "suffix")
WITH_A_CHECKPOINT = ("draft_model", "eagle", "eagle3")

# One for each head of the usual checkpoint; the default depth of the suffix tree.
_DEFAULT_TOKENS = {"mtp": 1, "suffix": 24}


def speculation_settings(asked: Settings, draft: ModelShape | None) -> dict[str, Any]:
    if asked.spec_method == "none" or not (asked.spec_method or asked.spec_model or asked.spec_tokens):
        return dict.fromkeys(("spec_method", "spec_model", "spec_tokens"))
    method = _method(asked, draft)
    if method in WITH_A_CHECKPOINT and not asked.spec_model:
        message = "Name the draft model or the EAGLE head in spec_model, or choose ngram or mtp."
        raise InputError(message, field="spec_model")
    tokens = asked.spec_tokens or _DEFAULT_TOKENS.get(method)
    # A checkpoint that kvdash cannot read may state the number itself.
    if tokens is None and (draft or method in WITHOUT_WEIGHTS):
        message = "vLLM needs the number of tokens to draft. Set spec_tokens (num_speculative_tokens)."
        raise InputError(message, field="spec_tokens")
    return {"spec_method": method, "spec_tokens": tokens}


def _method(asked: Settings, draft: ModelShape | None) -> str:
    if asked.spec_method:
        return "mtp" if asked.spec_method.endswith("_mtp") else asked.spec_method
    name = (asked.spec_model or "").lower()
    if name == "ngram":
        return name
    if "eagle3" in name or (draft and draft.draft_vocab_size):
        return "eagle3"
    return "eagle" if "eagle-" in name else "draft_model"
