"""Draws the comparisons with other programs in docs/benchmarks.md, so that each figure is written down once."""

from __future__ import annotations

import math
from collections.abc import Iterator
from html import escape
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).parents[2] / "docs/benchmarks.md"
HEADER = "| Workload | mapfold | Other program | Its time | Times as fast |"

_WIDTH, _LABELS, _ROW, _TOP = 900, 470, 19, 62
_LEAST, _MOST = 1 / 20, 48
_TICKS = {1 / 8: "1/8", 1 / 2: "1/2", 1: "1", 2: "2", 8: "8", 32: "32"}
_STYLE = """
text { font: 12.5px system-ui, sans-serif; fill: #1f2328 }
.title, .section { font-weight: 600 } .title { font-size: 15px }
.note { fill: #59636e } .end { text-anchor: end } .middle { text-anchor: middle }
line { stroke: #e1e4e8 } line.even { stroke: #59636e } .wins { fill: #2f6fbd } .loses { fill: #d1651d }
"""


class Comparison(NamedTuple):
    section: str
    workload: str
    peer: str
    ratio: float


def comparisons(page: str) -> Iterator[Comparison]:
    """The rows of the tables under HEADER. Empty cells for the workload and for mapfold repeat those above."""
    section, workload, ours, is_comparing = "", "", "", False
    for line in page.splitlines():
        section = line.removeprefix("## ") if line.startswith("## ") else section
        if is_comparing and line.startswith("| "):
            cells = [cell.strip().replace("`", "") for cell in line.split("|")[1:-1]]
            workload, ours, (peer, theirs, ratio) = cells[0] or workload, cells[1] or ours, cells[2:]
            if not math.isclose(float(ratio), float(theirs) / float(ours), rel_tol=0.07):  # All three are rounded.
                raise SystemExit(f"the ratio is not that of the times: {line}")
            yield Comparison(section, workload, peer, float(ratio))
        is_comparing = line == HEADER or (is_comparing and line.startswith("|"))


def chart() -> str:
    marks, y = [], _TOP
    for section, rows in groupby(comparisons(PAGE.read_text(encoding="utf-8")), lambda row: row.section):
        y += _ROW + 6
        marks.append(_text(16, y, section, "section"))
        for workload, peers in groupby(rows, lambda row: row.workload):
            marks.append(_text(16, y + _ROW, workload.partition(":")[0]))
            for row in peers:
                y += _ROW
                marks += _bar(row, y)
    title = "How many times as fast mapfold is as another program, on two cores"
    axis = [_text(16, 26, title, "title"), _text(16, 44, "Logarithmic. To the left of 1, mapfold loses.", "note")]
    for ratio, label in _TICKS.items():
        x, kind = _x(ratio), ' class="even"' * (ratio == 1)
        axis.append(f'<line x1="{x}" x2="{x}" y1="{_TOP + 8}" y2="{y + 8}"{kind}/>')
        axis += [_text(x, at, label, "note middle") for at in (_TOP, y + 24)]
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 38}" role="img">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        '<rect width="100%" height="100%" fill="white"/>',
    ]
    return "\n".join([*lines, *axis, *marks, "</svg>\n"])


def _bar(row: Comparison, y: int) -> list[str]:
    end, wins = _x(row.ratio), row.ratio >= 1
    left, right = sorted([_x(1), end])
    return [
        _text(_LABELS - 10, y, row.peer, "note end"),
        f'<rect x="{left}" y="{y - 11}" width="{right - left}" height="13" class="{"wins" if wins else "loses"}"/>',
        _text(end + 5, y, f"{row.ratio:g}") if wins else _text(end - 5, y, f"{row.ratio:g}", "end"),
    ]


def _x(ratio: float) -> int:
    return _LABELS + round((_WIDTH - _LABELS - 16) * math.log(ratio / _LEAST) / math.log(_MOST / _LEAST))


def _text(x: int, y: int, text: str, kind: str = "") -> str:
    return f'<text x="{x}" y="{y}" class="{kind}">{escape(text)}</text>'
