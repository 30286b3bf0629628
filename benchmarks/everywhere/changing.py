"""Every request that is not a GET. One that is not listed here is sent with no body, and named if it needs one."""

import json
import re
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import httpx

from benchmarks.everywhere.filling import SPARE_IDS
from benchmarks.everywhere.timing import REPEATS, TARGET_MS, NotCovered, Timings
from support.pastes import sample

MODEL = "Qwen/Qwen3-8B"
ASKED = {"model": MODEL, "gpu": "L4"}
CHECK = {"model": "Qwen/Qwen3-32B", "hardware": {"gpu": "L40S"}, "settings": {"max_model_len": "32{n}"}}
TRACE = '{"timestamp": 0, "input_length": 1024, "output_length": 9, "hash_ids": [0, 1]}'
FLEET_FILE = f"name: file-{{n}}\npairs:\n  - {{model: {MODEL}, hardware: {{gpu: H200}}}}\n"
MANIFEST = f"services:\n  chat:\n    image: vllm/vllm-openai:v0.19.0\n    command: --model {MODEL}\n"
PASSWORD = "long enough to pass"
# Bodies, with the routes that take each. `{n}` is new at each request, and `{url}` is the stand-in server.
_BODIES: list[tuple[str, dict[str, Any]]] = [
    ("/users/new api/users", {"username": "new-{n}", "role": "viewer"}),
    ("/users/1 api/users/1", {"role": "operator", "is_active": True}),
    ("/tokens/new api/tokens", {"name": "new-{n}", "role": "viewer", "days": 1}),
    ("/account", {"new_password1": PASSWORD, "new_password2": PASSWORD, "old_password": PASSWORD}),
    ("/sign-in", {"username": "first", "password": PASSWORD}),
    ("/hub-token api/hub-token", {"token": "hf_{n}"}),
    ("/hardware/new /hardware/1 api/hardware-profiles api/hardware-profiles/1", {"gpu": "L4", "name": "new-{n}"}),
    ("/hardware/import api/hardware-profiles/import", {"file": "name,gpu\nnew-{n},L4\n"}),
    ("/models/new api/model-profiles", {"model": MODEL, "name": "new-{n}"}),
    ("api/checks api/checks/preview", CHECK),
    ("api/checks/1", {"name": "new-{n}"}),
    ("api/diffs", {"manifest": MANIFEST, "gpu": "L4"}),
    ("api/manifests", {"name": "new-{n}", "manifest": MANIFEST, "gpu": "L4"}),
    ("/check/fill", {"command": f"vllm serve {MODEL}"}),
    ("/checks/1/verify api/checks/1/verify", {"random_weights": True}),
    ("api/plans", {"model": "Qwen/Qwen3-32B", "context": "8{n}", "users": 50}),
    ("/diagnoses /diagnoses/1 api/diagnoses", {"log": sample("vllm-too-small"), "gpu": "rtx 3060"}),
    ("/replays api/replays", ASKED | {"trace": TRACE}),
    ("/replays/1", ASKED),
    ("api/replays/1/again", {"device_blocks": 100}),
    ("/deployments/new api/deployments", {"name": "new-{n}", "model": MODEL}),
    ("/deployments/1/change", {"action": "scale", "replicas": 2}),
    ("/deployments/1/edit", {"model": MODEL, "max_model_len": "20{n}"}),
    ("api/deployments/1", {"replicas": 2}),
    ("api/hosts/1", {"is_draining": True}),
    ("/watched-servers/new /watched-servers/1/edit", {"name": "new-{n}", "url": "{url}"}),
    ("api/watched-servers api/watched-servers/1", {"name": "new-{n}", "url": "{url}"}),
    (
        "/sources/new /sources/1/edit api/sources api/sources/1",
        {"name": "new-{n}", "kind": "prometheus", "url": "{url}"},
    ),
    ("/audits/new /audits/1/edit api/audits api/audits/1", {"name": "new-{n}", "cron": "0 0 1 1 *"}),
    ("/audits/import api/audits/import", {"file": FLEET_FILE}),
    ("/audits/1/pairs/new /audits/pairs/1", ASKED | {"name": "new-{n}", "engine": "vllm"}),
    ("/findings/1/silence api/findings/1/silence", {"hours": 1}),
    ("/findings/1/apply api/findings/1/apply", {"summary": "Apply this."}),
    (
        "/alert-rules/new /alert-rules/1 api/alert-rules api/alert-rules/1",
        {"name": "new-{n}", "metric": "queue", "fires_at": 99, "duration_s": 60, "severity": "info"},
    ),
    ("/channels /channels/1 api/channels api/channels/1", {"url": "{url}/hook", "least_severity": "critical"}),
]
BODIES = {path.replace("api/", "/api/v1/"): body for paths, body in _BODIES for path in paths.split()}
QUERIES = dict.fromkeys(["/check/save", "/check/verify"], ASKED)
# Passwords are slow to hash on purpose.
UNTARGETED = ("/account", "/sign-in")
_numbers = count(100)


def turn(method: str, path: str) -> int:
    """What removes a row follows what changes it. A start needs a stop before it, and signing in a password."""
    if path.endswith("/start") or path == "/sign-in":
        return 2
    return int(method == "DELETE" or path.endswith(("/delete", "/remove", "/revoke")))


def time_change(timings: Timings, client: httpx.Client, method: str, path: str, server_url: str) -> None:
    spare = SPARE_IDS[:REPEATS] if path.startswith("/api/") else SPARE_IDS[REPEATS:]
    ids = [1] * REPEATS if path.endswith("/verify") else spare
    calls = (_request(client, method, path, row_id, server_url) for row_id in ids)
    time_ms = timings.median_ms(calls)
    if not path.startswith("/api/"):
        # A page that refuses may redirect all the same, and say why on the next.
        _require(client.get("/account"))
    timings.note(f"{method} {path}", time_ms, None if path in UNTARGETED else TARGET_MS)


def _request(client: httpx.Client, method: str, path: str, row_id: int, server_url: str) -> Callable[[], None]:
    template = json.dumps({} if method == "DELETE" else BODIES.get(path, {}))
    body = json.loads(template.replace("{n}", str(next(_numbers))).replace("{url}", server_url))
    files = {name: ("upload", body.pop(name)) for name in ("file", "trace") if name in body}
    content = {"json": body} if path.startswith("/api/") and not files else {"data": body, "files": files}
    address = re.sub(r"/1\b", f"/{row_id}", path)
    return partial(send, client, method, address, params=QUERIES.get(path), **content)


def send(client: httpx.Client, method: str, path: str, **content: Any) -> None:
    _require(client.request(method, path, headers={"X-CSRFToken": client.cookies.get("kvdash_csrf", "")}, **content))


def _require(response: httpx.Response) -> None:
    if response.is_error:
        raise NotCovered(response.text[:200])
    if complaint := re.search(r'class="(?:errorlist|notice error)[^>]*>(.{0,120})', response.text):
        raise NotCovered(complaint[1])
