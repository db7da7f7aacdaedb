"""A plan in words."""

from __future__ import annotations

from mapfold.kernel.misuse import function_name
from mapfold.plan.stages import Plan, PlannedStage
from mapfold.sizes import format_size
from mapfold.task import program
from mapfold.task.combining import Fold


def explain(plan: Plan) -> str:
    lines = []
    for stage in plan.stages:
        lines.append(f"Stage {stage.id} ({stage.program.phase}, {stage.tasks} task{'s' * (stage.tasks != 1)})")
        lines += [f"  {action}" for action in stage_actions(stage)]
    return "\n".join(lines)


def stage_actions(stage: PlannedStage) -> list[str]:
    steps = [f"{step.kind} {function_name(step.function)}" for step in stage.program.steps]
    return [*_reading(stage), *steps, *_writing(stage.program.output)]


def _reading(stage: PlannedStage) -> list[str]:
    reading = stage.program.input
    if isinstance(reading, program.ReadSplit):
        assert stage.source is not None
        extent = format_size(stage.size) if reading.limit is None else f"the first {reading.limit:,} records"
        return [f"{stage.source.describe()} ({extent})"]
    merge = f"merge the runs of stage{'s' * (len(stage.feeders) > 1)} {', '.join(map(str, stage.feeders))}"
    if isinstance(reading, program.ReadInOrder):
        return [f"{merge}, each task taking one sampled range of keys"]
    return [merge, _per_key("reduce", reading.reducer)]


def _writing(output: program.TaskOutput) -> list[str]:
    match output:
        case program.ShuffleByKey(grouping, partitions, combining):
            method = function_name(grouping.partitioner) if grouping.partitioner else "hash"
            order = "key" if grouping.value_order is None else "key and value"
            combine = [_per_key("combine", combining.combiner)] if combining else []
            return [*combine, f"partition by {method} into {partitions}", f"sort by {order}"]
        case program.ShuffleInOrder(key, reverse):
            return [f"sort by {function_name(key) if key else 'record'}{', descending' * reverse}"]
        case program.KeepRecords(limit):
            return ["return the records" if limit is None else f"return the first {limit:,} records"]
        case program.KeepFormatted():
            return ["format the records for a stream"]
        case program.CountRecords():
            return ["count the records"]
        case program.WriteParts():
            return ["write a part from each task"]


def _per_key(verb: str, function: program.Reducer) -> str:
    fold = getattr(function, "__self__", None)
    return f"{verb} with {type(fold.aggregator).__name__ if isinstance(fold, Fold) else function_name(function)}"
