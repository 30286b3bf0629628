"""500 simulated hosts of 8 GPUs report to PostgreSQL every 5 s, while the pages are read and models are placed."""

import threading
import time
from contextlib import ExitStack
from itertools import count, cycle

from benchmarks.fleet.stage import joined
from benchmarks.report import median_s, show
from support.services import postgres_server, redis_server

HOSTS, GPUS_A_HOST, DEPLOYMENTS = 500, 8, 50
REPLICAS = 20
REPORT_EVERY_S = 5


def keep_reporting(is_over: threading.Event, done: list[float]) -> None:
    """Each report is the worker's own write, with a utilisation that has moved."""
    from dataclasses import replace

    from django.db import connection

    from kvdash.fleet.models import Host
    from kvdash.fleet.services.hosts import HostReport, store_report

    due = time.monotonic()
    for host in cycle(list(Host.objects.all())):
        due += REPORT_EVERY_S / HOSTS
        if is_over.wait(due - time.monotonic()):
            break
        devices = [replace(device, utilization_percent=len(done) % 100) for device in host.devices]
        store_report(host, HostReport(devices, "", {}))
        done.append(time.monotonic())
    connection.close()


def main() -> None:
    with ExitStack() as stack:
        urls = {
            "REDIS_URL": stack.enter_context(redis_server()),
            "DATABASE_URL": stack.enter_context(postgres_server()),
        }
        server = stack.enter_context(joined("web", **urls))
        from django.db import connection
        from django.test.utils import CaptureQueriesContext

        from kvdash.fleet.models import Host
        from kvdash.fleet.services.scheduler import place_replicas
        from support import fleet
        from support.clients import signed_in

        browser = signed_in("viewer", headers={"Host": "localhost"})

        def queries() -> int:
            with CaptureQueriesContext(connection) as captured:
                assert browser.get("/").status_code == 200
            return len(captured)

        fleet.add_host("host-0", *["H100-80GB"] * GPUS_A_HOST)
        fleet.start(fleet.deploy("first"))
        show("Queries of the overview, 1 host", queries())
        model = Host.objects.values().get() | {"id": None}
        others = [f"host-{number}" for number in range(1, HOSTS)]
        Host.objects.bulk_create(Host(**model | {"name": name, "machine_id": name}) for name in others)
        for number in range(DEPLOYMENTS):
            fleet.deploy(f"model-{number}", replicas=REPLICAS).replicas.update(state="running")
        show(f"Queries of the overview, {HOSTS} hosts and {DEPLOYMENTS * REPLICAS:,} replicas", queries())

        is_over, done = threading.Event(), []
        reporter = threading.Thread(target=keep_reporting, args=(is_over, done))
        reporter.start()
        stack.callback(reporter.join)
        stack.callback(is_over.set)
        client, names = server.client(), count()
        time.sleep(REPORT_EVERY_S)
        targets_ms = {"/": 200, "/hosts": 100, "/hosts/1": 100, "/deployments": 100, "/deployments/2": 100}
        for path, target_ms in (targets_ms | {"/api/v1/hosts": 100, "/api/v1/deployments": 100}).items():
            read_s = median_s(lambda path=path: client.get(path).raise_for_status())
            show(f"GET {path}", 1000 * read_s, "ms", at_most=target_ms)

        def deploy() -> None:
            body = {"name": f"new-{next(names)}", "model": "Qwen/Qwen3-8B"}
            assert client.post("/api/v1/deployments", json=body).json()["replicas"]

        def change() -> None:
            body = {"settings": {"max_model_len": 1024 + next(names)}}
            assert client.patch("/api/v1/deployments/1", json=body).json()["is_changing"]

        show("POST /api/v1/deployments, placement included", 1000 * median_s(deploy), "ms", at_most=100)
        show("PATCH /api/v1/deployments/1, placement included", 1000 * median_s(change), "ms", at_most=100)
        client.post("/api/v1/deployments/1/rollback").raise_for_status()
        show("A placement pass with nothing to do", 1000 * median_s(place_replicas), "ms")
        show("Reports stored meanwhile", (len(done) - 1) / (done[-1] - done[0]), "a second")


if __name__ == "__main__":
    main()
