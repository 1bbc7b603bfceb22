# ruff: noqa: F811
from dataclasses import replace
from datetime import date

import pytest
from support import classifiers, training
from support.browser import browser, page  # noqa: F401
from support.classifiers import LABELS, MARKUP, build_prompt_classifier, evaluate_pairs
from support.fake_backend import open_fake_models

from prefer.boosting import fit_classifier
from prefer.cli.explain import print_classifier
from prefer.core.errors import InputError
from prefer.evaluation import evaluate
from prefer.models.config import ModelConfig
from prefer.report import render_report
from prefer.report.card import render_card
from prefer.tables.synthetic import SyntheticExamples

PAIRS = [
    *[(f"{label} 0.9{index}", label) for label in LABELS for index in range(10)],
    ("shipping 0.7 my Refund is late", "billing"),
    ("account 0.99 wrong card charged", "billing"),
    ("billing 0.6 late parcel", "shipping"),
    ("blocked text", "account"),
]


def render_pairs(classifier, pairs, **options):
    evaluation = evaluate_pairs(pairs, classifier, **options)
    return render_report(classifier, evaluation, [(text,) for text, _ in pairs])


def open_report(page, directory, html):
    path = directory / "report.html"
    path.write_text(html, encoding="utf-8")
    page.goto(path.as_uri())
    assert page.requested_urls == [path.as_uri()] and not page.errors


def replace_record(classifier, **changes):
    return replace(classifier, record=replace(classifier.record, **changes))


def test_render_report_has_every_section_and_makes_no_request(page, tmp_path):
    open_report(page, tmp_path, render_pairs(classifiers.build_voting_classifier(), PAIRS))
    section_ids = page.eval_on_selector_all("section", "sections => sections.map(section => section.id)")
    assert " ".join(section_ids) == "summary rounds classes prompts confusion calibration coverage errors"
    for text in ("88 rows in 100", "clearly better", "73–95%", "baseline: 35%", "1,000 rows", "1 filtered"):
        assert text in page.inner_text("#summary")
    for text in ("Round 2", "Weight 0.75", "Who can fix it?", "missed refunds"):
        assert text in page.locator("#prompts article").nth(1).inner_text()
    assert page.inner_text("#prompts summary") == "Tried and dropped (1)"
    assert page.locator(".matrix tbody tr").first.locator("td").all_inner_texts() == ["10", "1", "1", "0"]


def test_render_report_filters_errors_by_text_and_label(page, tmp_path):
    open_report(page, tmp_path, render_pairs(build_prompt_classifier(), PAIRS))
    visible_texts = page.locator("#errors li:visible .text")
    assert visible_texts.all_inner_texts() == [PAIRS[index][0] for index in (31, 30, 32, 33)]
    page.get_by_label("Search").fill("LATE")
    assert visible_texts.count() == 2
    page.get_by_label("True label").select_option(label="billing")
    assert visible_texts.all_inner_texts() == [PAIRS[30][0]]
    assert page.inner_text("#visible-count") == "Showing 1 of 4"
    page.get_by_label("Search").fill("")
    page.get_by_label("True label").select_option(label="Any")
    page.get_by_label("Predicted label").select_option(label="(no label)")
    assert visible_texts.all_inner_texts() == ["blocked text"]


def test_render_report_escapes_markup_and_fits_a_narrow_viewport(page, tmp_path):
    classifier = classifiers.build_markup_classifier()
    labels = classifier.task.labels
    pairs = [(MARKUP, labels[1]), ("x " * 1250, labels[2]), ("billing 0.9", labels[0])]
    page.set_viewport_size({"width": 360, "height": 700})
    open_report(page, tmp_path, render_pairs(classifier, pairs, coder_labels={MARKUP: labels, "Ann": labels}))
    assert page.locator("img, #planted").count() == 0 and page.evaluate("window.ran") is None
    for selector in (
        "h1",
        "#classes",
        ".prompt",
        ".reflection",
        ".matrix",
        "#agreement",
        "#errors ol",
        "#true",
    ):
        assert MARKUP in page.locator(selector).first.text_content()
    assert "500 more characters" in page.inner_text("#errors")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("kind", ["prompt", "voting", "cascade", "student"])
def test_render_report_accepts_every_kind_of_classifier(kind):
    classifier = getattr(classifiers, f"build_{kind}_classifier")()
    assert ("has not been tested" if kind == "student" else "80 rows in 100") in render_report(classifier)
    html = render_pairs(classifier, PAIRS)
    assert "from 34 test rows" in html
    assert ("skips the later stages" in html) == (kind == "cascade")


def test_render_report_shows_the_date_and_the_class_definitions():
    start_date = date.today()
    html = render_report(build_prompt_classifier(descriptions=("Charges and refunds", "", "Logins")))
    assert f"<time>{start_date}</time>" in html or f"<time>{date.today()}</time>" in html
    assert '<bdi>billing</bdi></td><td dir="auto">Charges and refunds</td>' in html


