"""Draws usage against each algorithm's request, as SVG."""

from collections.abc import Sequence
from datetime import UTC, datetime
from html import escape

import numpy as np

from plumb_cli.backtest.run import Outcome
from plumb_cli.backtest.trace import Trace
from plumb_common.quantity import RESOURCES, describe_amount
from plumb_recommender.model.table import Floats

WIDTH, HEIGHT = 900, 200
_LEFT, _TOP, _RIGHT, _BOTTOM = 60, 28, WIDTH - 10, HEIGHT - 22
# Told apart with any kind of colour vision.
_COLOURS = {"usage": "#aab2bb", "classic": "#d55e00", "adaptive": "#0072b2", "krr": "#009e73"}


def plot(trace: Trace, outcomes: Sequence[Outcome], workload: int, resource: int) -> str:
    own, name = trace.samples_of(workload), RESOURCES[resource]
    times = trace.times[own]
    series = {"usage": trace.usage[own, resource]}
    series |= {outcome.algorithm: outcome.requests[own, resource] for outcome in outcomes}
    top = 1.05 * max(np.nanmax(values, initial=1) for values in series.values())
    span = max(times[-1] - times[0], trace.step)
    xs = np.round(_LEFT + (times - times[0]) / span * (_RIGHT - _LEFT))
    # A line is broken where the gap in the data is wide enough to see.
    widest = max(3 * trace.step / span * (_RIGHT - _LEFT), 3)

    title = escape(f"{trace.workloads[workload]}: {name}")
    parts = [
        f'<title>{title}</title><rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>',
        f'<text x="{_LEFT}" y="16" font-weight="bold">{title}</text>',
    ]
    for share in (0, 0.5, 1):
        y, x = _BOTTOM - share * (_BOTTOM - _TOP), _LEFT + share * (_RIGHT - _LEFT)
        when = datetime.fromtimestamp(times[0] + share * span, UTC)
        anchor = ("start", "middle", "end")[int(share * 2)]
        parts += (
            f'<path d="M{_LEFT} {y:g}H{_RIGHT}" stroke="#e5e7eb"/>',
            f'<text x="{_LEFT - 6}" y="{y + 4:g}" text-anchor="end">'
            f"{describe_amount(name, share * top)}</text>",
            f'<text x="{x:g}" y="{HEIGHT - 6}" text-anchor="{anchor}">{when:%d %b %H:%M}</text>',
        )
    for position, (label, values) in enumerate(series.items()):
        path = _path(xs, _BOTTOM - values / top * (_BOTTOM - _TOP), widest)
        x, colour = _RIGHT - 80 * (len(series) - position), _COLOURS[label]
        parts += (
            f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="1.3"/>',
            f'<path d="M{x} 12h16" stroke="{colour}" stroke-width="3"/>',
            f'<text x="{x + 20}" y="16">{label}</text>',
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" '
        f'font-family="sans-serif" font-size="12" fill="#333">{"".join(parts)}</svg>'
    )


def _path(xs: Floats, ys: Floats, widest_gap: float) -> str:
    """Draw each pixel column's highest value, so that no spike is averaged away."""
    xs, ys = xs[np.isfinite(ys)], ys[np.isfinite(ys)]
    if not len(xs):
        return ""
    columns, firsts = np.unique(xs, return_index=True)
    heights = np.minimum.reduceat(ys, firsts).round()
    breaks = np.diff(columns, prepend=-np.inf) > widest_gap
    level = (heights == np.roll(heights, 1)) & (heights == np.roll(heights, -1))
    needed = ~level | breaks | np.roll(breaks, -1)
    points = zip(columns[needed], heights[needed], breaks[needed], strict=True)
    return "".join(f"M{x:g} {y:g}" if lifted else f"H{x:g}V{y:g}" for x, y, lifted in points)
