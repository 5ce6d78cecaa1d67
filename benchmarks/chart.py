"""`python -m benchmarks --json | python -m benchmarks.chart`: an SVG of how many times better than each peer we are."""

import json
import sys
from html import escape
from math import log2
from typing import Any

ROW, PARITY, PER_DOUBLING, WIDTH = 22, 680, 60, 980
WIN, LOSS = "#1f7a4d", "#b3452c"


def bar(position: int, row: dict[str, Any]) -> str:
    times = 1 / row["ratio"] if row["lower_is_better"] else row["ratio"]
    end, y = PARITY + PER_DOUBLING * log2(times), ROW * (position + 2)
    label = escape(f"{row['name'].removesuffix(', flush every commit')} / {row['peer']}")
    return (
        f'<text x="{PARITY - 2 * PER_DOUBLING}" y="{y}" text-anchor="end">{label}</text>'
        f'<rect x="{min(PARITY, end):.0f}" y="{y - 11}" width="{abs(end - PARITY):.0f}" height="14"'
        f' fill="{WIN if times >= 1 else LOSS}"/>'
        f'<text x="{max(PARITY, end) + 6:.0f}" y="{y}">{times:.2f}x</text>'
    )


def main() -> None:
    rows = [json.loads(line) for line in sys.stdin]
    height = ROW * (len(rows) + 2)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif"')
    print(f' font-size="12"><rect width="{WIDTH}" height="{height}" fill="white"/>')
    print(f'<text x="{PARITY}" y="18" text-anchor="middle">worse | better than the peer, on a log scale</text>')
    print(*(bar(position, row) for position, row in enumerate(rows)), sep="\n")
    print(f'<path d="M{PARITY} 26V{height - 8}" stroke="#333"/></svg>')


if __name__ == "__main__":
    main()
