"""Atomic file output that never replaces a user's work.

An existing file is replaced only if it is an unedited output of the same kind. A classifier proves that
with its own checksum. For the other kinds, an empty marker file named ``SHA256.KIND`` in the user's state
directory records each content that was written.
"""

import hashlib
import json
import os
import secrets
import stat
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from prefer.core.errors import InputError, PreferError

_INCOMPLETE = "incomplete"
_MAX_NAME_PREFIX_LENGTH = 50  # keeps a temporary name under the 255-byte limit in any script

type _Signature = tuple[int, int, str | None]  # size, modification time, lock file name


@dataclass(frozen=True)
class OutputTarget:
    """An output path that passed ``check_output_path``, and the file's signature at that time."""

    path: Path
    signature: _Signature | None

    @contextmanager
    def select_destination(self, *, is_complete: bool = True) -> Generator[Path]:
        """Yield the path to write a finished result to.

        It is ``path``, except in two cases. An incomplete result goes to ``STEM.incomplete.EXT`` if ``path``
        holds anything but another incomplete result. A complete result goes to ``STEM.new.EXT`` if ``path``
        was modified, or opened in a spreadsheet program, after the check.
        """
        destination = self.path
        if not is_complete:
            candidates = _generate_sibling_paths(self.path, _INCOMPLETE)
            while has_complete_content(destination):
                destination = next(candidates)
        elif _read_signature(self.path) not in (None, self.signature):
            destination = _find_unused_path(self.path)
        yield destination
        if not is_complete:
            mark_incomplete(destination)


def mark_incomplete(path: Path) -> None:
    """Record that the content of ``path`` is a partial result."""
    _write_marker(path, _INCOMPLETE)


def has_complete_content(path: Path) -> bool:
    """Return whether ``path`` holds anything but an unedited partial result."""
    return not _is_empty(path) and not _has_marker(path, _INCOMPLETE)


def check_output_path(
    path: Path, inputs: Iterable[Path] = (), *, kind: str | None = None, overwrite: bool = False
) -> OutputTarget:
    """Raise ``InputError``, before any work is paid for, if ``path`` cannot or must not be written.

    ``kind`` is "classifier", "predictions", "review", "sample", "counts", "report" or "example". An existing
    file that is not an unedited output of that kind needs ``overwrite``. With no ``kind``, any content is
    replaced.
    """
    directory = path.resolve().parent
    if path.is_dir():
        raise InputError(f"The output {path} is a directory. Pass a file name.")
    if not directory.is_dir():
        raise InputError(f"Cannot write {path}: the directory {directory} does not exist. Create it first.")
    if path.exists():
        if not path.is_file():
            raise InputError(f"The output {path} is not a regular file. Pass a file name.")
        if any(input_path.exists() and path.samefile(input_path) for input_path in inputs):
            raise InputError(f"The output {path} is also an input and would replace it. Choose another name.")
        _check_not_locked(path)
        if kind and not overwrite and (reason := _find_reason_to_keep(path, kind)):
            raise InputError(f"The output {path} {reason}. Choose another name, or pass --overwrite.")
    try:
        create_temporary_file(path).unlink()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another directory.") from None
    return OutputTarget(path, _read_signature(path))


@contextmanager
def write_atomically(path: Path, *, kind: str | None = None) -> Generator[Path]:
    """Yield a temporary path that replaces ``path`` only if the block finishes.

    The content is recorded as an output of ``kind``. If ``path`` is locked by then, the result is saved as
    ``STEM.new.EXT`` and ``PreferError`` says so.
    """
    temporary_path = create_temporary_file(path)
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        if kind and kind != "classifier":
            _write_marker(temporary_path, kind)
        _replace_file(temporary_path, path.resolve())
    finally:
        temporary_path.unlink(missing_ok=True)


