"""Size-limited file reads and atomic file writes."""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InputError, OutputError
from .transaction import stage_output

MAX_FILE_SIZE_BYTES = 2**30

ReadablePath = Path | zipfile.Path


def read_bytes(source: ReadablePath) -> bytes:
    """Read a file or a ZIP member. Raises `InputError` if it is unreadable or over `MAX_FILE_SIZE_BYTES`."""
    try:
        # A ZIP member never expands past its declared size.
        size = source.stat().st_size if isinstance(source, Path) else source.root.getinfo(source.at).file_size
        if size > MAX_FILE_SIZE_BYTES:
            raise InputError(f"{source.name} is larger than the limit of 1 GiB.")
        return source.read_bytes()
    except InputError:
        raise
    except Exception as error:  # Each of ZIP's codecs has errors of its own.
        raise InputError(f"{source.name} cannot be read: {getattr(error, 'strerror', None) or error}.") from error


def read_json(source: ReadablePath) -> Any:
    try:
        return json.loads(read_bytes(source))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source.name} is not valid JSON: {error}.") from error


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on commit, so that a failure leaves an earlier file intact.

    The outputs of a running algorithm are committed together when it ends; any other path when the block ends.
    """
    with stage_output(path) as output:
        yield output.temporary_path


def serialize_json(document: Any) -> str:
    return json.dumps(document, separators=(",", ":"), allow_nan=False, default=str)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def check_distinct_paths(output: Path, source: Path) -> None:
    """Raise `OutputError` if `output` and `source` are the same file."""
    if output.exists() and source.exists() and output.samefile(source):
        raise OutputError(f"{output.name} is an input too, and would be lost: choose another name for the output.")
