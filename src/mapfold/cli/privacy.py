"""What `anonymize` and `audit` share: the options for roles and models, and how they open their input."""

from __future__ import annotations

import argparse
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from mapfold.cli.conversion import setting
from mapfold.cli.formats import add_input_options
from mapfold.cli.options import add_engine_options
from mapfold.cli.tables import input_table, names_in, running
from mapfold.engine import Engine
from mapfold.sizes import MB

_SMALL_INPUT = 4 * MB
_ROLES = ("quasi", "sensitive", "keep", "identifier", "pseudonymize")


def privacy_parser(command: str, usage: str, description: str, example: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"mapfold {command}",
        usage=f"mapfold {command} {usage}",
        description=description,
        epilog=f"example:\n  {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("inputs", metavar="INPUT", nargs="+", help="a file, folder, glob or database URL")
    parser.set_defaults(types=None, nulls=None, decimal=None, debug=False, redact=True)
    return parser


def add_common_options(parser: argparse.ArgumentParser) -> None:
    add = add_input_options(parser).add_argument
    add("--split-size", metavar="SIZE", help="input for each map task (default: by the input's size)")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress and no summary")
    add_engine_options(parser, with_failures=False)


def add_quasi_option(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("columns")
    group.add_argument("--quasi", metavar="COLS", action="append", help="can be known from elsewhere, as age,zip")
    return group


def add_model_options(parser: argparse.ArgumentParser, l_default: str = "") -> argparse._ArgumentGroup:
    """Gives the group of the columns' roles."""
    columns = add_quasi_option(parser)
    add = columns.add_argument
    add("--sensitive", metavar="COLS", action="append", help="must not be learnt about a person")
    add("--hierarchy", metavar="COL=FILE", type=setting, action="append", help="in ARX's format")
    add = parser.add_argument_group("privacy models").add_argument
    add("-k", "--k", type=int, metavar="N", help="every class has at least N rows")
    add("--l", "-l", type=int, metavar="N", help=f"and N different sensitive values{l_default}")
    add("--entropy-l", type=float, metavar="L", help="and an entropy of at least ln L")
    add("--recursive", type=_c_and_l, metavar="C,L", help="and recursive (c, l)-diversity")
    add("--t", "-t", type=float, metavar="T", help="and sensitive values within T of the whole table's")
    parser.add_argument("--report", dest="page", metavar="FILE", help="show risk and loss in an .html or .json file")
    return columns


def _c_and_l(text: str) -> tuple[float, int]:
    try:
        c, rank = text.split(",")
        return float(c), int(rank)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write c and l, as in 3,2, not {text!r}") from None


def keywords(given: argparse.Namespace, *others: str) -> dict[str, Any]:
    """Those of the roles, the models and the others that the command line gives."""
    found = {role: names_in(getattr(given, role, None)) or None for role in _ROLES}
    found |= {name: getattr(given, name) for name in ("k", "l", "entropy_l", "recursive", "t", *others)}
    return {name: value for name, value in (found | {"report": given.page}).items() if value is not None}


def running_on(paths: list[str], given: argparse.Namespace) -> AbstractContextManager[Engine]:
    """A small table is done in this process, in less time than workers would take to import Arrow."""
    if all(map(os.path.isfile, paths)) and sum(map(os.path.getsize, paths)) <= _SMALL_INPUT:
        given.split_size = given.split_size or _SMALL_INPUT
        if not (given.backend or given.workers):
            given.backend = "inline"
    return running(given)


def opener(paths: list[str], given: argparse.Namespace) -> Callable[..., Any]:
    return partial(input_table, paths, given)
