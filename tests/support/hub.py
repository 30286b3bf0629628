"""A small Hugging Face Hub on loopback. A repository's name decides its answer: missing, blocked, gated or gguf."""

import json
from contextlib import contextmanager

import numpy as np
from huggingface_hub import constants
from safetensors.numpy import save

from support.loopback import QuietHandler, http_server
from support.shapes import WIDE

COMMIT = "c0ffee" + "0" * 34
FILES = {
    "config.json": json.dumps(WIDE | {"num_hidden_layers": 1}).encode(),
    "model.safetensors": save({"embed": np.zeros(500_000, np.float16), "model.layers.0.w": np.zeros(9, np.int8)}),
}


class Hub(QuietHandler):
    def do_GET(self):
        _, _, name, _, revision, filename = self.path.split("?")[0].split("/", 5)
        if name == "missing":
            return self.answer(404, error="RepoNotFound")
        if name == "blocked":
            return self.answer(403)
        if name == "gated" and self.headers["Authorization"] != "Bearer right":
            return self.answer(403, error="GatedRepo")
        if revision not in ("main", COMMIT):
            return self.answer(404, error="RevisionNotFound")
        if name == "gguf" or filename not in FILES:
            return self.answer(404, error="EntryNotFound")
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        return self.answer(200, FILES[filename][int(first) : int(last) + 1 if last else None])

    do_HEAD = do_GET

    def answer(self, status, body=b"", error=""):
        self.send_response(status)
        for header in {
            "X-Repo-Commit": COMMIT,
            "X-Error-Code": error,
            "ETag": '"1"',
            "Content-Length": len(body),
        }.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.server.sent_bytes += len(body)
            self.wfile.write(body)


@contextmanager
def local_hub(monkeypatch, cache):
    with http_server(Hub, sent_bytes=0) as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield server
