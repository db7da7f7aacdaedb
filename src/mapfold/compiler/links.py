"""What a task needs to know of the compiler even when that is off, so that it then need not be imported."""

import sys
from typing import Any, Literal, NamedTuple


class Link(NamedTuple):
    """A step, as the compiler takes it. A "reduce" comes first, and a "probe" has a Matches as its function."""

    kind: Literal["map", "filter", "flat_map", "reduce", "probe"]
    function: Any
    none_is_empty: bool = False


def is_observed() -> bool:
    """Whether a debugger, a tracer, coverage or a profiler wants to see Python's lines and calls."""
    monitoring = getattr(sys, "monitoring", None)
    return bool(sys.gettrace() or sys.getprofile() or (monitoring and any(map(monitoring.get_tool, range(3)))))
