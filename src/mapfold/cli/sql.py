"""mapfold sql: answers a query over files, tables and databases."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from mapfold.cli.destination import Destination, add_destination_options
from mapfold.cli.formats import input_texts
from mapfold.cli.options import ENGINE, PLANNING, TABLE_INPUT, add_options
from mapfold.cli.parser import Parser
from mapfold.cli.running import running
from mapfold.cli.summary import table_summary, tell
from mapfold.cli.tables import input_table
from mapfold.errors import UsageError
from mapfold.formats.database.urls import is_database_url
from mapfold.storage.urls import display_name, real_path

if TYPE_CHECKING:
    from mapfold.tables.table import Table

_NAMED = re.compile(r"([^/:=]+)=(.+)", re.DOTALL)


def parser() -> Parser:
    parser = Parser(
        "sql",
        "QUERY --table NAME=PATH... [options]",
        "Answer a query in DuckDB's dialect. Write -I and --type for one table as `-I NAME.OPTION=VALUE`.",
        'mapfold sql "SELECT city, sum(amount) FROM sales GROUP BY city" --table sales=sales.csv',
    )
    add = parser.add_argument
    add("query", metavar="QUERY", help="one SELECT, or a file whose name ends in .sql")
    help = "a file, folder, glob or database URL; repeat a name for more files or shards"
    add("--table", dest="tables", metavar="NAME=PATH", action="append", help=help)
    add_destination_options(parser, "parquet; csv on standard output")
    add_options(parser, "--quiet", *TABLE_INPUT, "--explain", *PLANNING, *ENGINE)
    return parser


def main(arguments: list[str]) -> int:
    given = parser().parse_intermixed_args(arguments)
    from mapfold.cli.plain_query import printed_at_once
    from mapfold.tables.querying import single

    text = _query_text(given.query)
    named = _named_paths(given.tables or ())
    paths = {name: named[name] for name in single.mentioned(text, named)}
    destination = Destination(given, default_format="csv" if given.output in (None, "-") else "parquet")
    is_shown = given.output is None and sys.stdout.isatty() and not (given.output_format or given.output_options)
    if printed_at_once(text, paths, given, is_shown):
        return 0
    from mapfold.tables.querying.queries import sql

    with running(given):
        result = sql(text, **{name: _table(name, paths[name], named, given) for name in paths})
        if given.explain:
            print(result.explain())
        elif is_shown:
            result.show()
        else:
            written = destination.write(result)
            if given.output not in (None, "-"):
                tell(given, table_summary(written))
    return 0


def _query_text(query: str) -> str:
    if not re.fullmatch(r"\S+\.sql", query, re.IGNORECASE) and not (query.endswith(".sql") and os.path.isfile(query)):
        return query
    try:
        return real_path(query).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read the query {query}: {getattr(error, 'strerror', error)}") from None


def _named_paths(texts: Iterable[str]) -> dict[str, list[str]]:
    named: dict[str, list[str]] = {}
    for text in texts:
        if not (match := _NAMED.fullmatch(text)):
            raise UsageError(f"give the table a name, as in --table sales={display_name(text)}")
        named.setdefault(match[1], []).append(match[2])
    return named


def _table(name: str, paths: list[str], named: Mapping[str, list[str]], given: argparse.Namespace) -> Table:
    def own(settings: Iterable[tuple[str, str]]) -> dict[str, str]:
        for_all = {key: value for key, value in settings if key.partition(".")[0] not in named or "." not in key}
        return for_all | {key.removeprefix(f"{name}."): value for key, value in settings if key.startswith(f"{name}.")}

    texts = own(input_texts(given).items())
    if is_database_url(paths[0]) and "query" not in texts:
        texts.setdefault("table", name)
    return input_table(paths, given, texts, types=own(given.types or ()))
