"""What the server knows of its model, apart from the weights."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from kvdash_inference.engine.grammars.compiler import GrammarCompiler
from kvdash_inference.engine.grammars.lark import Grammar
from kvdash_inference.engine.server.sampling_defaults import SamplingDefaults
from kvdash_inference.engine.text import Tokenizer, eos_token_ids, load_tokenizer
from kvdash_inference.engine.tools.template import ChatTemplate
from kvdash_inference.errors import InputError

NO_TOKENIZER = "This model has no tokenizer, so it takes token ids and no text."
# A model that may call tools must still be able to reason first, though its tags be special tokens.
REASONING_TAGS = "<think></think>[THINK][/THINK]"


@dataclass(frozen=True)
class ServedModel:
    name: str
    max_model_len: int
    vocab_size: int
    eos_token_ids: frozenset[int] = frozenset()
    defaults: SamplingDefaults = field(default_factory=SamplingDefaults)
    tokenizer: Tokenizer | None = None
    template: ChatTemplate | None = None
    compiler: GrammarCompiler | None = None

    @classmethod
    def load(cls, name: str, max_model_len: int, vocab_size: int, folder: Path) -> Self:
        tokenizer = load_tokenizer(folder)
        eos = frozenset(each for each in eos_token_ids(folder, tokenizer) if 0 <= each < vocab_size)
        template = compiler = None
        if tokenizer:
            template = ChatTemplate(tokenizer)
            markup = template.call_format.markup + REASONING_TAGS if template.call_format else ""
            # Now, since llguidance holds the GIL while it reads the vocabulary.
            compiler = GrammarCompiler(tokenizer, vocab_size, eos, markup) if eos else None
        defaults = SamplingDefaults.read(folder)
        return cls(name, max_model_len, vocab_size, eos, defaults, tokenizer, template, compiler)

    def require_tokenizer(self) -> Tokenizer:
        if not self.tokenizer:
            raise InputError(NO_TOKENIZER, field="prompt")
        return self.tokenizer

    def require_template(self) -> ChatTemplate:
        if not self.template:
            raise InputError(NO_TOKENIZER, field="messages")
        return self.template

    def require_compiler(self, grammar: Grammar) -> GrammarCompiler:
        if not self.compiler:
            message = f"{grammar.field} needs a model with a tokenizer and an end token."
            raise InputError(message, field=grammar.field)
        return self.compiler
