"""A model's own rules, reported as bad input."""

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db.models import Model

from kvdash_inference.errors import InputError


def save_valid(instance: Model) -> None:
    """Saves a row if its fields' validators and unique constraints allow it. Call it inside a transaction."""
    try:
        instance.full_clean()
    except ValidationError as error:
        field, messages = next(iter(error.message_dict.items()))
        if field == NON_FIELD_ERRORS:
            raise InputError(messages[0]) from error
        raise InputError(f"{field}: {messages[0]}", field=field) from error
    instance.save()
