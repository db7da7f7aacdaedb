"""mapfold load: writes any table as indexed Parquet."""

from __future__ import annotations

import argparse

from mapfold.cli.options import add_engine_options
from mapfold.cli.tables import add_table_options, input_table, names_in, running, table_summary
from mapfold.formats.parquet.output import COMPRESSIONS
from mapfold.log import log_line


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="mapfold load",
        usage="mapfold load INPUT... -o TABLE [options]",
        description="Write a table as plain Parquet, with an index that lets queries skip most of it.",
        epilog="example:\n  mapfold load orders.csv -o orders/ --partition-by customer --sort-by day",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("inputs", metavar="INPUT", nargs="+", help="a file, folder, glob or database URL, or -")
    add = add_table_options(parser).add_argument
    add("--columns", metavar="COLS", action="append", help="only these, as a,b,user.city")
    add = parser.add_argument_group("index").add_argument
    add("--partition-by", metavar="COLS", action="append", help="their hash chooses a row's part")
    add("--partitions", type=int, metavar="N", help="parts (default: by the input's size)")
    add("--sort-by", metavar="COLS", action="append", help="the order within each part, or else across them")
    add("--bloom", metavar="COLS", action="append", help="get a Bloom filter (default: those of --partition-by)")
    add("--row-group-rows", type=int, metavar="N", help="the least that a lookup reads (default: 65536)")
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="TABLE", required=True, help="a new folder")
    add("--overwrite", action="store_true", help="replace an earlier job's output, once the new one is complete")
    add("--compression", metavar="NAME", default="zstd", help=f"{', '.join(COMPRESSIONS)} (default: zstd)")
    add("-q", "--quiet", action="store_true", help="show no progress and no summary")
    add_engine_options(parser)
    given = parser.parse_intermixed_args(arguments)

    with running(given):
        table = input_table(given.inputs, given, columns=names_in(given.columns) or None)
        result = table.write_table(
            given.output,
            given.overwrite,
            partition_by=names_in(given.partition_by),
            partitions=given.partitions,
            sort_by=names_in(given.sort_by),
            bloom=names_in(given.bloom) or None,
            compression=given.compression,
            **{} if given.row_group_rows is None else {"row_group_rows": given.row_group_rows},
        )
        if not given.quiet:
            columns = ", ".join(f"{field.name} {field.type}" for field in table.schema)
            log_line(f"{table_summary(result)}\n  columns   {columns}")
    return 0
