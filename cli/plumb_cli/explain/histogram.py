"""Draws a histogram in a few lines of text."""

import math
from collections.abc import Sequence

from plumb_cli.explain.derivation import Bucket, Working
from plumb_cli.output import Cell, Column, Table
from plumb_common.quantity import CPU, describe_amount

_MOST_BARS = 10
_BAR_WIDTH = 40
_EIGHTHS = " ▏▎▍▌▋▊▉"


def histogram_table(working: Working) -> Table:
    bars = merged(working.histogram)
    tallest = max(bar.share for bar in bars)
    rows: list[Sequence[Cell]] = []
    for start, end, share in bars:
        marks = [f"p{part * 100:g}" for part, at in working.percentiles if start < at <= end]
        whole, eighths = divmod(math.ceil(share / tallest * _BAR_WIDTH * 8), 8)
        rows.append(
            (
                " to ".join(describe_amount(working.resource, edge) for edge in (start, end)),
                "<0.1%" if share < 0.001 else f"{share:.1%}",
                ("█" * whole + _EIGHTHS[eighths]).rstrip() + "".join(f" {m}" for m in marks),
            )
        )
    title = "CPU USAGE" if working.resource == CPU else "MEMORY PEAKS"
    return Table([Column(title, numeric=True), Column("WEIGHT", numeric=True), Column("")], rows)


def merged(buckets: Sequence[Bucket]) -> list[Bucket]:
    """Join buckets into bars of equal reach on a log scale. A bar with no weight is left out."""
    low, high = math.log(buckets[0].end), math.log(buckets[-1].end)
    bars: dict[int, Bucket] = {}
    for bucket in buckets:
        position = (math.log(bucket.end) - low) / (high - low or 1)
        index = min(int(position * _MOST_BARS), _MOST_BARS - 1)
        bar = bars.get(index, bucket._replace(share=0))
        bars[index] = Bucket(bar.start, bucket.end, bar.share + bucket.share)
    return list(bars.values())
