"""What the reader of a replay must know to trust it."""

from collections.abc import Iterator

from kvdash_inference.replay.report import Report
from kvdash_inference.replay.request import ReplayRequest
from kvdash_inference.replay.setup import SimulatedEngine
from kvdash_inference.replay.trace import Trace

_LONG_WAIT_S = 30


def warnings(report: Report, trace: Trace, request: ReplayRequest, setup: SimulatedEngine) -> Iterator[str]:
    if setup.stands_in_for and request.check and not request.check.engine:
        yield f"kvdash's own engine cannot run this model, so the replay is for {setup.stands_in_for}."
    if not trace.block_size:
        yield (
            "This trace does not say which prompts share a prefix, so it shows load and queueing "
            "but no hits. To size a host tier, record one with kvdash serve --record-trace."
        )
    if report.never_fit:
        fate = "only their first blocks are cached" if report.serial else "they are left out of the other figures"
        yield (
            f"{report.never_fit:,} of {report.requests:,} requests are longer than the "
            f"{report.longest_fitting_tokens:,} tokens that this set-up can serve, and {fate}. "
            f"The longest has {trace.tokens.max():,}. A host tier does not lengthen the context."
        )
    if report.queue_wait and report.queue_wait.median_s > _LONG_WAIT_S:
        yield (
            "At the assumed pace this set-up does not keep up: half of the requests wait over "
            f"{report.queue_wait.median_s:,.0f} s. It needs more hits, more devices or less of "
            "the traffic."
        )
    if request.check and request.device_blocks:
        yield "The pool is fixed by device_blocks. Leave that out to see what another card or memory setting gives."
    if request.settings.block_size not in (None, report.block_size):
        yield f"block_size {request.settings.block_size} is not used: the trace's own is {report.block_size}."


def assumptions(report: Report, trace: Trace, setup: SimulatedEngine) -> Iterator[str]:
    if setup.stands_in_for:
        yield (
            f"The cache's size, the batch limits and the speed are those of {setup.stands_in_for}. "
            "kvdash's own scheduler and block layout stand in for that engine's."
        )
    if report.serial:
        yield "Time plays no part: requests are taken one at a time, in order of arrival."
    else:
        yield setup.pace.describe()
        yield "One engine takes all of the traffic. Requests arrive when the trace says, and the queue has no limit."
    if report.serial and trace.format == "mooncake":
        yield "The hit rate counts prompt blocks, unfinished ones too. Answers take no room."
    else:
        yield "The hit rate counts prompt tokens. Only whole blocks are reused, and never a prompt's last token."
    if setup.layout.state_blocks or any(group.window_tokens for group in setup.layout.groups):
        yield (
            "The curve is an estimate for this model, since windows and recurrent state are kept "
            "only where a prompt or an answer ends. Replay with the size that you choose to "
            "confirm it."
        )
    elif not report.serial:
        yield "The curve takes requests one at a time, so it can differ a little from the replay's own hit rate."
    yield "The cache starts empty, and reuse after more than the trace's length is not seen."
