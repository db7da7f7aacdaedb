"""What the commands on tables share: the options with which they read their input, their engine and their summary."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from mapfold.cli.conversion import setting
from mapfold.cli.formats import add_input_options, converted
from mapfold.cli.options import engine_keywords
from mapfold.driver.events import JobResult
from mapfold.engine import Engine
from mapfold.sizes import format_size

if TYPE_CHECKING:
    from mapfold.tables.table import Table


def add_table_options(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = add_input_options(parser)
    add = group.add_argument
    add("--type", dest="types", metavar="COL=TYPE", type=setting, action="append", help="such as zip=text or n=int")
    add("--null", dest="nulls", metavar="TEXT", action="append", help="means NULL, in every column")
    add("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma (default: as the values show)")
    add("--limit", type=int, metavar="N", help="read only the first N rows of each table, for a trial run")
    add("--split-size", metavar="SIZE", help="input for each map task (default: by the input's size)")
    return group


def names_in(texts: list[str] | None) -> list[str]:
    """For an option that takes `a,b` and may be repeated."""
    return [name.strip() for text in texts or () for name in text.split(",")]


def input_texts(given: argparse.Namespace) -> dict[str, str]:
    flags = {name: getattr(given, name) for name in ("encoding", "delimiter", "max_line_length")}
    return {name: text for name, text in flags.items() if text is not None} | dict(given.input_options or ())


def input_table(
    paths: list[str], given: argparse.Namespace, texts: Mapping[str, str] | None = None, **keywords: object
) -> Table:
    """`keywords` are those of `read_table`, and take the place of the options. So do `texts`, of the format's own."""
    from mapfold.tables.opening import open_table

    options = input_texts(given) if texts is None else texts
    chosen = {"format": given.input_format, "types": dict(given.types or ()), "nulls": given.nulls}
    return open_table(
        paths,
        lambda kind: converted(kind, options, f"the {getattr(kind, 'name', 'input')} format"),
        **chosen | {"decimal": given.decimal} | keywords,
    )


def engine_for(given: argparse.Namespace, **options: Any) -> Engine:
    return Engine(**engine_keywords(given), **options)


@contextmanager
def running(given: argparse.Namespace) -> Iterator[Engine]:
    """The engine that the options ask for, which shows its progress on a terminal."""
    with ExitStack() as stack:
        options: dict[str, Any] = {}
        if sys.stderr.isatty() and not (given.quiet or given.debug):
            from mapfold.cli.progress import ProgressDisplay

            display = stack.enter_context(ProgressDisplay())
            options = {"progress": display.update, "log": display.log}
        yield stack.enter_context(engine_for(given, **options))


def table_summary(result: JobResult, noun: str = "row") -> str:
    """The engine's own counts are of batches, wherever an output takes those."""
    counters = result.counters
    count = counters["table.rows_out"] or counters["output.records"]
    size = f", {format_size(counters['output.bytes'])}, to {result.path}" if result.path else ""
    lines = [f"Done in {result.seconds:.2f} s", f"  wrote     {count:,} {noun}{'s' * (count != 1)}{size}"]
    if result.skipped:
        lines.append(f"  skipped   {counters['skipped.records']:,} rows and {counters['skipped.files']:,} files")
    return "\n".join(lines)
