"""Tests of the formatting of counts, lists and values."""

from prefer.core.formatting import format_count, format_counts, format_list, quote_value, quote_values


def test_format_count_pluralizes_and_groups_digits():
    assert [format_count(1, "row"), format_count(1200, "row")] == ["1 row", "1,200 rows"]
    assert format_count(2, "class") == "2 classes"


def test_format_counts_sorts_by_count_and_omits_zeros():
    assert format_counts({"error": 1, "budget": 0, "empty": 3}) == "3 empty, 1 error"


def test_format_list_counts_omitted_items():
    assert format_list(range(5), max_items=2) == "0, 1 and 3 more"
    assert quote_values(["a", "b"]) == "'a', 'b'"


def test_quote_value_truncates_and_escapes_control_characters():
    assert quote_value("a\x1b\nbcdefghij", max_length=8) == r"'a\x1b\nbc...'"
