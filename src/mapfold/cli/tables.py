"""The options with which every command on tables reads its input."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mapfold.cli.conversion import setting
from mapfold.cli.formats import add_input_options, converted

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
