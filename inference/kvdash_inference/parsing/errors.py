from kvdash_inference.errors import InputError


class LineError(InputError):
    """A fault in one line of a file."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"Line {line}: {problem}")
        self.line, self.problem = line, problem