def create_temporary_file(path: Path, *, is_exclusive: bool = False) -> Path:
    """Create an empty file beside ``path``, so that on Windows it inherits that directory's permissions.

    A caller that is the only writer of ``path`` sets ``is_exclusive``. The name is then fixed, so that the
    file of a killed process is replaced.
    """
    path = path.resolve()
    tag = hash_json(path.name)[:8] if is_exclusive else secrets.token_hex(4)
    temporary_path = path.with_name(f".{path.name[:_MAX_NAME_PREFIX_LENGTH]}.{tag}.tmp")
    temporary_path.unlink(missing_ok=True)
    temporary_path.touch(path.stat().st_mode | stat.S_IWUSR if path.exists() else 0o666, exist_ok=False)
    return temporary_path


def _replace_file(source: Path, destination: Path) -> None:
    try:
        if destination.exists():
            mode = destination.stat().st_mode
            source.chmod(mode)
            if os.name == "nt":  # Windows does not replace a read-only file
                destination.chmod(mode | stat.S_IWUSR)
        source.replace(destination)
    except PermissionError:
        fallback_path = source.replace(_find_unused_path(destination))
        raise PreferError(
            f"Cannot replace {destination}, which is open in another program or is protected. The result is "
            f"saved as {fallback_path}."
        ) from None


def _check_not_locked(path: Path) -> None:
    """On Windows, a writable file that Excel has open cannot be opened for writing."""
    if os.access(path, os.W_OK):
        try:
            path.open("ab").close()
        except PermissionError:
            message = f"The output {path} is open in another program, such as Excel. Close it first."
            raise InputError(message) from None


def _find_reason_to_keep(path: Path, kind: str) -> str | None:
    if not os.access(path, os.R_OK | os.W_OK) or not path.stat().st_mode & stat.S_IWUSR:
        return "is read-only"
    if lock_name := _find_lock_name(path):
        return f"is open in a spreadsheet program (its lock file {lock_name} exists)"
    if _is_empty(path) or (_is_intact_classifier(path) if kind == "classifier" else _has_marker(path, kind)):
        return None
    return f"already exists, and is not an unedited {kind} file written by prefer"


def _find_lock_name(path: Path) -> str | None:
    lock_names = (f"~${path.name}", f".~lock.{path.name}#")  # of Excel and LibreOffice
    return next((name for name in lock_names if os.path.lexists(path.with_name(name))), None)


def _is_intact_classifier(path: Path) -> bool:
    with suppress(ValueError, KeyError, TypeError, RecursionError), path.open("rb") as file:
        if b"prefer-classifier" in file.read(256):  # avoids loading a large file of another format
            document = json.loads(path.read_bytes())
            return bool(document["sha256"] == hash_json(document["classifier"]))
    return False


def hash_json(value: object) -> str:
    """Return the hexadecimal SHA-256 of ``value`` as JSON with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _get_marker_path(path: Path, tag: str) -> Path:
    import platformdirs

    state_directory = os.environ.get("PREFER_CACHE_DIR") or platformdirs.user_state_dir("prefer")
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Path(state_directory).expanduser() / "outputs" / f"{digest}.{tag}"


def _has_marker(path: Path, tag: str) -> bool:
    return os.path.lexists(_get_marker_path(path, tag))


def _write_marker(path: Path, tag: str) -> None:
    with suppress(OSError):  # without the marker, the only effect is that a rerun needs --overwrite
        marker_path = _get_marker_path(path, tag)
        marker_path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        marker_path.parent.mkdir(exist_ok=True)
        marker_path.touch()


def _is_empty(path: Path) -> bool:
    return not path.exists() or path.stat().st_size == 0


def _read_signature(path: Path) -> _Signature | None:
    return (path.stat().st_size, path.stat().st_mtime_ns, _find_lock_name(path)) if path.exists() else None


def _generate_sibling_paths(path: Path, tag: str) -> Iterator[Path]:
    return (path.with_stem(f"{path.stem}.{tag}{f'-{number}' if number > 1 else ''}") for number in count(1))


def _find_unused_path(path: Path) -> Path:
    return next(sibling for sibling in _generate_sibling_paths(path, "new") if not sibling.exists())
