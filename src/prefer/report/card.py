"""A summary of a classifier for notebooks."""

from prefer.classifier.ensemble import Classifier
from prefer.report.example_rounds import build_example_rounds
from prefer.report.rendering import render_template


def render_card(classifier: Classifier) -> str:
    """Return an HTML fragment with the task, classes, estimate and prompts."""
    return render_template("card.html", classifier, example_rounds=build_example_rounds(classifier))
