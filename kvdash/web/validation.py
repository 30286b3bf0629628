"""Saving what a person has edited: by the model's own rules, with a note of what it replaced."""

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db.models import Model

from kvdash_inference.errors import InputError

_REPLACED = "_replaced_row"


def save_valid(instance: Model) -> None:
    """Saves a row if its validators and unique constraints allow it. Call it in a transaction.

    Raises `DoesNotExist` for a row that was deleted since it was read, which a plain `save` would
    insert again.
    """
    stored = None if instance._state.adding else type(instance)._base_manager.get(pk=instance.pk)
    try:
        instance.full_clean()
    except ValidationError as error:
        field, messages = next(iter(error.message_dict.items()))
        if field == NON_FIELD_ERRORS:
            raise InputError(messages[0]) from error
        raise InputError(f"{field}: {messages[0]}", field=field) from error
    instance.save()
    vars(instance)[_REPLACED] = stored


def pop_replaced(instance: Model) -> Model | None:
    """The row as it was before the last `save_valid`, unless that made it."""
    return vars(instance).pop(_REPLACED, None)
