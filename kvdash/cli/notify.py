"""`kvdash notify`: where alerts and findings are sent."""

from typing import TYPE_CHECKING

import click

from kvdash.audits.rules.finding import SEVERITIES
from kvdash.cli._django import start_django
from kvdash_inference.errors import InputError

if TYPE_CHECKING:
    from kvdash.audits.models import Channel


@click.group()
def command() -> None:
    """Send alerts and findings to Slack, email, PagerDuty or a webhook."""


@command.command()
@click.argument("url", required=False)
@click.option(
    "--only",
    multiple=True,
    metavar="NAME",
    help="A deployment or server, or the start of a name and *.",
)
@click.option("--name", default="", help="[default: the service's]")
@click.option("--least-severity", type=click.Choice(SEVERITIES), default="warning", show_default=True)
def add(url: str | None, only: tuple[str, ...], name: str, least_severity: str) -> None:
    """Add a channel, and send it a test. Exits with 1 if the test does not arrive.

    Leave URL out to be asked for it, which keeps it out of the shell's history.
    """
    url = url or click.prompt("URL", hide_input=True)
    start_django()
    from kvdash.accounts.roles import COMMAND_LINE
    from kvdash.audits.models import Channel
    from kvdash.audits.services.channels import save_channel
    from kvdash.audits.targets.names import unmatched

    channel = save_channel(
        COMMAND_LINE,
        Channel(),
        url=url,
        name=name,
        least_severity=least_severity,
        only=",".join(only),
    )
    click.echo(f"Added {channel}. While kvdash runs, it is told of {', '.join(channel.only) or 'everything'}.")
    for pattern in unmatched(channel):
        click.echo(f"Nothing is named {pattern} yet. `kvdash watch NAME URL` adds a server.")
    _test(channel)


@command.command("list")
def list_channels() -> None:
    """List the channels, without their addresses."""
    start_django()
    from kvdash.audits.models import Channel

    for channel in Channel.objects.order_by("name"):
        told = f"{', '.join(channel.only) or 'everything'}, from {channel.least_severity} up"
        click.echo(f"{channel.name}  ({channel.service})  {told if channel.enabled else 'off'}")


@command.command()
@click.argument("name")
def test(name: str) -> None:
    """Send a channel a test. Exits with 1 if it does not arrive."""
    _test(_find(name))


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Remove a channel."""
    channel = _find(name)
    from kvdash.accounts.roles import COMMAND_LINE
    from kvdash.audits.services.channels import delete_channel

    delete_channel(COMMAND_LINE, channel)
    click.echo(f"Removed {channel}.")


def _find(name: str) -> "Channel":
    start_django()
    from kvdash.audits.models import Channel

    if channel := Channel.objects.filter(name=name).first():
        return channel
    raise InputError(f"No channel is named {name}. `kvdash notify list` shows them.")


def _test(channel: "Channel") -> None:
    from kvdash.accounts.roles import COMMAND_LINE
    from kvdash.audits.services.channels import send_test

    if error := send_test(COMMAND_LINE, channel).error:
        raise click.ClickException(f"The test did not arrive. {error}")
    click.echo("The test was sent.")
