import shutil
import stat
from pathlib import Path

import pytest

from prefer.core.atomic_write import check_output_path, write_atomically
from prefer.core.errors import InputError, PreferError

RELEASED_CLASSIFIER = Path(__file__).parents[1] / "fixtures" / "format-1-paper.prefer"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.csv"


def write_output(path, content, *, kind="predictions", is_complete=True, overwrite=False):
    target = check_output_path(path, kind=kind, overwrite=overwrite)
    with (
        target.select_destination(is_complete=is_complete) as destination,
        write_atomically(destination, kind=kind) as temporary_path,
    ):
        temporary_path.write_text(content)
    return destination


def raise_permission_error(*args, **kwargs):
    raise PermissionError(13, "The file is being used by another process")


def test_check_output_path_accepts_empty_file_and_own_output(path):
    path.touch()
    write_output(path, "first")
    write_output(path, "second")
    assert path.read_text() == "second"


@pytest.mark.parametrize(
    ("modify_output", "message"),
    [
        (lambda path: path.write_text("typed by hand"), "not an unedited predictions file"),
        (lambda path: write_output(path, "sheet", kind="review", overwrite=True), "not an unedited"),
        (lambda path: path.chmod(0o444), "read-only"),
        (lambda path: path.with_name("~$out.csv").touch(), "open in a spreadsheet program"),
    ],
    ids=["edited", "other kind", "read-only", "lock file"],
)
def test_check_output_path_requires_overwrite(path, modify_output, message):
    write_output(path, "first")
    modify_output(path)
    with pytest.raises(InputError, match=f"{message}.*--overwrite"):
        write_output(path, "second")
    assert write_output(path, "second", overwrite=True) == path
    assert path.read_text() == "second"


def test_check_output_path_verifies_classifier_by_checksum(tmp_path):
    path = Path(shutil.copyfile(RELEASED_CLASSIFIER, tmp_path / "model.prefer"))
    assert check_output_path(path, kind="classifier").path == path
    with pytest.raises(InputError, match="--overwrite"):
        check_output_path(path, kind="report")
    path.write_text(path.read_text().replace('"instruction": "', '"instruction": "Edited. ', 1))
    with pytest.raises(InputError, match="--overwrite"):
        check_output_path(path, kind="classifier")


def test_check_output_path_refuses_locked_file(path, monkeypatch):
    write_output(path, "first")
    with monkeypatch.context() as patch, pytest.raises(InputError, match="open in another program"):
        patch.setattr(Path, "open", raise_permission_error)
        check_output_path(path, kind="predictions", overwrite=True)


def test_write_atomically_saves_result_when_output_gets_locked(path, monkeypatch):
    write_output(path, "first")
    replace_file = Path.replace
    monkeypatch.setattr(
        Path,
        "replace",
        lambda source, target: (raise_permission_error if target == path else replace_file)(source, target),
    )
    with pytest.raises(PreferError, match=r"saved as .*out\.new\.csv"):
        write_output(path, "second")
    assert (path.read_text(), path.with_name("out.new.csv").read_text()) == ("first", "second")


def test_write_atomically_keeps_permissions(path):
    write_output(path, "first")
    path.chmod(0o600)
    with write_atomically(path) as temporary_path:
        assert (temporary_path.parent, stat.S_IMODE(temporary_path.stat().st_mode)) == (path.parent, 0o600)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_write_atomically_keeps_output_after_error(path):
    write_output(path, "first")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert (path.read_text(), list(path.parent.glob("*.tmp"))) == ("first", [])


def test_select_destination_never_replaces_complete_result_with_incomplete(path):
    assert write_output(path, "one third", is_complete=False) == path
    assert write_output(path, "two thirds", is_complete=False) == path
    assert write_output(path, "complete") == path
    assert write_output(path, "half", is_complete=False, overwrite=True).name == "out.incomplete.csv"
    path.with_name("out.incomplete.csv").write_text("half, with corrections")
    assert write_output(path, "half", is_complete=False).name == "out.incomplete-2.csv"
    assert path.read_text() == "complete"
