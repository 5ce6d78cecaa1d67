"""An SVG of how many times better than each peer we are."""

from collections.abc import Sequence
from html import escape
from math import log2

from benchmarks.harness import Outcome

ROW, PARITY, PER_DOUBLING, WIDTH = 22, 800, 50, 1080
LEAST_DOUBLINGS, MOST_DOUBLINGS = -2, 4
"""Longer bars are cut short. Their labels have the figure."""
WIN, LOSS = "#1f7a4d", "#b3452c"


def svg(outcomes: Sequence[Outcome]) -> str:
    height = ROW * (len(outcomes) + 2)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif"',
        f' font-size="12"><rect width="{WIDTH}" height="{height}" fill="white"/>',
        f'<text x="{PARITY - 6}" y="18" text-anchor="end">worse</text>',
        f'<text x="{PARITY + 6}" y="18">better than the peer, on a log scale</text>',
        *(_bar(position, outcome) for position, outcome in enumerate(outcomes)),
        f'<path d="M{PARITY} 6V{height - 8}" stroke="#333"/></svg>',
    ]
    return "\n".join(lines) + "\n"


def _bar(position: int, outcome: Outcome) -> str:
    times = 1 / outcome.ratio if outcome.lower_is_better else outcome.ratio
    end = PARITY + PER_DOUBLING * min(max(log2(times), LEAST_DOUBLINGS), MOST_DOUBLINGS)
    y = ROW * (position + 2)
    label = escape(f"{outcome.label} / {outcome.peer}")
    return (
        f'<text x="{PARITY + LEAST_DOUBLINGS * PER_DOUBLING - 6}" y="{y}" text-anchor="end">{label}</text>'
        f'<rect x="{min(PARITY, end):.0f}" y="{y - 11}" width="{abs(end - PARITY):.0f}" height="14"'
        f' fill="{WIN if times >= 1 else LOSS}"/>'
        f'<text x="{max(PARITY, end) + 6:.0f}" y="{y}">{times:.2f}x</text>'
    )
