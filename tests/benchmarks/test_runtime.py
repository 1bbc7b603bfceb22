import pytest
from support.fake_backend import open_fake_models

from benchmarks.quality.runtime import BenchmarkModels
from prefer.models.config import RuntimeConfig


@pytest.mark.parametrize(("cache", "expected_count"), [(True, 1), (False, 2)])
def test_cells_share_embeddings_only_with_the_cache(cache, expected_count):
    factory = open_fake_models(None, embed_function=lambda text: [1, 1]).backend_factory
    with BenchmarkModels(RuntimeConfig(cache=cache), backend_factory=factory) as models:
        for _ in range(2):
            models.start_cell()
            models.get_embedder(models.resolve_embedder_spec("fake")).embed_texts(["red"])
    assert factory.embedded_texts == ["red"] * expected_count
