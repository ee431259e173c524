"""The hidden directory beside an output in which its files are written before they are committed."""

import os
import secrets
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

STAGING_PREFIX = ".massing-"
RECOVERY_PREFIX = "massing-recovered-"
LOCK_NAME = "lock"
# A directory whose owner never locked it is abandoned once it is this old.
MAX_UNLOCKED_AGE_S = 86_400


class StagingDirectory:
    """`new` holds the files being written; `previous` holds those that they replace, until the commit ends."""

    def __init__(self, parent: Path) -> None:
        # `tempfile.mkdtemp` would give the outputs an owner-only ACL on Windows, and retry without end on EACCES.
        self.root = parent / f"{STAGING_PREFIX}{secrets.token_hex(4)}"
        self.new = self.root / "new"
        self.previous = self.root / "previous"
        parent.mkdir(parents=True, exist_ok=True)
        self.root.mkdir()
        try:
            self.new.mkdir()
            self.previous.mkdir()
            self._lock_file = (self.root / LOCK_NAME).open("wb", buffering=0)
        except OSError:
            shutil.rmtree(self.root, ignore_errors=True)
            raise
        # Some network file systems have no locks. An empty lock file then selects the age rule.
        with suppress(OSError):
            _acquire_lock(self._lock_file)
            self._lock_file.write(b"1")

    def remove(self) -> None:
        self._lock_file.close()
        shutil.rmtree(self.root, ignore_errors=True)

    def preserve(self) -> Path:
        """Exempt the directory from cleanup, and return its final path."""
        self._lock_file.close()
        return _preserve_directory(self.root)


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the staging directories of dead processes. One that died during its commit is preserved instead."""
    for root in parent.glob(f"{STAGING_PREFIX}*"):
        with suppress(OSError):
            if not _is_abandoned(root):
                continue
            if any(root.glob("previous/*")):
                _preserve_directory(root)
            else:
                shutil.rmtree(root)


def _preserve_directory(root: Path) -> Path:
    with suppress(OSError):
        (root / LOCK_NAME).unlink()
        return root.rename(root.with_name(root.name.replace(STAGING_PREFIX, RECOVERY_PREFIX, 1)))
    return root


def _is_abandoned(root: Path) -> bool:
    """Raises OSError while the owner holds the lock."""
    lock_path = root / LOCK_NAME
    if lock_path.exists() and lock_path.stat().st_size:
        with lock_path.open("r+b") as lock_file:
            _acquire_lock(lock_file)
        return True
    return time.time() - max(map(os.path.getmtime, [root, *root.rglob("*")])) > MAX_UNLOCKED_AGE_S


def _acquire_lock(lock_file: BinaryIO) -> None:
    """Take an exclusive, non-blocking lock that the operating system releases when the process dies."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(lock_file.fileno(), msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
