import signal
import socket
from urllib.parse import urlsplit

import click

from kvdash.cli._cluster import join_cluster
from kvdash_inference.listening import listen


@click.command()
@click.option("--name", envvar="KVDASH_WORKER_NAME", help="The host's name.  [default: the machine's]")
@click.option(
    "--address",
    envvar="KVDASH_WORKER_ADDRESS",
    help="Where engines listen, and the web processes reach them.  [default: the address that faces Redis]",
)
@click.option("--cpu", is_flag=True, envvar="KVDASH_WORKER_CPU", help="Offer the CPU as a device too.")
def command(name: str | None, address: str | None, cpu: bool) -> None:
    """Run this machine's engines for a cluster.

    SIGTERM or Ctrl-C lets requests finish first; a second one does not wait.
    """
    redis_url = join_cluster()
    from kvdash.fleet.worker.running import machine_name, running_worker

    address = address or _address_facing(redis_url)
    listen(address, 0).close()
    with running_worker(name or machine_name(), address, offers_cpu=cpu) as host:
        click.echo(f"The host {host} is registered, and its engines listen on {address}")
        while True:
            signal.pause()


def _address_facing(url: str) -> str:
    """Connecting a datagram socket sends nothing. It only picks one of our addresses."""
    server = urlsplit(url)
    try:
        family, kind, _, _, peer = socket.getaddrinfo(server.hostname or "127.0.0.1", 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(peer)
            return probe.getsockname()[0]
    except OSError as error:
        raise click.UsageError(f"There is no route to {server.hostname}, the host of REDIS_URL: {error}.") from error
