"""Each page's `sh` blocks, run in order in one shell against a real `kvdash up`; and each page's links."""

import re
import subprocess
from importlib.util import find_spec

import pytest

from support.project import PAGES, ROOT
from support.server import environment, running
from support.watched import stand_in

NOT_RUN = {
    r"kvdash (up|web|worker|beat|serve)\b": "never ends, so it is only parsed; tests/flows and tests/cli start it",
    r"python -m benchmarks\.": "takes minutes; here it need only exist",
    r"make ": "would install, or run these tests",
    r"(pip|python3 -m venv|\. \S+/activate) ?": "installs from the network; test_wheel.py does it without",
    r"docker ": "needs a Docker engine",
}
# A refusal or a finding is an answer, and several pages show one.
SHELL = """
set -euo pipefail
kvdash() { command kvdash "$@" || case "$1:$?" in check:1 | check:3 | audit:1 | diff:1) ;; *) return 1 ;; esac; }
curl() { command curl --silent --show-error --fail-with-body "$@"; }
"""
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def kvdash(tmp_path_factory):
    with running(tmp_path_factory.mktemp("home"), HF_HUB_OFFLINE="1") as server, stand_in() as other:
        yield server, server.token(), other.url


def examples(page):
    """Each block of commands, with the output that is shown right below it."""
    return re.findall(r"^```sh\n(.*?)^```\n(?:\n```(?:text)?\n(.*?)^```)?", page.read_text(), re.MULTILINE | re.DOTALL)


def lines_of(page):
    return "".join(commands for commands, _ in examples(page)).replace("\\\n", "").splitlines()


def runnable(line):
    command = re.sub(r"^(\w+=\S+ )+|\s+#.*| &$", "", line)
    if not any(re.match(pattern, command) for pattern in NOT_RUN):
        return line
    if command.startswith("python -m"):
        assert find_spec(command.split()[2]), line
    return f"{command} --help >/dev/null" if command.startswith("kvdash") else ":"


def on_loopback(script, url, stand_in_url):
    """kvdash's usual address becomes the test's server, and any other the stand-in: no example leaves this machine."""

    def moved(found):
        if found["origin"] in ("http://127.0.0.1:8000", "http://localhost:8000"):
            return url + found["path"]
        assert found["origin"].startswith("http"), f"No stand-in speaks to {found[0]}. Show it in a text block."
        return stand_in_url + ("/hook" if found["path"] else "")

    return re.sub(r"""(?P<origin>\w+://[^\s/'"]+)(?P<path>[^\s'"]*)""", moved, script)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_commands_work_and_print_what_it_shows(page, kvdash, tmp_path):
    server, token, stand_in_url = kvdash
    (tmp_path / "tests").symlink_to(ROOT / "tests")
    script = SHELL + on_loopback("\n".join(map(runnable, lines_of(page))), server.url, stand_in_url)
    variables = environment(server.home, KVDASH_TOKEN=token, KVDASH_URL=server.url, HF_HUB_OFFLINE="1")
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=variables, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-500:] + done.stderr
    assert "Traceback" not in done.stderr

    printed = " ".join((done.stdout + done.stderr).split())
    shown = [part for _, output in examples(page) for part in re.split("[\n…]", output)]
    assert not [part for part in shown if " ".join(part.split()) not in printed], done.stdout


def test_each_reason_not_to_run_a_command_is_still_needed():
    lines = [line for page in PAGES for line in lines_of(page)]
    assert not [pattern for pattern in NOT_RUN if not any(re.match(pattern, line) for line in lines)]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_a_pages_links_resolve(page):
    def resolves(name, anchor):
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page))
    assert not [link for link in links if not resolves(*link)]
