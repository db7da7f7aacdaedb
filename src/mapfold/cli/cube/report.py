"""mapfold cube report: writes a page with the cells that stand out."""

from __future__ import annotations

from mapfold.cli.options import add_options
from mapfold.cli.parser import Parser
from mapfold.cli.summary import tell


def parser() -> Parser:
    parser = Parser(
        "cube report",
        "CUBE -o FILE [options]",
        "Write a page with the cells that deviate most from what their parents predict, a pivot table and a heat map.",
        "mapfold cube report cube/ -o cube.html --measure sum_amount",
    )
    parser.add_argument("cube", metavar="CUBE", help="a folder that mapfold cube wrote")
    add = parser.section("report")
    add("--measure", help="by its column's name (default: the first besides count)")
    add("--rows", metavar="LEVEL", help="down the pivot table (default: where the strongest deviation is)")
    add("--columns", metavar="LEVEL", help="across the pivot table (default: where the strongest deviation is)")
    add("--dims", action="append", help="look only among these levels, as a,b,c")
    add("--depth", type=int, default=3, metavar="N", help="look at cells of up to N dimensions (default: 3)")
    add_options(parser, "--output", metavar="FILE", required=True, help="a new .html file")
    add_options(parser, "--overwrite", "--quiet")
    return parser


def main(arguments: list[str]) -> int:
    given = parser().parse_intermixed_args(arguments)

    from mapfold import read_cube

    choices = {name: getattr(given, name) for name in ("measure", "rows", "columns", "depth")}
    read_cube(given.cube).report(given.output, given.overwrite, dims=given.dims and ",".join(given.dims), **choices)
    tell(given, f"Wrote {given.output}")
    return 0
