import re
from pathlib import Path

from support.training import predict_texts


def test_backend_example_fits_a_working_classifier():
    page = (Path(__file__).parent.parent / "docs" / "architecture.md").read_text(encoding="utf-8")
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    predictions = predict_texts(namespace["classifier"], namespace["models"], ["no delivery", "ask billing"])
    assert predictions.labels == ["delivery", "billing"]
