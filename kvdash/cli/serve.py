"""`kvdash serve`: one engine, with no dashboard."""

import os
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal

import click

from kvdash.cli._check_report import write_advice
from kvdash.cli._engine_display import EngineDisplay
from kvdash.cli._settings import own_settings_options
from kvdash_inference.advice.check import check
from kvdash_inference.advice.measurement import Measurement
from kvdash_inference.advice.request import CheckRequest
from kvdash_inference.capacity.result import CheckResult
from kvdash_inference.capacity.settings import parse_settings
from kvdash_inference.capacity.source import read_hub, read_model
from kvdash_inference.engine.failures import EngineFailed, StartRefused, require_engine_extra
from kvdash_inference.engine.launch import Launch
from kvdash_inference.hardware.nvml import Gpu, discover


@click.command()
@click.argument("model")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--device", type=click.Choice(["cpu", "cuda"]), help="Default: cuda if there is a GPU.")
@click.option("--served-model-name", help="What clients call the model. Default: MODEL.")
@click.option("--api-key", envvar="KVDASH_API_KEY", show_envvar=True, help="Require this bearer token.")
@click.option("--record-trace", type=click.Path(dir_okay=False), help="Record requests here, for `kvdash replay`.")
@click.option("--random-weights", is_flag=True, help="Read only MODEL's config. Prompts must be token ids.")
@own_settings_options
def command(
    model: str,
    port: int,
    host: str,
    device: Literal["cpu", "cuda"] | None,
    served_model_name: str | None,
    api_key: str | None,
    record_trace: str | None,
    random_weights: bool,
    settings: dict[str, Any],
) -> None:
    """Serve MODEL with OpenAI's API. Exits 1 if it does not fit, and 2 on bad input."""
    require_engine_extra()
    revision = parse_settings(settings).revision
    launch = Launch(
        model=model,
        name=served_model_name or model,
        device=device or ("cuda" if _visible_gpus() else "cpu"),
        settings=settings,
        config=_config_of(model, revision) if random_weights else None,
        host=host,
        port=port,
        api_key=api_key,
        trace_path=record_trace,
    )

    from kvdash_inference.engine.process import serve  # After the flags: torch is slow to import.

    try:
        with closing(EngineDisplay(launch)) as display:
            serve(launch, display.show)
    except StartRefused as refusal:
        _explain(launch, refusal.check)
        raise click.exceptions.Exit(1) from None
    except EngineFailed as failure:
        raise click.ClickException(str(failure)) from None


def _visible_gpus() -> tuple[Gpu, ...]:
    return discover().visible(os.environ.get("CUDA_VISIBLE_DEVICES"))


def _config_of(name: str, revision: str | None) -> dict[str, Any] | None:
    """The catalogue keeps dimensions alone, so its models' configs come from the Hub."""
    model = read_model(name, revision=revision)
    return model.config or read_hub(model.name).config


def _explain(launch: Launch, refused: CheckResult) -> None:
    """The refusal as the engine gave it, with remedies that were checked against its budget."""
    gpu = _visible_gpus()[0].device.name if launch.device == "cuda" else "cpu"
    asked = {"model": launch.model, "hardware": {"gpu": gpu}, "settings": launch.settings}
    request = CheckRequest.from_json(asked)
    is_measured = refused.basis == "measured"
    measured = Measurement(refused.kv_available_bytes, refused.weights_bytes) if is_measured else None
    write_advice(request, replace(refused, remedies=check(request, measured=measured).remedies))
