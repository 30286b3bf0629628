"""A small Hugging Face Hub on loopback.

A repository's name decides its answer: missing, blocked, gated, gguf, sharded or modelopt. While the server's `fault`
is set, every request whose line holds `fault_in` is left silent, fails, or has its answer trickled or cut off.
"""

import hashlib
import json
import threading
from contextlib import contextmanager, suppress

import numpy as np
from huggingface_hub import constants, hf_api
from safetensors.numpy import save

from kvdash_inference.capacity import hub
from support.loopback import QuietHandler, http_server
from support.shapes import WIDE

COMMIT = "c0ffee" + "0" * 34
FILES = {
    "config.json": json.dumps(WIDE | {"num_hidden_layers": 1}).encode(),
    "model.safetensors": save({"embed": np.zeros(500_000, np.float16), "model.layers.0.w": np.zeros(9, np.int8)}),
}
SHARDS = {
    "model-1.safetensors": save({"embed": np.zeros(5, np.float16)}, metadata={"note": "long " * 30_000}),
    "model-2.safetensors": save({"model.layers.0.w": np.zeros(7, np.int8)}),
}
REPOSITORIES = {
    "gguf": {},
    "modelopt": FILES | {"hf_quant_config.json": b'{"quantization": {"quant_algo": "FP8"}}'},
    "sharded": {
        "config.json": FILES["config.json"],
        "model.safetensors.index.json": json.dumps({"weight_map": dict(zip("ab", SHARDS, strict=True))}).encode(),
        **SHARDS,
    },
}
TRICKLED_PIECES, TRICKLE_PAUSE_S = 15, 0.15


class Hub(QuietHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.fault = self.server.fault if self.server.fault_in in self.requestline else None
        if self.fault == "silent":
            self.server.closing.wait()
        if self.fault == "failing":
            return self.answer(503)
        parts = self.path.split("?")[0].removeprefix("/api/models").split("/")
        name, kind, revision, filename = [*parts, "", "", ""][2:6]
        files = REPOSITORIES.get(name, FILES)
        if name == "missing":
            return self.answer(404, error="RepoNotFound")
        if name == "blocked":
            return self.answer(403)
        if name == "gated" and self.headers["Authorization"] != "Bearer right":
            return self.answer(403, error="GatedRepo")
        if revision not in ("", "main", COMMIT):
            return self.answer(404, error="RevisionNotFound")
        if kind != "resolve":
            tree = [{"type": "file", "path": path, "size": len(each), "oid": oid(each)} for path, each in files.items()]
            return self.answer(200, json.dumps(tree if kind == "tree" else {"id": name, "sha": COMMIT}).encode())
        if filename not in files:
            return self.answer(404, error="EntryNotFound")
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        status = 206 if "Range" in self.headers else 200
        return self.answer(status, files[filename][int(first) : int(last) + 1 if last else None])

    do_HEAD = do_GET

    def answer(self, status, body=b"", error=""):
        self.send_response(status)
        for header in {
            "X-Repo-Commit": COMMIT,
            "X-Error-Code": error,
            "ETag": f'"{oid(body)}"',
            "Content-Length": len(body),
        }.items():
            self.send_header(*header)
        with suppress(ConnectionError):
            self.end_headers()
            if self.command == "GET":
                self.server.sent_bytes += len(body)
                self.send_body(body)

    def send_body(self, body):
        piece_bytes = len(body) // (TRICKLED_PIECES if self.fault else 1) + 1
        for start in range(0, len(body), piece_bytes):
            self.wfile.write(body[start : start + piece_bytes])
            if self.fault:
                self.server.closing.wait(TRICKLE_PAUSE_S if self.fault == "trickling" else None)


def oid(content):
    return hashlib.sha1(content).hexdigest()


@contextmanager
def local_hub(monkeypatch, cache):
    with http_server(Hub, sent_bytes=0, asked=[], fault=None, fault_in="", closing=threading.Event()) as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        try:
            yield server
        finally:
            # A call that was left behind would retry, and close the client that the next test shares with it.
            server.fault = None
            server.closing.set()
            while calls := [thread for thread in threading.enumerate() if thread.name == "hub" and thread.is_alive()]:
                calls[0].join()


def shorten_deadlines(monkeypatch):
    """For a test that waits out a silence. Calls that are to succeed come before it."""
    monkeypatch.setattr(hub, "FIRST_ANSWER_S", 0.3)
    monkeypatch.setattr(hub, "READ_DEADLINE_S", 1)
