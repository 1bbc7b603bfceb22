"""Decoding of text files."""

import pytest
from support.table_files import ROWS, format_csv, read_cells, write_file

from prefer.core.errors import InputError
from prefer.tables import reader


@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        *((encoding, ROWS) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252")),
        ("gb2312", [("我想申请退款谢谢", "账单"), ("包裹已经损坏了怎么办", "配送")]),
        ("cp1251", [("Прошу вернуть деньги за заказ", "счет"), ("Посылка до сих пор не пришла", "доставка")]),
        ("cp932", [("二重に請求されました", "請求"), ("荷物がまだ届きません", "配送")]),
    ],
)
def test_decode_stream_detects_the_encoding(tmp_path, encoding, rows):
    assert read_cells(write_file(tmp_path / "a.csv", format_csv(rows).encode(encoding))) == rows


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_decode_stream_keeps_each_letter_of_a_short_file(tmp_path, encoding):
    options = {"encoding": encoding} if encoding == "cp1252" else {}  # one byte cannot identify a code page
    for letter in bytes(range(161, 256, 3)).decode("cp1252") + "€“”’—…œŠ":
        path = write_file(tmp_path / "a.csv", f"text\ncaf{letter} open\n".encode(encoding))
        assert read_cells(path, **options) == [(f"caf{letter} open",)]


def test_decode_stream_removes_the_bom_under_an_explicit_encoding(tmp_path):
    with reader.open_table(
        write_file(tmp_path / "a.csv", "\ufeff" + format_csv()), encoding="utf-8"
    ) as table:
        assert table.header == ["text", "label"]


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("klingon", "got 'klingon'"), ("hex", "got 'hex'"), ("ascii", "not valid ascii"), ("utf-16", "utf-16")],
)
def test_decode_stream_refuses_a_wrong_encoding(tmp_path, encoding, message):
    with pytest.raises(InputError, match=message):
        read_cells(write_file(tmp_path / "a.csv", format_csv()), encoding=encoding)


def test_decode_stream_expects_utf8_after_an_ascii_head(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "HEAD_BYTE_COUNT", 100)
    content = "text\n" + "plain words\n" * 50 + "café\n"
    assert read_cells(write_file(tmp_path / "a.csv", content))[-1] == ("café",)
    with pytest.raises(InputError, match="Save it as UTF-8, or pass --encoding"):
        read_cells(write_file(tmp_path / "a.csv", content.encode("cp1252")))
