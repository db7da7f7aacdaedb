"""mapfold cube: computes the roll-ups of a table, queries them, or reports what stands out."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from mapfold.log import log_line

_ROWS_AT_ONCE = 16_384
_MEASURES = """measures:
  count  count(x)  sum(x)  min(x)  max(x)  mean(x)  variance(x)  stddev(x)
  distinct(x)  median(x)  quantile(x, 0.9)  top(x, 3)     exact; top gives the most frequent values
  approx_distinct(x)  approx_quantile(x, 0.9)             sketches
  module:Class(x)                                         an aggregator of your own

"""


def main(arguments: list[str]) -> int:
    if arguments[:1] == ["query"]:
        _query(arguments[1:])
    elif arguments[:1] == ["report"]:
        _report(arguments[1:])
    else:
        _build(arguments)
    return 0


def _parser(usage: str, description: str, example: str, notes: str = "") -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog="mapfold cube",
        usage=usage,
        description=description,
        epilog=f"{notes}example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def _build(arguments: list[str]) -> None:
    from mapfold.cli.options import add_engine_options
    from mapfold.cli.tables import add_table_options, input_table, running, table_summary

    parser = _parser(
        "mapfold cube INPUT... --dims DIMS [--measures MEASURES] -o CUBE [options]\n"
        "       mapfold cube query CUBE [options]\n"
        "       mapfold cube report CUBE -o PAGE.html [options]",
        "Compute every roll-up of a table, as Parquet.",
        "mapfold cube sales.csv --dims 'product,country>city' --measures 'count,sum(amount),median(amount)' -o cube/",
        _MEASURES,
    )
    parser.add_argument("inputs", metavar="INPUT", nargs="+", help="a file, folder, glob or database URL, or -")
    add = parser.add_argument_group("cube").add_argument
    add("--dims", action="append", required=True, help="such as 'product,country>city,year(sold)>month(sold)'")
    add("--measures", action="append", help="such as 'count,sum(x),distinct(y) as buyers' (default: count)")
    add("--min-count", type=int, default=1, metavar="N", help="keep only the cells with at least N rows")
    add("--rollup", action="store_true", help="keep only the cuboids of SQL's ROLLUP")
    add("--group-by", metavar="LEVELS", action="append", help="keep this cuboid, as a,b or '' for the total; repeat it")
    add = parser.add_argument_group("planning").add_argument
    add("--method", help="multiway, pipeline, buc, star or fragments (default: as suits the data)")
    add("--explain", action="store_true", help="print the size, the method and the reasons, instead of computing")
    add("--max-cells", type=int, metavar="N", help="refuse a cube that would have more (default: a billion)")
    add("--fragment-size", type=int, metavar="N", help="levels in each fragment (default: 3)")
    add("--partitions", type=int, metavar="N", help="the fewest tasks and parts (default: by the work)")
    add_table_options(parser)
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="CUBE", help="a new folder")
    add("--overwrite", action="store_true", help="replace an earlier job's output, once the new one is complete")
    add("-q", "--quiet", action="store_true", help="show no progress and no summary")
    add_engine_options(parser)
    given = parser.parse_intermixed_args(arguments)
    if given.output in (None, "-") and not given.explain:
        parser.error("name a folder for the cube with -o, or see its plan with --explain")

    with running(given):
        from mapfold.cube.building import Cube

        names = ("min_count", "rollup", "group_by", "method", "max_cells", "fragment_size")
        options = {name: value for name in names if (value := getattr(given, name)) is not None}
        cube = Cube(input_table(given.inputs, given), ",".join(given.dims), given.measures or "count", **options)
        if given.explain:
            print(cube.explain())
            return
        result = cube.write(given.output, given.overwrite)
        if not given.quiet:
            log_line(table_summary(result, "list" if given.method == "fragments" else "cell"))


def _query(arguments: list[str]) -> None:
    from mapfold.cli.destination import Destination, add_destination_options

    parser = _parser(
        "mapfold cube query CUBE [--by LEVELS] [--where CONDITION]... [options]",
        "Print the cells of one cuboid. Name more levels to drill down, and fewer to roll up.",
        "mapfold cube query cube/ --by product --where country=DE,FR --where 'sold_year>=2023'",
    )
    add = parser.add_argument
    add("cube", metavar="CUBE", help="a folder that mapfold cube wrote")
    add("--by", metavar="LEVELS", action="append", help="as a,b; the others are rolled up (default: the grand total)")
    add("--where", metavar="CONDITION", action="append", help="a=x slices, a=x,y dices, a= is NULL; or != < <= > >=")
    add("--measures", action="append", help="only these, by their columns' names")
    add_destination_options(parser, "parquet; csv on standard output")
    given = parser.parse_intermixed_args(arguments)
    destination = Destination(given, default_format="csv" if given.output in (None, "-") else "parquet")

    from mapfold.cube.stored import read_cube

    measures = given.measures and ",".join(given.measures)
    cells = read_cube(given.cube).query(",".join(given.by or ()), given.where, measures).to_arrow()
    if given.output or given.output_format or given.output_options or given.compression:
        from mapfold.engine import Engine
        from mapfold.tables import as_table

        with Engine(backend="inline"):
            destination.write(as_table(cells))
    else:
        _print(cells)


def _print(cells: Any) -> None:
    """Without a job, which would take longer to start than the query took."""
    from mapfold.formats.csv_output import CsvOutput
    from mapfold.tables.batches import rows_of
    from mapfold.tables.csv_output import BatchCsvOutput
    from mapfold.tables.showing import shown

    batches = cells.to_batches(_ROWS_AT_ONCE)
    if sys.stdout.isatty():
        print(shown(cells.column_names, (list(row.values()) for batch in batches for row in rows_of(batch))))
    else:
        format = BatchCsvOutput(CsvOutput(), cells.schema)
        sys.stdout.buffer.write(format.header)
        sys.stdout.buffer.writelines(map(format.encode, batches))


def _report(arguments: list[str]) -> None:
    parser = _parser(
        "mapfold cube report CUBE -o PAGE.html [options]",
        "Write a page with the cells that deviate most from what their parents predict, a pivot table and a heat map.",
        "mapfold cube report cube/ -o cube.html --measure sum_amount",
    )
    add = parser.add_argument
    add("cube", metavar="CUBE", help="a folder that mapfold cube wrote")
    add("-o", "--output", metavar="PAGE", required=True, help="a new .html file")
    add("--overwrite", action="store_true", help="replace that file")
    add("--measure", help="by its column's name (default: the first besides count)")
    add("--rows", metavar="LEVEL", help="of the pivot table (default: where the strongest deviation is)")
    add("--columns", metavar="LEVEL", help="of the pivot table")
    add("--dims", metavar="LEVELS", action="append", help="look only among these, as a,b,c")
    add("--depth", type=int, default=3, metavar="N", help="look at cells of up to N dimensions (default: 3)")
    add("-q", "--quiet", action="store_true", help="show no summary")
    given = parser.parse_intermixed_args(arguments)

    from mapfold.cube.stored import read_cube

    choices = {name: getattr(given, name) for name in ("measure", "rows", "columns", "depth")}
    read_cube(given.cube).report(given.output, given.overwrite, dims=given.dims and ",".join(given.dims), **choices)
    if not given.quiet:
        log_line(f"Wrote {given.output}")
