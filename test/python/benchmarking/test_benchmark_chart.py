"""The README's chart shows the figures that the docs have today."""

import runpy
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[3]
chart = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks/chart.py"))
PAGE = """It times shapes drawn at random, on an Example 1.

| Drawn shapes | Geometric mean | Worst |
| --- | --- | --- |
| A & B | 0.75 | 2 |
| C | 0.5 | 1.2 |
"""


def test_the_chart_is_current_and_in_the_readme():
    drawn = chart.draw(chart.PAGE.read_text(encoding="utf-8"))
    assert chart.CHART.read_text(encoding="utf-8") == drawn, "run python benchmarks/chart.py"
    assert "](docs/images/speed.svg)" in (ROOT / "README.md").read_text(encoding="utf-8")


def test_bars_are_ratios_of_the_tables_figures():
    assert [bar for bars in chart.read_groups(PAGE).values() for bar in bars] == [
        ("A & B", 0.75),
        ("C", 0.5),
        ("A & B", 2),
        ("C", 1.2),
    ]
    bars = ElementTree.fromstring(chart.draw(PAGE)).findall("{*}rect")
    widths = [float(bar.get("width")) for bar in bars]
    assert [width / widths[2] for width in widths] == pytest.approx([0.25, 0.5, 1, 0.2], 0.01)


def test_a_missing_table_is_an_error():
    with pytest.raises(ValueError, match=r"expected one table with Drawn shapes, .* but got 0"):
        chart.draw(PAGE.replace("| Worst", "| Best"))
