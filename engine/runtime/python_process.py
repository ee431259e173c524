"""Runs QGIS's own Python in another process, for work that must stay out of QGIS."""

import os
import queue
import subprocess  # nosec B404
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, cast

from .errors import DependencyError

CANCEL_POLL_INTERVAL_S = 0.1


def find_python(executable: str = sys.executable, prefix: str = sys.prefix) -> Path:
    """Return the path of QGIS's Python interpreter, or raise `DependencyError`.

    On Windows and macOS `sys.executable` is QGIS itself, and running it would open another window.
    """
    program = Path(executable)
    versioned_name = f"python3.{sys.version_info.minor}"
    # On macOS, qgis_process.app is nested in the Contents/MacOS directory of QGIS.app, which has the interpreter.
    directories = [program.parent, *(parent for parent in program.parent.parents if parent.name == "MacOS")]
    candidates = [
        *([program] if program.name.lower().startswith("python") else []),
        Path(prefix, "python.exe"),
        *(
            directory / name
            for directory in directories
            for name in (versioned_name, f"bin/{versioned_name}", "bin/python3")
        ),
        Path(prefix, "bin", versioned_name),
        program.parent / "python3.exe",
        Path(prefix, "bin", "python3"),
    ]
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise DependencyError(f"QGIS's Python interpreter was not found, neither in {prefix} nor beside {program}.")


class PythonProcess:
    """Imports from `extra_directories`, then from this process's `sys.path`. Killed on leaving `with`."""

    def __init__(
        self,
        arguments: Sequence[str],
        extra_directories: Sequence[str] = (),
        *,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        python_path = os.pathsep.join([*extra_directories, *filter(None, sys.path)])
        self._process = subprocess.Popen(  # nosec B603
            [str(find_python()), "-u", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(environment or {}), "PYTHONPATH": python_path, "PYTHONIOENCODING": "utf-8"},
            encoding="utf-8",
            errors="replace",
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )

    def __enter__(self) -> "PythonProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def read_lines(self, check_canceled: Callable[[], None]) -> Iterator[str]:
        """Yield the lines of stdout and stderr. `check_canceled` is polled meanwhile, and raises to stop."""
        line_queue: queue.SimpleQueue[str | None] = queue.SimpleQueue()

        def enqueue_lines() -> None:
            with cast(IO[str], self._process.stdout) as stream:
                for line in stream:
                    line_queue.put(line.rstrip())
            line_queue.put(None)

        threading.Thread(target=enqueue_lines, daemon=True).start()
        while True:
            check_canceled()
            try:
                line = line_queue.get(timeout=CANCEL_POLL_INTERVAL_S)
            except queue.Empty:
                continue
            if line is None:
                return
            yield line

    @property
    def succeeded(self) -> bool:
        return self._process.wait() == 0
