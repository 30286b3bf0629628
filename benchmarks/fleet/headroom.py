"""An audit of 100 busy servers, each with its own traffic, in CPU time."""

import time
from datetime import timedelta
from random import Random

from benchmarks.fleet.stage import joined
from benchmarks.report import show
from support.watched import H100_BLOCKS, stand_in, store_hours, vllm_metrics

SERVERS = 100


def add_servers() -> None:
    from kvdash.fleet.models import WatchedServer
    from kvdash.fleet.watching.services.scrapes import scrape_servers

    draw = Random(0).uniform
    with stand_in(vllm_metrics(blocks=H100_BLOCKS)) as server:
        for number in range(SERVERS):
            row = WatchedServer.objects.create(name=f"server-{number}", url=server.url, gpu="H100-80GB")
            figures = {"ttft_s": draw(0.04, 0.2), "tpot_s": draw(0.008, 0.016), "input_len": round(draw(300, 2000))}
            store_hours(row, [draw(2, 12)], **{name: [figure] for name, figure in figures.items()})
        while WatchedServer.objects.filter(described_at=None).exists():
            scrape_servers()


def main() -> None:
    with joined("web"):
        from django.utils import timezone

        from kvdash.accounts.roles import COMMAND_LINE
        from kvdash.audits.models import Audit
        from kvdash.audits.services import runs
        from kvdash.fleet.models import WatchedServer

        add_servers()
        for name in ("first", "second"):
            WatchedServer.objects.update(problem="", scraped_at=timezone.now() + timedelta(seconds=15))
            run, began_s = runs.run_now(COMMAND_LINE, Audit.objects.get()), time.process_time()
            runs.perform(run.pk, timezone.now())
            show(f"An audit of {SERVERS} busy servers: the {name} run", time.process_time() - began_s, "s", at_most=5)
            run.refresh_from_db()
            assert sum(bool(target["headroom"]) for target in run.targets) == SERVERS


if __name__ == "__main__":
    main()
