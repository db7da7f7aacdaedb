"""The few lines that end a run."""

from __future__ import annotations

from collections.abc import Mapping

from mapfold.driver.events import JobResult
from mapfold.sizes import format_size
from mapfold.task.counters import BUILT_IN

_MOST_COUNTERS = 50


def own_counters(counters: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted((name, total) for name, total in counters.items() if name not in BUILT_IN)


def summary(result: JobResult) -> str:
    counters = result.counters

    def amount(name: str, noun: str) -> str:
        return f"{counters[name]:,} {noun}{'s' * (counters[name] != 1)}"

    def volume(records: str, size: str) -> str:
        return f"{amount(records, 'record')}, {format_size(counters[size])}"

    rows = [("read", f"{volume('map.records_in', 'map.bytes_in')}, in {amount('map.tasks', 'task')}")]
    read, kept = counters["incremental.bytes_read"], counters["incremental.bytes_kept"]
    if read or kept:
        rows = [("read", f"{format_size(read)} of new input, and the state for {format_size(kept)}")]
    elif counters["reduce.tasks"]:
        shuffled = volume("shuffle.records", "shuffle.bytes")
        rows.append(("shuffled", f"{shuffled}, in {amount('shuffle.spills', 'spill')}"))
    rows.append(("wrote", volume("output.records", "output.bytes") + (f", to {result.path}" if result.path else "")))
    if result.skipped:
        where = f", listed in {result.skipped_path}" if result.skipped_path else ""
        rows.append(("skipped", f"{amount('skipped.records', 'record')} and {amount('skipped.files', 'file')}{where}"))
    for name, label in (("tasks.retried", "retried"), ("tasks.backups", "backed up"), ("tasks.resumed", "resumed")):
        if counters[name]:
            rows.append((label, amount(name, "task")))
    own = own_counters(counters)
    lines = [f"Done in {result.seconds:.2f} s", *(f"  {label:<9} {text}" for label, text in rows)]
    lines += [f"  {name}: {total:,}" for name, total in own[:_MOST_COUNTERS]]
    if len(own) > _MOST_COUNTERS:
        lines.append(f"  and {len(own) - _MOST_COUNTERS:,} more counters, which --report lists")
    return "\n".join(lines)
