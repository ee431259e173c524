"""Lists the per-image entries of a directory, a ZIP archive, or a single JSON or SpaceNet CSV file."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.building import Building
from ..formats.spacenet import read_spacenet
from ..runtime.errors import InputError
from ..runtime.file_io import ReadablePath

SUPPORTED_SUFFIXES = (".json", ".geojson", ".csv")
MAX_UNCOMPRESSED_SIZE_GIB = 16

# An unread JSON file, or the buildings of one image in a CSV.
Entry = ReadablePath | list[Building]


def is_supported_file_name(name: str) -> bool:
    return name.lower().endswith(SUPPORTED_SUFFIXES) and not name.startswith(".")


@contextmanager
def open_source_files(path: Path) -> Iterator[list[ReadablePath]]:
    """Yield the supported files at or under `path`. Members of an archive are readable until the context exits."""
    if not path.exists():
        raise InputError(f"{path.name} does not exist.")
    if path.is_dir():
        yield [file for file in sorted(path.rglob("*")) if is_supported_file_name(file.name) and file.is_file()]
    elif is_supported_file_name(path.name):
        yield [path]
    else:
        try:
            archive = zipfile.ZipFile(path)
        except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
            raise InputError(f"{path.name} is not a directory, a readable ZIP, or a JSON or CSV file.") from error
        with archive:
            names = [name for name in archive.namelist() if is_supported_file_name(name.rpartition("/")[2])]
            size_gib = sum(archive.getinfo(name).file_size for name in names) / 2**30
            if size_gib > MAX_UNCOMPRESSED_SIZE_GIB:
                raise InputError(
                    f"{path.name} has an uncompressed size of {size_gib:,.1f} GiB, "
                    f"over the limit of {MAX_UNCOMPRESSED_SIZE_GIB} GiB."
                )
            yield [zipfile.Path(archive, name) for name in names]


def index_entries(files: list[ReadablePath], source_name: str) -> dict[str, Entry]:
    """Return the entries by image name: a JSON file's stem, or a CSV's ImageId. Raises InputError for a duplicate."""
    json_files = [file for file in files if not file.name.lower().endswith(".csv")]
    named_entries: list[tuple[str, Entry]]
    if json_files:
        # A CSV beside JSON files is assumed to be unrelated, and is ignored.
        named_entries = [(file.name.rpartition(".")[0], file) for file in json_files]
    else:
        named_entries = [item for file in files for item in read_spacenet(file).items()]
    entries: dict[str, Entry] = {}
    for name, entry in named_entries:
        if name in entries:
            raise InputError(f"{source_name} has more than one entry named {name}.")
        entries[name] = entry
    return entries
