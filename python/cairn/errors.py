"""The package's one exception."""


class CairnError(RuntimeError):
    """Cairn has refused its input, or has failed. The message says what to do."""

    def __init__(self, message: str, exit_code: int = 2) -> None:
        super().__init__(message)
        self.exit_code = exit_code
        """What the `cairn` command exits with: 2 for bad input, and 1 for a failure."""
