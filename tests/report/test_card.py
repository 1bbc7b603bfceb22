import pytest
from support import classifiers
from support.browser import browser, page  # noqa: F401

from prefer.report.card import render_card


def test_render_card_escapes_markup_and_scopes_its_styles(page):  # noqa: F811
    page.set_content('<p class="task">outside</p>' + render_card(classifiers.build_markup_classifier()))
    assert page.locator("img, #planted, script").count() == 0
    assert page.inner_text(".prefer-card .task") == classifiers.MARKUP
    assert "Macro-F1 0.75 (95% interval 0.60 to 0.85" in page.inner_text(".prefer-card")
    assert "majority-class baseline 0.40" in page.inner_text(".prefer-card")
    assert page.eval_on_selector("p", "element => getComputedStyle(element).fontWeight") == "400"


@pytest.mark.parametrize("kind", ["prompt", "voting", "cascade", "student", "multi_label"])
def test_render_card_lists_every_stage(kind):
    classifier = getattr(classifiers, f"build_{kind}_classifier")()
    assert render_card(classifier).count('<div class="stage">') == len(classifier.stages)
