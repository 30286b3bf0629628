import click

from kvdash.cli._django import start_django
from kvdash.cli._server import address_options, exit_on_signals, serve
from kvdash_inference.listening import listen


@click.command()
@address_options
def command(host: str, port: int) -> None:
    """Run a cluster's pages and API.

    Workers and the scheduler run apart, and reach this process through REDIS_URL and DATABASE_URL.
    """
    exit_on_signals()
    with listen(host, port) as listener:
        start_django()
        serve(listener)
