import click

from kvdash.cli._django import start_django


@click.command()
def command() -> None:
    """Say whether this KVDASH_HOME's worker is well. Exits with 1 if it is not.

    For a container's health check, since a worker listens on no port of its own.
    """
    start_django()
    from kvdash.fleet.models import Host
    from kvdash.fleet.worker.identity import own_keys

    host = Host.objects.reporting().filter(worker_key__in=own_keys()).first()
    if host is None:
        raise click.ClickException("No worker of this KVDASH_HOME is reporting.")
    if host.problem:
        raise click.ClickException(f"{host} is broken: {host.problem}")
    click.echo(f"{host} is {host.state}.")
