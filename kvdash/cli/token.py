import click

from kvdash.cli._django import ROLES, start_django
from kvdash_inference.errors import InputError


@click.group()
def command() -> None:
    """Make, list and revoke API tokens."""


@command.command()
@click.argument("name")
@click.option("--role", type=click.Choice(ROLES, case_sensitive=False), default="viewer", show_default=True)
@click.option("--days", type=int, default=90, show_default=True, help="How long it lasts.")
def create(name: str, role: str, days: int) -> None:
    """Make a token and print it. It cannot be shown again."""
    start_django()
    from kvdash.accounts.roles import COMMAND_LINE, Role
    from kvdash.accounts.services.tokens import create_token

    token, secret = create_token(COMMAND_LINE, name, Role(role), days)
    click.echo(f"Token {token.pk} has the role {role} until {token.expires_at:%Y-%m-%d}:", err=True)
    click.echo(secret)


@command.command("list")
def list_tokens() -> None:
    """List every token, without its secret."""
    start_django()
    from kvdash.accounts.models import Token

    for token in Token.objects.select_related("user").order_by("id"):
        click.echo(f"{token.pk:>4}  {token.prefix}…  {token.effective_role:<8}  {token.state:<8}  {token.name}")


@command.command()
@click.argument("token_id", metavar="ID", type=int)
def revoke(token_id: int) -> None:
    """Revoke a token."""
    start_django()
    from kvdash.accounts.models import Token
    from kvdash.accounts.roles import COMMAND_LINE
    from kvdash.accounts.services.tokens import revoke_token

    token = Token.objects.filter(pk=token_id).first()
    if token is None:
        raise InputError(f"No token has the id {token_id}. `kvdash token list` shows them.")
    revoke_token(COMMAND_LINE, token)
    click.echo(f"Revoked {token}.")
