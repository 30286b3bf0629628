import click

from kvdash.cli._django import start_django
from kvdash_inference.engines.registry import titles_with


@click.command(help=f"Watch the {titles_with('metrics')} server at URL, under NAME.")
@click.argument("name")
@click.argument("url")
@click.option("--gpu", default="", metavar="NAME", help="Its card. With it, audits also check its set-up.")
@click.option("--gpus", metavar="N", help="The cards of one engine.")
@click.option("--model", default="", help="Only if the server names it by a path or an alias.")
@click.option("--api-key", envvar="KVDASH_SERVER_API_KEY", show_envvar=True, help="If it needs one.")
def command(name: str, url: str, gpu: str, gpus: str | None, model: str, api_key: str | None) -> None:
    start_django()
    from kvdash.accounts.roles import COMMAND_LINE
    from kvdash.fleet.models import WatchedServer
    from kvdash.fleet.watching.services.servers import save_server

    server = save_server(
        COMMAND_LINE,
        WatchedServer(),
        name=name,
        url=url,
        api_key=api_key,
        gpu=gpu,
        gpu_count=gpus,
        model=model,
    )
    click.echo(f"While kvdash runs, it watches {server} at {server.url}.")
