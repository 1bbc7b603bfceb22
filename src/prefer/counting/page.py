"""A self-contained HTML page with an SVG chart for a slide, and the table behind it."""

import math
import unicodedata
from itertools import batched
from typing import Any

from prefer.core.task import Task
from prefer.counting.results import ClassCount, Counts
from prefer.report.rendering import render_html

_RAW_HEADERS = ("Class", "Raw count", "Raw share")
_CORRECTED_HEADERS = ("Class", "Count", "95% interval", "Share", "95% interval", "Raw count")
_MAX_CHART_BAR_COUNT = 16  # more bars are not legible on a slide
_MAX_LABEL_WIDTH = 28  # in Latin characters, as is the title's
_MAX_TITLE_WIDTH = 66


def format_table(counts: Counts) -> tuple[list[str], list[list[str]]]:
    """Return the headers and rows that the terminal and the page show."""
    rows = []
    for entry in counts.classes:
        label, count, share = str(entry.label), f"{entry.count:,}", f"{entry.share:.1%}"
        if counts.is_corrected:
            share_interval = f"{entry.share_low:.1%} to {entry.share_high:.1%}"
            interval, raw_count = f"{entry.low:,} to {entry.high:,}", f"{entry.raw_count:,}"
            rows.append([label, count, interval, share, share_interval, raw_count])
        else:
            rows.append([label, count, share])
    return list(_CORRECTED_HEADERS if counts.is_corrected else _RAW_HEADERS), rows


def render_page(counts: Counts, task: Task, input_name: str, by: str | None = None) -> str:
    """Render the overall chart, then for each class a chart that compares the groups."""
    ranked_indices = sorted(range(len(counts.classes)), key=lambda index: -counts.classes[index].count)
    indices = sorted(ranked_indices) if task.is_ordinal else ranked_indices
    subtitle = f"{input_name}: {counts.describe_basis()}"
    bars = [(str(counts.classes[i].label), counts.classes[i], counts.checked_count) for i in indices]
    charts = _build_charts(task.instruction, subtitle, bars)
    for index in indices[:_MAX_CHART_BAR_COUNT] if counts.groups else ():
        bars = [(name, group.classes[index], group.checked_count) for name, group in counts.groups.items()]
        title = f"Share of “{counts.classes[index].label}” in each {by}"
        charts += _build_charts(title, subtitle, bars)
    sections = [("All rows", counts), *((f"{by}: {name}", group) for name, group in counts.groups.items())]
    tables = [(title, group.describe_basis(), *format_table(group)) for title, group in sections]
    definitions = [pair for pair in zip(task.labels, task.descriptions, strict=True) if pair[1]]
    return render_html(
        "counts.html", counts=counts, task=task, charts=charts, tables=tables, definitions=definitions
    )


def _build_charts(title: str, subtitle: str, bars: list[tuple[str, ClassCount, int]]) -> list[dict[str, Any]]:
    """Split ``bars`` (a name, a count and a number of checked rows) evenly over charts with one axis."""
    max_percent = max(1, *(100 * (entry.share_high or entry.share) for _, entry, _ in bars))
    tick_step = next(step for step in (1, 2, 5, 10, 20) if max_percent <= 6 * step)
    bars = [(_truncate_text(name, _MAX_LABEL_WIDTH), entry, size) for name, entry, size in bars]
    chart_size = math.ceil(len(bars) / math.ceil(len(bars) / _MAX_CHART_BAR_COUNT))
    layout = {
        "title": _truncate_text(title, _MAX_TITLE_WIDTH),
        "subtitle": subtitle,
        "label_width": max(_measure_text(name) for name, _, _ in bars),
        "ticks": range(0, math.ceil(max_percent / tick_step) * tick_step + 1, tick_step),
    }
    return [layout | {"bars": chart_bars} for chart_bars in batched(bars, chart_size, strict=False)]


def _measure_text(text: str) -> float:
    """Estimate a width in lower-case Latin characters, because SVG text does not wrap."""
    return sum(2 if unicodedata.east_asian_width(x) in "WF" else 1.3 if x.isupper() else 1 for x in text)


def _truncate_text(text: str, max_width: int) -> str:
    length = min(len(text), max_width)
    while _measure_text(text[:length]) > max_width:
        length -= 1
    return text if length == len(text) else text[: length - 1].rstrip() + "…"
