import click

from kvdash.cli._django import start_django
from kvdash_inference.errors import InputError


@click.command()
@click.argument("name", required=False)
def command(name: str | None) -> None:
    """Print a one-time sign-in link.

    It is for the user NAME, or else for the first admin, lasts a day, and ends their earlier link.
    """
    start_django()
    from kvdash.accounts.models import User
    from kvdash.accounts.roles import COMMAND_LINE
    from kvdash.accounts.services.links import create_link
    from kvdash.accounts.services.users import first_admin
    from kvdash.web.site_url import public_url

    user = User.objects.filter(username__iexact=name).first() if name else first_admin(COMMAND_LINE)
    if user is None:
        raise InputError(f"No user is named {name!r}. `kvdash user create` adds one.")
    click.echo(public_url() + create_link(COMMAND_LINE, user))
