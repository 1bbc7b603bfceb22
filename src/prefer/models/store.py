"""A key-value table in SQLite that threads and processes can share."""

import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefer.core.errors import InputError

_LOCK_TIMEOUT_SECONDS = 30.0
_LOCK_POLL_SECONDS = 0.02


class KeyValueStore:
    """With no ``path`` it stores nothing.

    Each write is one transaction in a write-ahead log, so it survives a killed process without an fsync.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._lock = threading.Lock()

    def get_value(self, key: bytes) -> bytes | None:
        """Return the value of ``key``, or None. Reading never creates the file."""
        return self._execute_sql("SELECT value FROM replies WHERE key = ?", key)

    def put_value(self, key: bytes, value: bytes) -> None:
        """Insert or replace the value of ``key``."""
        self._execute_sql("INSERT OR REPLACE INTO replies VALUES (?, ?)", key, value, create_file=True)

    def prepare_database(self) -> None:
        """Open the file, so that an unwritable store fails before a response is paid for."""
        self._execute_sql("SELECT 1", create_file=True)

    def count_entries(self) -> int:
        """Return the number of keys."""
        return self._execute_sql("SELECT count(*) FROM replies") or 0

    def count_bytes(self) -> int:
        """Return the size of the database and its log files."""
        return sum(path.stat().st_size for path in self._list_files())

    def delete_files(self) -> None:
        """Delete the database and its log files, even if they are corrupt."""
        self.close()
        for path in self._list_files():
            path.unlink(missing_ok=True)

    def close(self) -> None:
        """Close the connection. The next access reopens it."""
        with self._lock:
            if self._database is not None:
                self._database.close()
                self._database = None

    def _list_files(self) -> list[Path]:
        paths = [Path(f"{self._path}{suffix}") for suffix in ("", "-wal", "-shm")] if self._path else []
        return [path for path in paths if path.exists()]

    def _execute_sql(self, statement: str, *parameters: bytes, create_file: bool = False) -> Any:
        """Return the first value that ``statement`` selects, or None."""
        path = self._path
        if path is None or not (self._database or create_file or path.exists()):
            return None
        with self._lock:
            try:
                self._database = self._database or _open_database(path)
                row = self._database.execute(statement, parameters).fetchone()
            except (sqlite3.Error, OSError) as error:
                raise InputError(
                    f"Cannot use the cache at {path}: {error}. Run 'prefer cache --clear' if it is corrupt, "
                    "move it with PREFER_CACHE_DIR, or pass --no-cache."
                ) from None
        return row[0] if row else None


def _open_database(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):  # closing a second handle on the file would drop SQLite's locks
        path.touch(mode=0o600, exist_ok=False)  # SQLite gives its log files the same mode
    database = sqlite3.connect(
        path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False
    )
    try:
        _enable_write_ahead_log(database)
        database.execute("PRAGMA synchronous = NORMAL")
        database.execute("CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, value BLOB NOT NULL)")
    except sqlite3.Error:
        database.close()
        raise
    return database


def _enable_write_ahead_log(database: sqlite3.Connection) -> None:
    """Retry, because SQLite's busy timeout does not cover this lock and two processes may race for it."""
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(_LOCK_POLL_SECONDS)
