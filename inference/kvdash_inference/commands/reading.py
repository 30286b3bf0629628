"""Reads a `vllm serve` command, however it is wrapped, into a model, settings and warnings."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kvdash_inference.capacity.result import Notice
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.commands import flags
from kvdash_inference.commands.arguments import Flag, read_flags
from kvdash_inference.commands.lengthening import raised_limit
from kvdash_inference.commands.shell import Invocation, invocations_in_script
from kvdash_inference.errors import InputError

MAX_COMMAND_CHARS = 65_536

_TYPOGRAPHY = str.maketrans(
    {"“": '"', "”": '"', "‘": "'", "’": "'", "—": "--", "–": "--", "‑": "-", "\xa0": " ", "\ufeff": "", "\u200b": ""}
)
_OPENS_AS_YAML = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+[ \t]*(?:---|- |\[(?![A-Za-z]+\]|\w+@)|\{|[\w\"'-]+:\s)")


@dataclass(frozen=True)
class Command:
    model: str
    settings: dict[str, Any]
    engine_version: str | None = None
    other_flags: tuple[str, ...] = ()
    """The words of the flags that are not settings, less those that hold secrets."""
    warnings: tuple[Notice, ...] = ()

    @property
    def gpu_count(self) -> int:
        return self.settings.get("tensor_parallel_size", 1) * self.settings.get("pipeline_parallel_size", 1)

    def request(self, gpu: str) -> dict[str, Any]:
        """The check of this command on cards of one kind."""
        version = {"engine_version": self.engine_version} if self.engine_version else {}
        hardware = {"gpu": gpu, "count": self.gpu_count}
        return {"model": self.model, "engine": "vllm", **version, "hardware": hardware, "settings": self.settings}


def read_command(text: str) -> Command:
    if len(text) > MAX_COMMAND_CHARS:
        raise _bad(f"The command has {len(text):,} characters, and the limit is {MAX_COMMAND_CHARS:,}.")
    found = _invocations(_plain(text))
    if not found:
        raise _bad(
            "No vLLM command was found. Paste a `vllm serve` or `docker run` line, "
            "a compose or Kubernetes container, or vLLM's YAML config."
        )
    if any(each.arguments != found[0].arguments for each in found):
        raise _bad(f"This starts vLLM {len(found)} times, with different arguments. Paste one of them.")
    return _command(found[0])


def _plain(text: str) -> str:
    """Undoes what chat windows and word processors do to a command."""
    text = "\n".join(re.sub("[–—]-|-[–—]", "--", text).translate(_TYPOGRAPHY).splitlines()) + "\n"
    text = re.sub(r"(?m)^[ \t]*```\w*[ \t]*$", "", text)
    text = re.sub(r"\A\s*+# (?=(?:vllm serve|docker run) (?:.*\\\n)*+.*\s*+\Z)", "", text)  # root's prompt
    return re.sub(r"\A\s*+`+([^`]*)`+\s*\Z", r"\1", text)


def _invocations(text: str) -> list[Invocation]:
    if dockerfile := re.findall(r"(?m)^(ENTRYPOINT|CMD) +(\[[^\[\]]*\])", re.sub(r"\\\n", " ", text)):
        text = "".join(f"{'command' if key == 'CMD' else 'entrypoint'}: {words}\n" for key, words in dockerfile)
    elif re.match(r"""\s*+["'][^"'\n]*["'],""", text):
        text = f"[{text}]"
    if _OPENS_AS_YAML.match(text):
        from kvdash_inference.commands.documents import invocations_in_yaml  # PyYAML is slow to import

        return invocations_in_yaml(text)
    if text.lstrip().startswith("--"):
        text = f"vllm serve {text.lstrip()}"
    return list(invocations_in_script(text, {}))


def _command(invocation: Invocation) -> Command:
    given = read_flags(invocation.arguments)
    secret = [flag for flag in given if flags.holds_secret(flag.root, f"{flag.name}= {' '.join(flag.values)}")]
    dropped = set(secret)
    others = [flag for flag in given if not _is_setting(flag) and flag.name != "model"]
    version = re.search(r"vllm[^:]*:v?([01]\.\d{1,3}\.\d{1,3})", (invocation.image or "")[:256].lower())
    model, settings = _model(given), _settings([flag for flag in given if _is_setting(flag)])
    if limit := raised_limit(others, invocation.environment, settings.get("max_model_len")):
        settings["raised_model_limit"] = limit
    if Flag("load_format", ("bitsandbytes",)) in others:
        settings["quantization"] = "bitsandbytes"
    return Command(
        model=model,
        settings=settings,
        engine_version=version[1] if version else None,
        other_flags=tuple(word for flag in others if flag not in dropped for word in flag.words),
        warnings=tuple(_warnings(others, secret, invocation)),
    )


def _is_setting(flag: Flag) -> bool:
    return flag.name in flags.SETTINGS or flag.name.removeprefix("no_") in flags.SWITCH_SETTINGS


def _model(given: Sequence[Flag]) -> str:
    named = [flag for flag in given if flag.name == "model"]
    if not named:
        in_file = any(flag.name == "config" for flag in given)
        way_out = "Paste the content of its --config file instead" if in_file else "Add it, in YAML as `model: NAME`"
        raise _bad(f"The command names no model. {way_out}.")
    # The folders above a model's own may stay unknown: its name can still tell which model it is.
    in_folder = named[-1].values and re.fullmatch(r"\$.*/[\w.-]+/?", named[-1].values[0][:512])
    model = named[-1].values[0] if in_folder else _value(named[-1])
    if flags.looks_secret(model):
        raise _bad("The model's address holds credentials. Give its Hugging Face id instead.")
    return model


def _settings(given: Sequence[Flag]) -> dict[str, Any]:
    typed: dict[str, Any] = {}
    for flag in given:  # the last of a repeated flag wins, as in vLLM
        is_bare_switch = flags.is_switch(flag.name) and not flag.values
        typed[flag.name.removeprefix("no_")] = not flag.name.startswith("no_") if is_bare_switch else _value(flag)
    try:
        return parse_settings(typed).to_json()
    except InputError as error:
        raise _bad(str(error)) from error


def _value(flag: Flag) -> str:
    if not flag.values or not flag.values[0]:
        raise _bad(f"{flags.spelled(flag.name)} has no value.")
    if variable := re.search(r"\$[{(]?\w{1,64}[})]?|\{\{", flag.values[0]):
        is_output = variable[0].startswith("$(") and not variable[0].endswith(")")
        name = "a template" if variable[0] == "{{" else "a command's output" if is_output else variable[0]
        raise _bad(f"{flags.spelled(flag.name)} uses {name}, which the paste does not define. Write its value in.")
    return flag.values[0]


def _warnings(others: Sequence[Flag], secret: Sequence[Flag], invocation: Invocation) -> Iterator[Notice]:
    names = list(dict.fromkeys(flag.root for flag in others))
    variables = {
        name: purpose for name, purpose in flags.UNMODELLED_VARIABLES.items() if name in invocation.environment
    }
    yield from flags.unmodelled_notices(names, variables)
    secret_names = dict.fromkeys(flag.root for flag in secret)
    unknown = [
        name for name in names if not {name, name.removeprefix("no_")} & flags.KNOWN and name not in secret_names
    ]
    if unknown:
        message = f"kvdash does not know {_listed(unknown)}, and counted no memory for it. Check the spelling."
        yield Notice("flag_unknown", message)
    if secret:
        message = (
            f"{_listed(list(secret_names))} may hold a secret, and was left out. Add it back to a command you copy."
        )
        yield Notice("secret_dropped", message)


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
    return ", ".join(map(flags.spelled, names[:20])) + more


def _bad(message: str) -> InputError:
    return InputError(message, field="command")
