from support.predict import write_input

from prefer.batch import job
from prefer.tables import open_rows


def test_read_chunks_ends_chunk_at_character_limit(cli, monkeypatch):
    monkeypatch.setattr(job, "MAX_CHUNK_CHARACTERS", 1000)
    with open_rows(write_input(cli, 300)) as source:
        assert [len(chunk.rows) for chunk in job.read_chunks(source, 4096)] == [128, 128, 44]


def test_sample_input_draws_from_whole_file(cli):
    with open_rows(write_input(cli, 4000)) as source:
        sample = job.sample_input(source, 256)
    indices = {int(text.split()[1]) for (text,) in sample.rows}
    assert (sample.row_count, sample.distinct_count, len(indices)) == (4000, 4000, 1000)
    assert 400 < sum(index >= 2000 for index in indices) < 600
