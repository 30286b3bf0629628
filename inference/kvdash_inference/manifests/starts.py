"""Where a container starts an engine: in its command, or in a script that is mounted in it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from posixpath import basename

from kvdash_inference.capacity.result import Notice
from kvdash_inference.commands.invocations import Invocation, InvocationFinder, script_start
from kvdash_inference.commands.reading import MAX_COMMAND_CHARS
from kvdash_inference.commands.shell import assign, script_of, split_words
from kvdash_inference.engines.registry import LAUNCHERS
from kvdash_inference.errors import InputError
from kvdash_inference.manifests.accelerators import asks_for_accelerators, with_gpus_counted
from kvdash_inference.manifests.documents import option_words, read_inner
from kvdash_inference.manifests.huggingface_server import as_engine
from kvdash_inference.manifests.nodes import Block, CommandLine, place_of
from kvdash_inference.manifests.pods import Container

_FINDER = InvocationFinder(LAUNCHERS)
_MOST_SCRIPTS = 16
_STARTS_BY_ITSELF = "vllm/vllm-openai"
# Images that serve or watch GPUs, or have an engine's name, and are known to start none of ours.
_OTHER_PROGRAMS = re.compile(
    r"ollama|llama[._-]?cpp|localai|text-(generation|embeddings)-inference|infinity|whisper|comfyui|jupyter"
    r"|open-webui|stable-diffusion|kokoro|docling|qdrant|milvus"
    r"|dcgm|device-plugin|exporter|router|gateway|sidecar|operator|controller|benchmark|inference-sim|mock"
)
_ENGINE_FLAG = re.compile(r"--(max.model.len|tensor.parallel|gpu.memory.util|served.model|max.num.seqs)")
_SCRIPT = re.compile(r"\.sh\b|\$")


@dataclass(frozen=True)
class Start:
    container: Container
    invocation: Invocation
    texts: Sequence[str]
    """The values of the file in which its flags are written, in the order in which they count."""
    options: Block | None = None
    """The mapping in which a further flag would be a key."""
    notes: Sequence[Notice] = ()

    def value_of(self, *flags: str) -> str:
        """As it is given, which may be a secret. Empty if none of these flags is."""
        words = [part for word in self.invocation.arguments for part in word.split("=", 1)]
        values = [value for flag, value in pairwise(words) if flag.replace("_", "-") in flags]
        return values[-1] if values else ""


def find_starts(given: Container) -> list[Start]:
    """Raises `InputError` if its command cannot be read."""
    container = as_engine(given)
    if container is None or not container.words:
        return []
    if sum(map(len, container.words)) > MAX_COMMAND_CHARS:
        raise InputError(f"Its command is longer than the limit of {MAX_COMMAND_CHARS:,} characters.")
    counted = (with_gpus_counted(word, container) for word in container.words)
    words, notes = _without_lost_words([word for each in counted for word in _split(each)])
    scripts = _scripts(words, container)
    variables = dict(container.environment)
    for path, script in scripts.items():
        if any(
            re.search(rf"(source|(?<!\S)\.) \S*{re.escape(basename(path))}", each)
            for each in (*words, *scripts.values())
        ):
            for word in (word for statement in split_words(script) for word in statement):
                assign(word, variables)
    found = _FINDER.in_container(container.image, words, dict(variables))
    if found and _is_only_a_guess(found[0], container):
        found = []
    for path, script in scripts.items():
        passed = _passed_to(path, words)
        text = with_gpus_counted(script, container)
        text = script_of([text, path, *passed]) if "$@" in text and passed else text
        found = found or [replace(each, image=container.image) for each in _FINDER.in_script(text, variables)]
    texts = [*scripts.values(), *container.words]
    return [_with_config(Start(container, each, texts, container.options, notes)) for each in found]


def may_be_server(container: Container) -> bool:
    """For a container in which no start was found."""
    if _is_other_program(container) or as_engine(container) is None:
        return False
    is_opaque = not container.words or any(map(_SCRIPT.search, container.words))
    has_engines_image = any(launcher.program in container.image.lower() for launcher in LAUNCHERS)
    runs_entry_point = not container.has_program and _STARTS_BY_ITSELF in container.image
    return asks_for_accelerators(container) or runs_entry_point or (has_engines_image and is_opaque)


def named_engine(container: Container) -> str | None:
    text = " ".join((container.image, container.name, *container.words)).lower()
    return next((launcher.engine for launcher in LAUNCHERS if launcher.program in text), None)


def _is_other_program(container: Container) -> bool:
    repository = re.sub(r"[:@][^/]*$", "", container.image.lower())
    return bool(_OTHER_PROGRAMS.search("/".join(repository.split("/")[-2:])))


def _is_only_a_guess(invocation: Invocation, container: Container) -> bool:
    """Arguments that no engine's name leads are taken for its own, and others have `--model` too."""
    if not invocation.is_bare:
        return False
    if container.has_program or _is_other_program(container):
        return True
    has_engines_flags = any(map(_ENGINE_FLAG.search, container.words))
    is_likely = invocation.has_engines_image or has_engines_flags or asks_for_accelerators(container)
    return bool(container.image) and not is_likely


