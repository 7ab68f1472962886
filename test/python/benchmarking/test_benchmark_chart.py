"""The README's chart shows the figures that the docs have today."""

import runpy
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

ROOT = Path(__file__).parents[3]
chart = SimpleNamespace(**runpy.run_path(ROOT / "benchmarks/chart.py"))
PAGE = """All figures are from an Example 1 with CUDA.

| M, H, K | cuBLASLt, GEMM alone | Fused to NVFP4 |
| --- | --- | --- |
| 1, 2, 3 | 200 | 150 |

| Weights | N, K | Bare read, µs | M = 1 |
| --- | --- | --- | --- |
| INT4 | 8, 8 | 5 | 1.3 / 1.2 |
| INT4 | 4, 4 | 5 | 1.1 / 1.1 |
| INT4 | 2, 2 | 5 | 1.4 / 1.5 |

| Product | M, N, K | Rival, µs | qgemm, plain / repacked |
| --- | --- | --- | --- |
| A & B | 16, 2, 3 | 10, `mm` | 30 / 20 |
| C | The same | 20 | 10 |
"""


def test_the_chart_is_current_and_in_the_readme():
    drawn = chart.draw(chart.PAGE.read_text(encoding="utf-8"))
    assert chart.CHART.read_text(encoding="utf-8") == drawn, "run python benchmarks/chart.py"
    assert "](docs/images/speed.svg)" in (ROOT / "README.md").read_text(encoding="utf-8")


def test_bars_are_ratios_of_the_tables_figures():
    assert [bar for bars in chart.read_groups(PAGE).values() for bar in bars] == [
        ("M, H, K = 1, 2, 3", 0.75),
        ("A & B, M = 16, against mm", 2),
        ("C, M = 16, against mm", 0.5),
        ("INT4, N, K = 8, 8", 1.2),
        ("INT4, N, K = 2, 2", 1.4),
    ]
    bars = ElementTree.fromstring(chart.draw(PAGE)).findall("{*}rect")
    widths = [float(bar.get("width")) for bar in bars]
    assert [width / widths[1] for width in widths] == pytest.approx([0.25, 1, 0.5, 0.2, 0.4], 0.01)


def test_a_missing_table_is_an_error():
    with pytest.raises(ValueError, match=r"expected one table with Product, .* but got 0"):
        chart.draw(PAGE.replace("| Product", "| Kind"))
