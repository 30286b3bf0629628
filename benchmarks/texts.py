"""Chats whose answers repeat their prompts, and chats whose answers do not."""

import colorsys
import inspect
import textwrap
from pathlib import Path
from pydoc_data.topics import topics

from kvdash_inference.engine.text import load_tokenizer

QUESTIONS = (
    "Write a story about a lighthouse keeper.",
    "Explain how vaccines work.",
    "What should I see on a first visit to Rome?",
    "Why did the Bronze Age end?",
)


def chats(folder: Path) -> tuple[list[list[int]], list[list[int]]]:
    """Both kinds. An answer that is to repeat is given its first words, which a small model needs."""
    tokenizer = load_tokenizer(folder)

    def chat(question: str, opening: str = "") -> list[int]:
        text = tokenizer.render_chat([{"role": "user", "content": question}], {})
        return tokenizer.encode(text + opening, add_special_tokens=False)

    def quote(topic: str) -> list[int]:
        words = topics[topic].split()[4:204]
        return chat(f"Repeat this text exactly.\n\n{' '.join(words)}", " ".join(words[:6]))

    def rename(function: object) -> list[int]:
        source = inspect.getsource(function)
        task = f"Rename this function to convert.\n\n```python\n{source}```"
        return chat(task, "```python\ndef convert(")

    repeating = [quote("objects"), quote("exceptions"), rename(colorsys.rgb_to_hls), rename(textwrap.indent)]
    return repeating, list(map(chat, QUESTIONS))
