"""`--speculative-config` as one flag for each key, which is a form that vLLM takes too."""

import json
from collections.abc import Iterable, Iterator

from kvdash_inference.capacity.settings import SPECULATIVE_KEYS
from kvdash_inference.commands.flags import Flag, Spelling
from kvdash_inference.commands.secrets import is_plain_location

SPELLINGS = {name: Spelling(f"speculative_config.{key}") for key, name in SPECULATIVE_KEYS.items()}
SPELLINGS["spec_method"] = SPELLINGS["spec_method"]._replace(words={"none": None})


def by_key(flags: Iterable[Flag]) -> Iterator[Flag]:
    """JSON that is broken or may hold a secret stays whole, as a flag that is not counted."""
    for flag in flags:
        if flag.name in SPELLINGS:
            yield flag._replace(name=str(SPELLINGS[flag.name].flag))
        elif flag.root == "speculative_config" and flag.name != flag.root:
            yield flag._replace(name=flag.name.replace("-", "_"))
        elif flag.name == "speculative_config" and (entries := _entries(flag)):
            yield from entries
        else:
            yield flag


def _entries(flag: Flag) -> list[Flag]:
    try:
        config = json.loads("".join(flag.values))
    except (ValueError, RecursionError):
        return []
    if not isinstance(config, dict) or not all(key.replace("-", "_").isidentifier() for key in config):
        return []
    if not is_plain_location(str(config.get("model"))):
        return []
    return [
        Flag(f"{flag.name}.{key.replace('-', '_')}", (value if isinstance(value, str) else json.dumps(value),))
        for key, value in config.items()
        if value is not None
    ]
