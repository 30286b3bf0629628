"""What a grammar costs: to compile, for each token, and to the streams that run beside it."""

import asyncio
import json
import statistics
import time
from collections.abc import Sequence
from functools import partial
from itertools import count, pairwise

from benchmarks.cpu.models import smollm_folder
from benchmarks.report import median_s, show
from kvdash_inference.capacity.settings import Settings
from kvdash_inference.engine.engine import Engine
from kvdash_inference.engine.generation import Generation
from kvdash_inference.engine.grammars.compiler import GrammarCompiler
from kvdash_inference.engine.grammars.lark import Grammar, json_value
from kvdash_inference.engine.grammars.masks import GrammarMask
from kvdash_inference.engine.runner import Runner
from kvdash_inference.engine.sampling import SamplingParams
from kvdash_inference.engine.server.served_model import ServedModel
from kvdash_inference.engine.tools.choice import AllowedCalls, Function
from kvdash_inference.engine.tools.formats import FORMATS, ToolCall
from kvdash_inference.engine.tools.grammar import call_grammar

LENGTH = 512
STEPS = 32
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": "integer"}, "city": {"type": "string"}},
    "required": ["name", "age", "city"],
}
PEOPLE = {"type": "object", "properties": {"people": {"type": "array", "items": PERSON, "minItems": 8}}}
ANSWER = {"people": [{"name": f"Traveller {number}", "age": 20 + number, "city": "Oslo"} for number in range(8)]}
SALTS = (str(number).encode() for number in count())


def schema_grammar(schema: dict[str, object]) -> Grammar:
    return Grammar.from_rules([f"start: {json_value(schema, is_strict=True)}"], "response_format")


def compile_anew(compiler: GrammarCompiler, grammar: Grammar, copies: int = 1) -> list[GrammarMask]:
    return asyncio.run(compiler.masks(grammar, next(SALTS), copies))


def mask_s(mask: GrammarMask, tokens: Sequence[int]) -> float:
    """The mean for a token, on a grammar that has not been used yet."""
    started = time.perf_counter()
    for token in tokens:
        mask.allowed()
        mask.accept(token)
    assert not mask.error
    return (time.perf_counter() - started) / len(tokens)


def token_gaps_s(engine: Engine, prompt: list[int], masks: Sequence[GrammarMask | None]) -> list[float]:
    """The time of each decoding step, for each token that it gave the first stream."""
    params = SamplingParams(STEPS + 1, temperature=1.0, seed=0)
    generations = [Generation(prompt, params, constraint=mask) for mask in masks]
    engine.add(*generations)
    times = {}
    while engine.has_work:
        engine.step()
        times.setdefault(generations[0].token_count, time.perf_counter())
    times.pop(0, None)
    return [(end - start) / (last - first) for (first, start), (last, end) in pairwise(times.items())]


async def longest_gap_s(engine: Engine, prompt: list[int], compiler: GrammarCompiler, grammar: Grammar) -> float:
    compiling, gaps = asyncio.create_task(compiler.masks(grammar, next(SALTS), 1)), []
    while not compiling.done():
        gaps += await asyncio.to_thread(token_gaps_s, engine, prompt, [None])
    compiling.result()
    return max(gaps)


def main() -> None:
    with Runner.start(smollm_folder(), Settings(max_model_len=LENGTH)) as runner:
        model = ServedModel.load("smol", LENGTH, runner.vocab_size, smollm_folder())
        people = schema_grammar(PEOPLE | {"required": ["people"]})
        compiler, encode = model.require_compiler(people), model.require_tokenizer().encode
        functions = tuple(Function(f"tool_{number}", PEOPLE, is_strict=True) for number in range(20))
        tools = call_grammar(AllowedCalls(FORMATS["hermes"], functions))
        text_and_call = "Let me add these travellers. " * 20 + FORMATS["hermes"].write([ToolCall("", "tool_7", ANSWER)])
        for name, grammar, text in [
            ("A schema", people, json.dumps(ANSWER)),
            ("20 strict tools", tools, text_and_call),
        ]:
            show(f"{name}: compiling", 1e3 * median_s(partial(compile_anew, compiler, grammar), 3), "ms")
            show(f"{name}: a token's mask", 1e6 * mask_s(*compile_anew(compiler, grammar), encode(text)), "µs")

        engine, prompt = Engine(runner), encode("Here are eight travellers, in JSON:")
        for streams in (1, 32):
            free, held = [], []
            for _ in range(3):
                free += token_gaps_s(engine, prompt, [None] * streams)
                held += token_gaps_s(engine, prompt, compile_anew(compiler, people, streams))
            show(f"TPOT of {streams} at once, with no grammar", 1e3 * statistics.median(free), "ms")
            show(f"TPOT of {streams} at once, each with the schema", 1e3 * statistics.median(held), "ms")

        fields = {f"field_{number}": PERSON for number in range(2000)}
        large = schema_grammar({"type": "object", "properties": fields, "required": list(fields)})
        show("A schema of 2,000 objects: compiling", 1e3 * median_s(partial(compile_anew, compiler, large), 1), "ms")
        longest_s = asyncio.run(longest_gap_s(engine, prompt, compiler, large))
        show("Another stream's longest TPOT meanwhile", 1e3 * longest_s, "ms")


if __name__ == "__main__":
    main()
