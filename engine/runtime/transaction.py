"""Output transactions: check the targets, stage the files, then commit all of them or none."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from .errors import OutputError
from .staging import StagingDirectory, remove_abandoned_directories

# Files that replace the suffix of a dataset's main file.
COMPONENT_SUFFIXES = {
    ".shp": (".shx", ".dbf", ".prj", ".cpg", ".qpj", ".qix", ".sbn", ".sbx"),
    ".tab": (".dat", ".id", ".map", ".ind"),
    ".gml": (".xsd", ".gfs"),
    ".csv": (".csvt",),
}
# Files that extend the name of a dataset's main file: overviews, statistics, masks and SQLite journals.
SIDECAR_ENDINGS = (".ovr", ".aux.xml", ".ovr.aux.xml", ".msk", ".msk.ovr", "-wal", "-shm", "-journal")
# Larger than a file system block, so that the write needs a new allocation.
SPACE_PROBE_BYTES = 65_537
MAX_CAUSE_LENGTH = 300

_active_transaction: ContextVar["OutputTransaction | None"] = ContextVar("active_transaction", default=None)


def list_dataset_files(path: Path) -> list[Path]:
    """Return every path, existing or not, that a dataset at `path` owns and that a replacement makes stale."""
    suffixes = COMPONENT_SUFFIXES.get(path.suffix.lower(), ())
    return [path, *map(path.with_suffix, suffixes), *(Path(f"{path}{ending}") for ending in SIDECAR_ENDINGS)]


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"{path.name} cannot be written: {error.strerror or str(error)[:MAX_CAUSE_LENGTH]}."
        ) from error


@dataclass(eq=False)
class StagedOutput:
    target: Path
    directory: StagingDirectory
    temporary_path: Path
    # Commits the output in place of the file moves. It must be atomic, because it cannot be rolled back.
    merge: Callable[[], None] | None = None

    def check_not_truncated(self) -> None:
        """Raise OSError if a staged file cannot grow: several GDAL drivers ignore write errors on close."""
        for file_path in filter(Path.is_file, self.directory.new.rglob("*")):
            size = file_path.stat().st_size
            with file_path.open("ab") as file:
                file.write(bytes(SPACE_PROBE_BYTES))
            os.truncate(file_path, size)

    def sync_to_disk(self) -> None:
        """Network and quota errors can be deferred until this call."""
        for file_path in filter(Path.is_file, self.directory.new.rglob("*")):
            with file_path.open("r+b") as file:
                os.fsync(file.fileno())

    def list_moves(self) -> list[tuple[Path, Path]]:
        """Return the (source, destination) renames that back up the earlier files and install the staged ones."""
        stem = self.temporary_path.stem
        installs = [
            (path, self.target.with_name(path.name.replace(stem, self.target.stem, 1)))
            for path in sorted(self.directory.new.iterdir())
        ]
        replaced = dict.fromkeys([*list_dataset_files(self.target), *(destination for _, destination in installs)])
        backups = [(path, self.directory.previous / path.name) for path in replaced if os.path.lexists(path)]
        return backups + installs


class OutputTransaction:
    """Commits its outputs when the `with` block succeeds, and discards them when it raises.

    `find_input` returns the name of the input parameter that an existing path belongs to, or None.
    """

    def __init__(self, find_input: Callable[[Path], str | None] = lambda path: None) -> None:
        self._find_input = find_input
        self._parameter_by_path: dict[Path, str] = {}
        self._outputs: list[StagedOutput] = []
        self._deferred_writes: list[Callable[[], object]] = []
        self._callbacks: list[Callable[[], None]] = []

    def __enter__(self) -> "OutputTransaction":
        self._token = _active_transaction.set(self)
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        _active_transaction.reset(self._token)
        try:
            if exception_type is None:
                self.commit()
        finally:
            self._clear()

    def declare_target(self, parameter_name: str, path: Path, *, in_place: bool = False) -> None:
        """Check a target before the work. An `in_place` target is a container that is updated, not replaced."""
        with translate_write_errors(path):
            for file_path in list_dataset_files(path):
                other_name = self._parameter_by_path.setdefault(_normalize_path(file_path), parameter_name)
                if other_name != parameter_name:
                    raise OutputError(f"{other_name} and {parameter_name} would both write {file_path}.")
            if not in_place:
                self._check_replaceable(parameter_name, path)
            remove_abandoned_directories(path.parent)
            StagingDirectory(path.parent).remove()

    def check_not_input(self, output_name: str, path: Path) -> None:
        if os.path.exists(path) and (input_name := self._find_input(path)):
            raise OutputError(
                f"{path.name} is an input too ({input_name}), and would be lost: choose another path for {output_name}."
            )

    def is_beside_target(self, path: Path) -> bool:
        directory = _normalize_path(path).parent
        return any(target.parent == directory for target in self._parameter_by_path)

    @contextmanager
    def stage(self, path: Path) -> Iterator[StagedOutput]:
        """Yield an output to write. It joins the commit only if the block succeeds."""
        with translate_write_errors(path):
            directory = StagingDirectory(path.parent)
            output = StagedOutput(path, directory, directory.new / path.name)
            try:
                yield output
                output.sync_to_disk()
            except BaseException:
                directory.remove()
                raise
        self._outputs.append(output)

    def defer_write(self, write: Callable[[], object]) -> None:
        """Run `write`, which cannot be rolled back, as the last step of the commit."""
        self._deferred_writes.append(write)

    def call_after_commit(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)

    def commit(self) -> None:
        """On failure, restore the earlier files and preserve the finished ones."""
        completed_moves: list[tuple[Path, Path]] = []
        try:
            for output in sorted(self._outputs, key=lambda output: output.merge is not None):
                with translate_write_errors(output.target):
                    if output.merge:
                        output.merge()
                        continue
                    self._check_replaceable("the output", output.target)
                    for source, destination in output.list_moves():
                        os.replace(source, destination)
                        completed_moves.append((source, destination))
            for write in self._deferred_writes:
                write()
        except BaseException as error:
            outcome = self._roll_back(completed_moves)
            if isinstance(error, OutputError):
                raise OutputError(f"{error} {outcome}".strip()) from error
            raise
        for callback in self._callbacks:
            callback()
        self._clear()

    def _roll_back(self, completed_moves: list[tuple[Path, Path]]) -> str:
        """Return a message that says where the files are."""
        is_restored = True
        for source, destination in reversed(completed_moves):
            try:
                os.replace(destination, source)
            except OSError:
                is_restored = False
                break
        outputs = self._outputs
        self._outputs = []
        locations = ", ".join(str(output.directory.preserve() / output.directory.new.name) for output in outputs)
        if not is_restored:
            return f"The rollback failed too: see {locations}, and the directory 'previous' beside it."
        return f"No output was replaced. The finished result is in {locations}." if outputs else ""

    def _check_replaceable(self, output_name: str, path: Path) -> None:
        if path.exists() and not path.is_file() and path.suffix.lower() != ".gdb":
            raise OutputError(f"{path} is a directory or a device: give a file path for {output_name}.")
        existing_paths = list(filter(os.path.exists, list_dataset_files(path)))
        for file_path in existing_paths:
            self.check_not_input(output_name, file_path)
        for file_path in existing_paths:
            if not os.access(file_path, os.W_OK):
                raise OutputError(f"{file_path.name} is read-only: choose another path for {output_name}.")
            try:
                # Windows refuses to rename an open file, even to its own name.
                os.rename(file_path, file_path)
            except PermissionError as error:
                raise OutputError(
                    f"{file_path.name} is locked, because it is open in QGIS or another program: "
                    f"remove its layer or close it, or choose another path for {output_name}."
                ) from error

    def _clear(self) -> None:
        for output in self._outputs:
            output.directory.remove()
        self._outputs = []
        self._deferred_writes = []
        self._callbacks = []


def get_active_transaction() -> OutputTransaction | None:
    return _active_transaction.get()


@contextmanager
def stage_output(path: Path) -> Iterator[StagedOutput]:
    """Stage `path` in the active transaction if it lies beside one of its targets, and otherwise commit it alone."""
    active = get_active_transaction()
    if active and active.is_beside_target(path):
        with active.stage(path) as output:
            yield output
        return
    with OutputTransaction() as transaction:
        transaction.declare_target("the output", path)
        with transaction.stage(path) as output:
            yield output


def _normalize_path(path: Path) -> Path:
    """Resolve links in the directory, and fold the name's case, as Windows and macOS do."""
    directory = Path(os.path.realpath(path.parent))
    return Path(str(directory / path.name).casefold())
