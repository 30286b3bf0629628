import click

from kvdash.cli._cluster import join_cluster


@click.command()
def command() -> None:
    """Run a cluster's scheduler.

    It queues scrapes, samples and audits for the workers. Run one.
    """
    join_cluster()
    from kvdash.fleet.worker.beat import run_beat

    click.echo("The scheduler is running")
    run_beat()
