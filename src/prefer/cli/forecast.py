"""The output of a dry run."""

from collections.abc import Callable
from typing import Any

from prefer.cli.console import format_cost, format_duration, print_line
from prefer.forecast.ranges import Forecast, Range


def print_forecast(forecast: Forecast) -> None:
    """Print the range of calls, tokens, cost and time, and the hosts that would receive rows."""
    cost = _format_range(forecast.cost, format_cost) if forecast.cost else "unknown (pass --price IN,OUT)"
    input_tokens, output_tokens = map(_format_range, (forecast.input_tokens, forecast.output_tokens))
    print_line(f"Calls: {_format_range(forecast.calls)}")
    print_line(f"Tokens: {input_tokens} in, {output_tokens} out")
    print_line(f"Cost: {cost}")
    print_line(f"Time: roughly {_format_range(forecast.seconds, format_duration)}")
    print_line(f"Rows go to: {', '.join(forecast.hosts) or 'no server'}")
    print_line("This was a dry run: no call was made.")


def build_forecast_json(forecast: Forecast) -> dict[str, Any]:
    """Build a dry run's JSON. ``range`` holds the bounds of each figure, and ``usage`` its midpoint."""
    counts = {name: getattr(forecast, name) for name in ("calls", "input_tokens", "output_tokens")}
    cost, seconds = forecast.cost, forecast.seconds
    usage = {name: round(bounds.midpoint) for name, bounds in counts.items()} | {
        "cost": cost and cost.midpoint
    }
    ranges: dict[str, Any] = {
        name: [round(bounds.low), round(bounds.high)] for name, bounds in counts.items()
    }
    ranges["cost"] = cost and [cost.low, cost.high]
    ranges["seconds"] = [round(seconds.low, 1), round(seconds.high, 1)]
    return {"dry_run": True, "usage": usage, "range": ranges, "hosts": list(forecast.hosts)}


def _format_range(bounds: Range, format_value: Callable[[float], str] = "{:,.0f}".format) -> str:
    return " to ".join(dict.fromkeys((format_value(bounds.low), format_value(bounds.high))))
