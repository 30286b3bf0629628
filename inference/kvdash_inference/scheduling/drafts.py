"""Drafts in a step. They take only blocks that nobody needs, and only until it is committed."""

from collections.abc import Mapping, Sequence

from kvdash_inference.scheduling.request import Request
from kvdash_inference.scheduling.step import Chunk


def add_drafts(decodes: list[Chunk], proposed: Mapping[Request, Sequence[int]]) -> list[Sequence[int]]:
    """Lengthen these chunks, and give the drafts that each has taken; nothing if none has."""
    taken: list[Sequence[int]] = []
    for index, chunk in enumerate(decodes):
        drafts = proposed.get(chunk.request, ())
        # A request's last token is never computed.
        wanted_stop = min(chunk.stop + len(drafts), chunk.request.final_length - 1)
        stop = chunk.table.hold_drafts(chunk.stop, wanted_stop)
        decodes[index] = chunk._replace(stop=stop)
        taken.append(drafts[: stop - chunk.stop])
    return taken if any(taken) else []


def keep_drafts(chunk: Chunk, accepted: Sequence[int]) -> Chunk:
    """Give the request these tokens, and cut the chunk to what stays computed."""
    request, table, start, stop, _ = chunk
    if request.finished:
        return chunk
    request.output_tokens += accepted
    request.length += len(accepted)
    is_undone = table.release_drafts(request.length, has_rejected=request.length < stop)
    return chunk._replace(stop=start if is_undone else request.length)
