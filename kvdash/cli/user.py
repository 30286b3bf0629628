import click

from kvdash.cli._django import ROLES, start_django


@click.group()
def command() -> None:
    """Add users."""


@command.command()
@click.argument("name")
@click.option("--role", type=click.Choice(ROLES, case_sensitive=False), default="viewer", show_default=True)
def create(name: str, role: str) -> None:
    """Add a user, and print their one-time sign-in link."""
    start_django()
    from django.db import transaction

    from kvdash.accounts.roles import COMMAND_LINE, Role
    from kvdash.accounts.services.links import create_link
    from kvdash.accounts.services.users import create_user
    from kvdash.web.site_url import public_url

    with transaction.atomic():
        user = create_user(COMMAND_LINE, name, Role(role))
        path = create_link(COMMAND_LINE, user)
    click.echo(f"Added {user} as {role}. This link signs them in once:", err=True)
    click.echo(public_url() + path)