def _split(word: str) -> list[str]:
    """People also write `- --max-model-len 8192` as one item."""
    if isinstance(word, CommandLine) or re.match(r"--[\w.-]+\s", word):
        return [each for statement in split_words(word) for each in statement]
    return [word]


def _without_lost_words(words: list[str]) -> tuple[list[str], list[Notice]]:
    """A shell runs the one text after `-c`. Further words reach the engine only through `"$@"`."""
    start = script_start(words, 0) if words else None
    lost = words[start + 1 :] if start else []
    if not (start and any(word.startswith("-") and word != "--" for word in lost)) or re.search(
        r"\$\{?[@*0]", words[start]
    ):
        return (words[: start + 1] if start and lost == ["--"] else words), []
    where = f" ({place})" if (place := place_of(*lost)) else ""
    message = f"The shell runs only the first word after -c, so the flags that follow it{where} have no effect."
    return words[: start + 1], [Notice("flags_not_passed", message)]


def _scripts(words: Sequence[str], container: Container) -> dict[str, str]:
    """The mounted files that its command names, and those that they name in turn."""
    scripts: dict[str, str] = {}
    pending = [" ".join(words)]
    while pending and len(scripts) < _MOST_SCRIPTS:
        text = pending.pop()
        for path, script in container.files.items():
            is_script = script.startswith("#!") or not re.search(r"\.(?!sh$|bash$|env$)\w+$", path)
            if is_script and path not in scripts and basename(path) in text and len(script) <= MAX_COMMAND_CHARS:
                scripts[path] = script
                pending.append(script)
    return scripts


def _passed_to(path: str, words: Sequence[str]) -> Sequence[str]:
    return next(
        (
            line[index + 1 :]
            for line in _lines(words)
            for index, word in enumerate(line)
            if word.endswith(basename(path))
        ),
        (),
    )


def _lines(words: Sequence[str]) -> Iterator[Sequence[str]]:
    start = script_start(words, 0) if words else None
    yield from split_words(script_of(words[start:])) if start else [words]


def _with_config(start: Start) -> Start:
    """The file of `--config`, under the other flags."""
    path = start.value_of("--config")
    mounted = (text for each, text in start.container.files.items() if path and basename(each) == basename(path))
    if (text := next(mounted, None)) is None:
        return start
    options = read_inner(text)
    given = [word for word in start.invocation.arguments if word not in ("--config", path, f"--config={path}")]
    model = given[:1] if given and not given[0].startswith("-") else []
    from_file = list(option_words(Block({key: value for key, value in options.items() if not model or key != "model"})))
    invocation = replace(start.invocation, arguments=[*model, *from_file, *given[len(model) :]], is_config_file=True)
    return replace(start, invocation=invocation, texts=[*from_file, *start.texts], options=options)
