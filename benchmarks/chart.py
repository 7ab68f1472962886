"""Draws docs/images/speed.svg from a table in docs/reference/performance.md, without a GPU."""

import math
import re
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import NamedTuple

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGE, CHART = DOCS / "reference/performance.md", DOCS / "images/speed.svg"

# Mid tones, which stand out from white and from black alike.
TEXT, FASTER, SLOWER = "#77808a", "#2f81f7", "#d9730d"
WIDTH, LABELS_WIDTH, VALUES_WIDTH = 830, 390, 50
LINE_HEIGHT, BAR_HEIGHT = 20, 13
TICK = 0.25

Row = dict[str, str]


class Bar(NamedTuple):
    """qgemm's time over a rival's."""

    label: str
    ratio: float


def read_table(page: str, *columns: str) -> list[Row]:
    """The one table that has these columns."""
    tables = [
        [[cell.strip() for cell in line[1:-1].split("|")] for line in text.splitlines()]
        for text in re.findall(r"(?:^\|.*\|\n)+", page, re.MULTILINE)
    ]
    found = [table for table in tables if set(columns) <= set(table[0])]
    if len(found) != 1:
        raise ValueError(f"expected one table with {', '.join(columns)}, but got {len(found)}")
    header, _, *lines = found[0]
    return [dict(zip(header, cells, strict=True)) for cells in lines]


def read_groups(page: str) -> dict[str, list[Bar]]:
    columns = {"Geometric mean": "In the geometric mean", "Worst": "On the worst shape"}
    rows = read_table(page, "Drawn shapes", *columns)
    return {
        heading: [Bar(row["Drawn shapes"], float(row[column])) for row in rows]
        for column, heading in columns.items()
    }


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}"{style}>{escape(words, quote=False)}</text>'


class _Plot:
    """Bars start at a ratio of 1, so a gain points left and a loss right."""

    def __init__(self, ratios: Sequence[float]) -> None:
        first, last = math.floor(min(1, *ratios) / TICK), math.ceil(max(1, *ratios) / TICK)
        self.ticks = [TICK * step for step in range(first, last + 1)]
        self.shapes: list[str] = []

    def locate(self, ratio: float) -> float:
        share = (ratio - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return LABELS_WIDTH + VALUES_WIDTH + share * (WIDTH - LABELS_WIDTH - 2 * VALUES_WIDTH)

    def add_bar(self, bar: Bar, y: float) -> None:
        left, right = sorted([self.locate(1), self.locate(bar.ratio)])
        is_faster = bar.ratio < 1
        x, anchor = (left - 5, "end") if is_faster else (right + 5, "start")
        self.shapes += [
            _text(14, y, bar.label),
            f'<rect x="{left:.1f}" y="{y - BAR_HEIGHT + 2:.1f}" width="{right - left:.1f}" '
            f'height="{BAR_HEIGHT}" fill="{FASTER if is_faster else SLOWER}"/>',
            _text(x, y, f"{bar.ratio:.2f}", f' text-anchor="{anchor}"'),
        ]

    def list_grid(self, top: float, bottom: float) -> Iterator[str]:
        for tick in self.ticks:
            x, opacity = self.locate(tick), 1 if tick == 1 else 0.2
            yield f'<path d="M{x:.1f} {top}V{bottom}" stroke="{TEXT}" opacity="{opacity}"/>'
            yield _text(x, bottom + 16, f"{tick:.2f}", ' text-anchor="middle"')


def draw(page: str) -> str:
    card = re.search(r"drawn at random, on an? (.*?)\.", page)
    if not card:
        raise ValueError("expected the page to name its card")
    groups, title = read_groups(page), f"qgemm's time over the best peer's, on an {card[1]}"
    plot = _Plot([bar.ratio for bars in groups.values() for bar in bars])
    top = y = 2 * LINE_HEIGHT + 8
    plot.shapes += [
        _text(2, 17, title, ' font-size="15" font-weight="bold"'),
        _text(plot.locate(1) - 8, top - 4, "faster", f' text-anchor="end" fill="{FASTER}"'),
        _text(plot.locate(1) + 8, top - 4, "slower", f' fill="{SLOWER}"'),
    ]
    for heading, bars in groups.items():
        plot.shapes.append(_text(2, y + 10, heading, ' font-weight="bold"'))
        for number, bar in enumerate(bars, 1):
            plot.add_bar(bar, y + 10 + number * LINE_HEIGHT)
        y += (len(bars) + 1) * LINE_HEIGHT + 10
    height = y + LINE_HEIGHT - 4
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" '
        f'font-size="13" fill="{TEXT}" role="img">',
        f"<title>{escape(title, quote=False)}</title>",
        *plot.list_grid(top, y - 8),
        *plot.shapes,
        "</svg>\n",
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    CHART.write_text(draw(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
