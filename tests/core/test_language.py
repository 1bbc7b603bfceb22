import pytest

from prefer.core import language
from prefer.core.language import detect_unexpected_language


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Tôi không nhận được email xác nhận", "vi"),
        ("Die Lieferung kam drei Tage zu spät.", "de"),
        ("DIE LIEFERUNG IST NICHT ANGEKOMMEN", "de"),
        ("Przesyłka dotarła uszkodzona, proszę o wymianę.", "pl"),
        ("Le colis est arrivé en retard https://example.com/the/order?id=12", "fr"),
        ("这个软件每次打开都会崩溃，请尽快修复。", "zh"),
        ("मेरा पासवर्ड काम नहीं कर रहा", "hi"),
    ],
)
def test_detect_unexpected_language_identifies_other_languages(text, expected):
    assert detect_unexpected_language((text,)) == expected
    assert detect_unexpected_language((text,), ("en", expected)) is None


@pytest.mark.parametrize(
    "text",
    [
        "",
        "12345",
        "refund pls",
        "lol ok",
        "hahahahaha",
        "gonna bounce bruh lmao",
        "nice café latte",
        "great ¯\\_(ツ)_/¯ 😍",
        "Nguyễn Văn Minh",
        "contact Krzysztof Wiśniewski asap",
        "sudo apt install nginx",
        "ERROR 2024-01-01T10:00:00Z conn_pool db01 /var/lib/pgsql",
        "def parse(x): return x.split(',')",
    ],
)
def test_detect_unexpected_language_accepts_fragments_names_slang_and_code(text):
    assert detect_unexpected_language((text,)) is None


def test_detect_unexpected_language_reads_every_cell():
    assert detect_unexpected_language(("A-17", "Das Paket ist leider beschädigt angekommen.")) == "de"


def test_detect_unexpected_language_loads_no_model_for_english_prose(monkeypatch):
    monkeypatch.delattr(language, "_load_identifier")
    assert detect_unexpected_language(("The parcel arrived late and it was damaged.",)) is None
