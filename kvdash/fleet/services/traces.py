"""A deployment's recorded traffic, from its engine into a replay."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from kvdash.accounts.roles import Caller
from kvdash.celery import send_soon
from kvdash.fleet.models import Deployment, Replica
from kvdash.planning.models import Replay
from kvdash.planning.services.replays import add_replay
from kvdash.planning.tasks import run_replays
from kvdash_inference.errors import InputError
from kvdash_inference.replay.request import ReplayRequest

FETCH_TIMEOUT_S = 30


def replay_traffic(caller: Caller, deployment: Deployment) -> Replay:
    """Each replica has its own cache, so the oldest stands for all, on the measured pool."""
    if deployment.is_changing:
        raise InputError(f"{deployment} is changing. Replay its traffic once that is over.")
    if not deployment.record_trace:
        raise InputError(f"{deployment} records no trace. Change it to set record_trace.")
    replica = next((each for each in deployment.replicas.all() if each.is_serving), None)
    if not (replica and deployment.last_check):
        advice = "Upload its trace from KVDASH_HOME/traces on its host."
        raise InputError(f"{deployment} is not running. {advice}")
    chunks = _fetch(replica)
    if not (first := next(chunks, b"")):
        advice = "Replay it once it has served some."
        raise InputError(f"{deployment} has finished no request yet. {advice}")
    check = deployment.check_request(replica.device)
    check = check.with_settings(max_model_len=deployment.max_model_len)
    device_blocks = deployment.last_check.answer.num_blocks - 1
    request = ReplayRequest(replace(check, engine=None), check.settings, device_blocks)
    replay = add_replay(caller, request, f"{deployment} on {replica.host}", chain([first], chunks))
    send_soon(run_replays)
    return replay


def _fetch(replica: Replica) -> Iterator[bytes]:
    import httpx  # The web server starts without it.

    headers = {"Authorization": f"Bearer {replica.api_key}"}
    try:
        url = f"{replica.url}/trace"
        with httpx.stream("GET", url, headers=headers, timeout=FETCH_TIMEOUT_S, trust_env=False) as response:
            yield from response.raise_for_status().iter_bytes()
    except httpx.HTTPError as error:
        message = f"The engine on {replica.host} did not give its trace. Try again shortly."
        raise InputError(message) from error
