"""A real Prometheus on loopback, which scrapes stand-ins and may start with a past."""

import json
import re
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from support.programs import program, started, wait_until_ready
from support.server import wait_until
from support.services import free_port


@dataclass
class Prometheus:
    url: str
    client: httpx.Client
    folder: Path

    def scrape(self, targets):
        """`targets` are stand-ins, each with its labels. Prometheus takes such a change up every five seconds."""
        groups = [{"targets": [server.url.removeprefix("http://")], "labels": labels} for server, labels in targets]
        (self.folder / "next.json").write_text(json.dumps(groups))
        (self.folder / "next.json").replace(self.folder / "targets.json")
        instances = {group["targets"][0] for group in groups}
        wait_until(lambda: self.instances("up") == instances)

    def instances(self, expression):
        result = self.client.get("/api/v1/query", params={"query": expression}).json()["data"]["result"]
        return {each["metric"].get("instance") for each in result}


@contextmanager
def prometheus(folder, past=(), interval="200ms"):
    """`past` has a time, a target's labels and its page, for each scrape of old."""
    job = {"job_name": "servers", "scrape_interval": interval, "file_sd_configs": [{"files": ["targets.json"]}]}
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    if past:
        (folder / "past.txt").write_text(_open_metrics(past))
        command = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=1000h", "past.txt", "data"]
        subprocess.run([program("promtool"), *command], cwd=folder, check=True, capture_output=True)
    address = f"127.0.0.1:{free_port()}"
    flags = {
        "config.file": folder / "prometheus.yml",
        "storage.tsdb.path": folder / "data",
        "web.listen-address": address,
    }
    with (
        started("prometheus", folder, **flags) as process,
        httpx.Client(base_url=f"http://{address}", timeout=60) as client,
    ):
        wait_until_ready(process, client, "/-/ready")
        yield Prometheus(f"http://{address}", client, folder)


def _open_metrics(past):
    series = defaultdict(list)
    for time_s, labels, page in past:
        added = "".join(f'{name}="{value}",' for name, value in labels.items())
        for name, own, value in re.findall(r"(?m)^([\w:]+)\{(.*)\} (\S+)", page):
            series[name, added, own].append(f"{name}{{{added}{own}}} {value} {time_s}\n")
    return "".join(line for key in sorted(series) for line in series[key]) + "# EOF\n"