@pytest.mark.parametrize(
    ("stored_baseline", "expected"),
    [({}, "0.43 and 75%"), ({"baseline_accuracy": 0.7, "baseline_macro_f1": 0.41}, "0.41 and 70%")],
)
def test_render_report_shows_the_baseline_and_the_uncovered_classes_of_the_fit(stored_baseline, expected):
    classifier = replace_record(build_prompt_classifier(), label_counts=(10, 30, 0), **stored_baseline)
    for html in (render_report(classifier), render_pairs(classifier, PAIRS)):
        assert f"(always “<bdi>shipping</bdi>”) is {expected}" in html
        assert "does not cover the classes with no training row: &#39;account&#39;" in html


def test_render_report_shows_each_round_of_synthetic_examples(page, tmp_path):
    synthetic = SyntheticExamples([(MARKUP,)], ["billing"], [MARKUP], [1])
    open_report(
        page,
        tmp_path,
        render_report(classifiers.add_example_rounds(build_prompt_classifier()), synthetic=synthetic),
    )
    text = page.locator("#rounds article").first.inner_text()
    for expected in (
        "88% (was 80%)",
        "'billing' was predicted as 'shipping'",
        "refunds",
        "shipping 6, billing 4",
    ):
        assert expected in text
    assert text.count(MARKUP) == 2 and "synthetic examples" in page.inner_text("footer")


def test_render_report_shows_multi_label_scores_and_filters_by_any_label(page, tmp_path):
    pairs = [("billing shipping", ["billing", "account"]), ("hello", ["shipping"]), ("account", ["account"])]
    open_report(page, tmp_path, render_pairs(classifiers.build_multi_label_classifier(), pairs))
    assert page.inner_text("#summary h2") == "Micro-F1 is 0.57." and not page.locator(".matrix").count()
    assert "account predicted as shipping: 1" in page.inner_text("#confusion")
    page.get_by_label("True label").select_option(label="account")
    assert page.locator("#errors li:visible dd").first.all_inner_texts() == ["billing; account"]


def test_render_report_gives_no_estimate_for_a_fit_with_no_labels():
    classifier = classifiers.add_example_rounds(build_prompt_classifier())
    rounds = tuple(replace(round_, error=None) for round_ in classifier.record.rounds)
    classifier = replace_record(
        classifier, label_counts=(0, 0, 0), macro_f1=None, accuracy=None, rounds=rounds
    )
    html = render_report(classifier)
    assert "has not been tested" in html and "shipping 6" in html and "estimate" not in html
    assert "88 rows in 100" in render_pairs(classifier, PAIRS)


def test_render_report_says_when_the_baseline_is_not_beaten():
    pairs = [(f"shipping 0.{60 + index}", "billing") for index in range(9)] + [("shipping 0.9", "shipping")]
    assert "no better than always answering “billing”" in render_pairs(build_prompt_classifier(), pairs)
    assert "about 0 rows in 100" in render_pairs(build_prompt_classifier(), [("blocked", "billing")])


def test_render_report_says_what_it_omits(monkeypatch):
    monkeypatch.setattr("prefer.report.page.MAX_ERROR_COUNT", 5)
    words = tuple(f"word{index}" for index in range(101))
    classifier = classifiers.build_student_classifier(labels=words, keywords=words)
    html = render_pairs(classifier, [("word1 again", "word2")] * 8)
    assert "Only the first 5" in html and html.count("word1 again") == 5
    assert "too many classes to draw" in html and "predicted as" in html


def test_render_report_rejects_an_evaluation_without_its_rows():
    with pytest.raises(InputError, match="rows has 0 items and evaluation has 34 rows"):
        render_report(build_prompt_classifier(), evaluate_pairs(PAIRS))


@pytest.mark.parametrize("kind", ["multi_label", "no_labels", "embedding_only"])
def test_render_report_accepts_a_fitted_classifier(kind, capsys):
    texts, labels = training.build_rows(3, 24)
    descriptions, is_multi_label = dict.fromkeys(labels, ""), kind == "multi_label"
    if is_multi_label:
        labels = [(label, labels[0])[: index % 4] for index, label in enumerate(labels)]
    row_count = 0 if kind == "no_labels" else len(texts)
    training_set = training.build_set(
        texts[:row_count], labels[:row_count], descriptions, is_multi_label=is_multi_label
    )
    config = training.build_config(
        model=ModelConfig("fake-embedder" if kind == "embedding_only" else "fake"), round_count=2
    )
    rows = [(f"new {text}",) for text in texts]
    with open_fake_models(
        training.build_noisy_scorer(0.6),
        training.build_example_writer(),
        hidden_state_function=training.build_hidden_state_function(1.0),
    ) as models:
        classifier = fit_classifier(training_set, config, models).classifier
        evaluation = evaluate(classifier, rows, labels, models)
    print_classifier(classifier)
    for output in (render_report(classifier), render_card(classifier), capsys.readouterr().out):
        assert f"{row_count} labelled rows" in output and " examples" in output
    html = render_report(classifier, evaluation, rows)
    assert "from 24 test rows" in html and ("Micro-F1" in html) == is_multi_label
    assert ("uses no prompts" in html) == (kind == "embedding_only")
