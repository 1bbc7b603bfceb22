"""A self-contained HTML report on a classifier's quality, and a card for notebooks."""

from prefer.report.page import render_report

__all__ = ["render_report"]
