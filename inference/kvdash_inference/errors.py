"""The error that a user can mend."""


class InputError(ValueError):
    """Unusable input. Forms show it at `field`, the API as a 4xx, the command line as exit 2."""

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field
