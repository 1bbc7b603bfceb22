import pytest

from benchmarks.quality.protocol import DRAWS, load_draw
from prefer.core.errors import InputError


def parse_origins(rows):
    return [(text.split()[0], int(text.split()[1])) for (text,) in rows]


@pytest.mark.parametrize("draw", DRAWS)
def test_load_draw_selects_the_rows_of_the_protocol(dataset_directory, draw):
    problem, rows, targets = load_draw(dataset_directory, draw)
    assert parse_origins(problem.rows) == [("train", index) for index in range(50 * draw, 50 * draw + 50)]
    assert parse_origins(problem.unlabeled_rows) == [("train", index) for index in range(150, 450)]
    assert sorted(parse_origins(rows)) == [("test", index) for index in range(200)]
    assert targets == [int("purrs" in text) for (text,) in rows] == [0] * 133 + [1] * 67
    assert len(problem.provided_examples) == (6 if draw == 0 else 0)


@pytest.mark.parametrize(("name", "expected_length"), [("pets", 500), ("nda_clauses", 613)])
def test_load_draw_truncates_fields_except_in_long_documents(write_dataset, name, expected_length):
    _, rows, _ = load_draw(write_dataset(name), 0)
    assert max(len(text) for (text,) in rows) == expected_length


def test_load_draw_parses_multiple_labels(write_dataset):
    problem, _, targets = load_draw(write_dataset(cat_label="cat|dog", dog_label="", multi_label=True), 0)
    assert problem.targets[:2] == [[0, 1], []]
    assert targets == [[]] * 133 + [[0, 1]] * 67


def test_load_draw_dev_split_uses_no_row_of_the_test_split(dataset_directory):
    (dataset_directory / "test.csv").unlink()
    problem, rows, _ = load_draw(dataset_directory, 0, split="dev")
    assert min(index for _, index in parse_origins(problem.rows + problem.unlabeled_rows + rows)) == 150
    assert not {*rows} & {*problem.rows, *problem.unlabeled_rows}
    assert not problem.provided_examples


def test_load_draw_rejects_a_draw_beyond_the_file(dataset_directory):
    with pytest.raises(InputError, match="needs 800 training rows and a test row, got 600"):
        load_draw(dataset_directory, 1, label_count=400)


def test_load_draw_rejects_a_missing_dataset(tmp_path):
    with pytest.raises(InputError, match=r"It needs task\.json"):
        load_draw(tmp_path, 0)
