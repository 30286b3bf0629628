"""Grammars on SmolLM2's vocabulary, and a writer that obeys nothing but their masks."""

import asyncio

import numpy as np

from kvdash_inference.engine.grammars.compiler import GrammarCompiler

END = 2
# Models pad their vocabularies.
VOCAB_SIZE = 49_160


def compiler_for(tokenizer):
    return GrammarCompiler(tokenizer, VOCAB_SIZE, [END])


def mask_of(compiler, grammar):
    return asyncio.run(compiler.masks(grammar, b"", 1))[0]


def allowed_ids(mask):
    return np.flatnonzero(np.unpackbits(mask.allowed()[0].view(np.uint8), bitorder="little")).tolist()


def random_answer(mask, tokenizer, random):
    """Its pieces of text. It leans to what closes a value, and so comes to an end."""
    detokenizer, pieces = tokenizer.detokenizer([], ()), []
    closing = tokenizer.encode("\n</parameter>\n")
    planned = []
    while END not in (allowed := allowed_ids(mask)) or (len(allowed) > 1 and random.random() < 0.5):
        if not planned and len(allowed) > 40_000 and random.random() < 0.4:
            planned = list(random.choice([closing, tokenizer.encode('"')]))
        if not (planned and (token := planned.pop(0)) in allowed):
            token, planned = random.choice([each for each in random.choices(allowed, k=30) if each != END]), []
        mask.accept(token)
        pieces.append(detokenizer.add(token))
    assert not mask.error
    return [*pieces, detokenizer.finish()]
