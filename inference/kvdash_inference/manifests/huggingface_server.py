"""KServe's Hugging Face runtime, which hands its model and its flags to the usual engine."""

from dataclasses import replace

from kvdash_inference.manifests.nodes import part_of
from kvdash_inference.manifests.pods import SERVE, Container

PROGRAM = "huggingfaceserver"
MODEL_FOLDER = "/mnt/models"

_RENAMED = {"--max_length": "--max-model-len", "--model_revision": "--revision"}
_OWN = ("--model_name", "--model_id", "--model_dir", "--backend", "--task")


def as_engine(container: Container) -> Container | None:
    """Any other container as it is. None if the runtime is told to use another back end."""
    words = list(container.words)
    if PROGRAM in words:
        words = words[words.index(PROGRAM) + 1 :]
    elif PROGRAM not in container.image or (words and not words[0].startswith("-")):
        return container
    own, passed = {}, []
    remaining = iter(words)
    for word in remaining:
        name, equals, value = word.partition("=")
        if name in _OWN:
            own[name] = part_of(word, value) if equals else next(remaining, "")
        elif name in _RENAMED:
            passed += [_RENAMED[name], *([part_of(word, value)] if equals else [])]
        else:
            passed.append(word)
    if own.get("--backend", "auto") not in ("auto", SERVE[0]):
        return None
    model = own.get("--model_id") or own.get("--model_dir") or MODEL_FOLDER
    return replace(container, words=[*SERVE, model, *passed], ignores_other_flags=True)
