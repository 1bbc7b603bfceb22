from hypothesis import given
from hypothesis import strategies as st

from prefer.classifier.chunking import split_cells, split_text


@given(text=st.text("ab .\n。", max_size=600), max_length=st.integers(8, 100))
def test_split_text_loses_only_whitespace_and_respects_the_limit(text, max_length):
    pieces = split_text(text, max_length)
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert max(map(len, pieces)) <= max_length


def test_split_cells_repeats_a_short_cell_in_every_chunk():
    chunks = split_cells(("Title", "One short sentence. " * 20), 150)
    assert {title for title, _ in chunks} == {"Title"}
    assert [body.count("sentence.") for _, body in chunks] == [7, 7, 6]
