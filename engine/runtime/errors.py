"""The exception hierarchy. Importable with no dependency installed."""

from collections.abc import Sequence


class MassingError(Exception):
    """An error that the user can act on. The message is one sentence, shown with no traceback."""


class ParameterError(MassingError):
    """A parameter is missing, out of range, or in conflict with another."""


class InputError(MassingError):
    """An input is unreadable, ambiguous, unsupported, or over a limit."""


class CorruptInputError(InputError):
    """One block, tile or file of an input cannot be read. The others may be readable."""


class IncompleteResultError(InputError):
    """The job finished, but parts of the input were unreadable. `read_errors` has one message for each."""

    def __init__(self, read_errors: Sequence[str]) -> None:
        self.read_errors = tuple(dict.fromkeys(read_errors))
        super().__init__(self.read_errors)

    def __str__(self) -> str:
        return self.read_errors[0]


class OutputError(MassingError):
    """An output cannot be written, or writing it would destroy data."""


class ModelError(MassingError):
    """An ONNX file does not meet the model contract."""


class DependencyError(MassingError):
    """A package is missing, too old, fails to load, or cannot be installed."""


class ClusterError(MassingError):
    """The Dask scheduler or one of its workers failed."""


class CanceledError(Exception):
    """The user canceled the job."""
