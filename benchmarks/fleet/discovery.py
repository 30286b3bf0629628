"""500 pods are followed through a real Kubernetes API server, and then through a real Prometheus, all on loopback.

It needs the programs of `.ci/discovery-programs`. One other process serves every pod's page of 70 KB.
The pods make 50 services, or as many as the argument says.
"""

import asyncio
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.synchronize import Event
from pathlib import Path
from types import SimpleNamespace

import httpx
from aiohttp import web

from benchmarks.fleet.stage import joined
from benchmarks.report import median_s, show
from support.kubernetes import Kubelet, control_plane
from support.prometheus import prometheus
from support.server import wait_until
from support.watched import TTFT_BOUNDS_S, answered, histogram, vllm_metrics, vllm_requests

PODS, INTERVAL_S = 500, 5
ADDRESSES = [f"127.0.{1 + number // 250}.{1 + number % 250}" for number in range(PODS)]


def serve_pods(port: int, is_ready: Event) -> None:
    labels = 'engine="0",model_name="Qwen/Qwen3-8B"'
    unread = "".join(histogram(f"vllm:other_{n}_seconds", labels, TTFT_BOUNDS_S, [(1, 9)]) for n in range(40))
    bodies = {
        "/metrics": vllm_metrics() + vllm_requests(answered(1000)) + unread,
        "/version": '{"version": "0.19.0"}',
        "/v1/models": '{"data": [{"root": "Qwen/Qwen3-8B", "max_model_len": 8192}]}',
    }

    async def answer(request: web.BaseRequest) -> web.Response:
        return web.Response(text=bodies[request.path])

    async def serve() -> None:
        await asyncio.get_running_loop().create_server(web.Server(answer), ADDRESSES, port)
        is_ready.set()
        await asyncio.Future()

    asyncio.run(serve())


@contextmanager
def pod_servers(port: int) -> Iterator[None]:
    is_ready = multiprocessing.Event()
    process = multiprocessing.Process(target=serve_pods, args=(port, is_ready))
    process.start()
    try:
        assert is_ready.wait(60)
        yield
    finally:
        process.kill()


def measure(title: str, client: httpx.Client, **source: object) -> None:
    """A round is all that a worker does for these pods in five seconds."""
    from django.utils import timezone

    from kvdash.audits.services.alerts import evaluate
    from kvdash.fleet.discovery.services.following import follow_source
    from kvdash.fleet.history.services.sampling import take_samples
    from kvdash.fleet.models import WatchedServer

    source_id = client.post("/api/v1/sources", json={"name": title, **source}).raise_for_status().json()["id"]
    times_s = iter(range(int(time.time()) - 600, 2**40, INTERVAL_S))

    def one_round() -> None:
        follow_source(source_id)
        take_samples(next(times_s))
        evaluate(timezone.now())
        assert sum(pod.answers for server in WatchedServer.objects.all() for pod in server.pod_statuses) == PODS

    began_s = time.perf_counter()
    one_round()
    show(f"{title}: the first round", time.perf_counter() - began_s, "s", at_most=INTERVAL_S)
    show(f"{title}: a later round", median_s(one_round, 3), "s", at_most=INTERVAL_S)
    server_id = WatchedServer.objects.first().pk
    for path in ("/", "/watched-servers", f"/watched-servers/{server_id}", f"/sources/{source_id}", "/metrics"):
        show(f"  GET {path}", 1000 * median_s(lambda path=path: client.get(path).raise_for_status(), 3), "ms")
    client.delete(f"/api/v1/sources/{source_id}").raise_for_status()


def main(services: int) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with control_plane(folder) as plane:
            kubelet = Kubelet(plane, plane.namespace("llm"))
            stack.enter_context(pod_servers(kubelet.port))
            client = stack.enter_context(joined("web")).client()
            for number in range(services):
                kubelet.deploy(f"model{number}", PODS // services)
            pods = kubelet.pods()
            for pod, address in zip(pods, ADDRESSES, strict=True):
                kubelet.set_status(pod, phase="Running", podIP=address, podIPs=[{"ip": address}])
            token = plane.install_chart(plane.namespace("kvdash"))
            measure(
                "Kubernetes", client, kind="kubernetes", url=plane.url, token=token, ca_certificate=plane.certificate
            )

        monitor = stack.enter_context(prometheus(folder, interval="15s"))
        targets = [SimpleNamespace(url=f"http://{address}:{kubelet.port}") for address in ADDRESSES]
        monitor.scrape([(each, {"pod": pod["metadata"]["name"]}) for each, pod in zip(targets, pods, strict=True)])
        wait_until(lambda: len(monitor.instances("vllm:kv_cache_usage_perc")) == PODS)
        measure("Prometheus", client, kind="prometheus", url=monitor.url)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
