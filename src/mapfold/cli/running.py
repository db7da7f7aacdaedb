"""The engine of a command, which shows its progress on a terminal."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from mapfold.engine import Engine


@contextmanager
def command_engine(given: argparse.Namespace, options: Mapping[str, Any]) -> Iterator[Engine]:
    with ExitStack() as stack:
        # A debugger needs the terminal to itself.
        if sys.stderr.isatty() and not (given.quiet or given.debug or given.backend == "inline"):
            from mapfold.cli.progress import ProgressDisplay

            display = stack.enter_context(ProgressDisplay())
            options = {**options, "progress": display.update, "log": display.log}
        yield stack.enter_context(Engine(**options))
