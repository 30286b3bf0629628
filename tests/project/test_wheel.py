"""The wheel, installed outside the checkout beside only what a head depends on: no torch and no test tool."""

import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from support.flows import ROOMY, deploy, read_until, save_tiny_model
from support.project import ROOT, needed
from support.server import run_kvdash, running

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
PACKED_AS = {
    "kvdash": "kvdash",
    "inference/kvdash_inference": "kvdash_inference",
    "kernels/kvdash_kernels": "kvdash_kernels",
    "templates": "kvdash/templates",
    "static": "kvdash/static",
}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "--no-build-isolation", "--no-index", "-w", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture
def installed(wheel, tmp_path):
    """Its programs' folder. The dependencies are linked from this environment, which takes no network and no time."""
    venv.create(tmp_path / "venv", symlinks=True)
    programs = tmp_path / "venv" / "bin"
    subprocess.run([*PIP, "--python", programs / "python", "install", "--no-deps", "--no-index", wheel], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "venv"}))
    tops = {each.locate_file(file.parts[0]) for each in needed().values() for file in each.files}
    for top in (top for top in tops if top.name not in ("..", "__pycache__")):
        (packages / top.name).symlink_to(top)
    return programs


def test_the_wheel_holds_every_source_file_and_asset(wheel):
    sources = {
        f"{packed}/{path.relative_to(ROOT / folder)}"
        for folder, packed in PACKED_AS.items()
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == sources


def test_the_wheel_migrates_checks_and_serves_its_pages(installed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    home, variables = tmp_path / "home", {"PATH": str(installed)}
    assert subprocess.run([installed / "python", "-c", "import torch"], capture_output=True).returncode
    assert "Fits" in run_kvdash(home, "check", "Qwen/Qwen3-8B", "--gpu", "H100-80GB", **variables).stdout
    # The list of commands imports them all.
    assert "serve" in run_kvdash(home, "--help", **variables).stdout
    refused = run_kvdash(home, "serve", "gpt2", HF_HUB_OFFLINE="1", **variables)
    assert (refused.returncode, "[engine]" in refused.stderr) == (2, True), refused.stderr

    with running(home, **variables) as server, server.client() as client:
        asked = {"model": "Qwen/Qwen3-8B", "hardware": {"gpu": "H100-80GB"}}
        stored = client.post("/api/v1/checks", json=asked).raise_for_status().json()
        page = client.get(f"/checks/{stored['id']}").raise_for_status().text
        assert stored["summary"] in page
        assets = re.findall(r'"(/static/[^"]+)"', page + client.get("/").raise_for_status().text)
        assert {Path(asset).suffix for asset in assets} >= {".css", ".js", ".svg"}
        assert {client.get(asset).status_code for asset in assets} == {200}
        deployment = deploy(client, "tiny", save_tiny_model(home / "models" / "tiny"), ROOMY)
        assert "[engine]" in read_until(client, deployment, lambda it: it["state"] == "failed")["message"]
    assert "Traceback" not in server.log.read_text()
