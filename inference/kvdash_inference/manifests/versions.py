"""Which version of its engine a container runs."""

import re

from kvdash_inference.commands.release_table import LATEST
from kvdash_inference.engines.registry import ENGINES
from kvdash_inference.manifests.starts import Start

_FOLLOWS_RELEASES = re.compile(r"(?!.*(lmcache|dynamo))[^@]*/[\w-]+(:(latest|nightly|dev)[\w.-]*)?")
_ENGINES_OWN_IMAGE = re.compile(r"(.*/)?(vllm/vllm-openai|lmsysorg/sglang)[\w-]*:")
_FIRST_NUMBERS = re.compile(r"0\.[0-2]\.")


def engine_version(start: Start) -> str | None:
    """None where the file does not tell. What the container installs replaces what its image has."""
    return _installed_version(start) or _image_version(start)


def _installed_version(start: Start) -> str | None:
    """As in `pip install "vllm[audio]==0.19.0"`."""
    package = start.invocation.launcher.program
    pin = re.compile(rf"(?<![\w-]){package}(?:\[[\w,-]{{1,64}}\])?==(\d\.\d{{1,3}}\.\d{{1,3}})")
    lines = (line for text in (*start.texts, *start.container.packages) for line in text.splitlines())
    pins = [found[1] for line in lines if (found := pin.search(line.partition("#")[0]))]
    return pins[-1] if pins else None


def _image_version(start: Start) -> str | None:
    """A digest, or a tag that is not the engine's version, pins a release that the file does not name."""
    version, image = start.invocation.version, start.invocation.image[:256]
    if version == LATEST:
        return version if _FOLLOWS_RELEASES.fullmatch(image) else None
    if version is None or _ENGINES_OWN_IMAGE.match(image):
        return version
    # Whoever builds an image may number it themselves, from 0.1.0 or 1.0.0.
    release = ENGINES[start.invocation.launcher.engine].syntax(None).release
    is_unreleased = release and release.table.is_after_newest(version)
    return None if is_unreleased or _FIRST_NUMBERS.match(version) else version
