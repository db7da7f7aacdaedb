"""Cuts a logical plan into stages at its shuffles.

Per-record steps join the stage that produces their input. A union does not merge stages: its branches stay
apart, and feed the next shuffle, or the output, together. Such siblings form a wave, and are numbered as one.

Nothing here may depend on the workers, the memory or the backend, or the answer would too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mapfold.errors import UsageError
from mapfold.formats.base import Source, Split, SplitOptions, Splits, default_split_size
from mapfold.plan import logical
from mapfold.shuffle.ranges import keys_to_sample
from mapfold.task.program import (
    Hooks,
    Program,
    ReadGroups,
    ReadInOrder,
    ReadSplit,
    ShuffleByKey,
    ShuffleInOrder,
    Step,
    TaskInput,
    TaskOutput,
)

MAX_DEFAULT_PARTITIONS = 1024
_TYPICAL_RECORD = 100  # Bytes, for sizing a trial run.


class PlannedStage(NamedTuple):
    id: int
    program: Program
    tasks: int
    first_number: int  # Of its first task, within the wave.
    size: int  # An estimate: the bytes of input that lie behind it.
    source: Source | None
    splits: Sequence[Split]
    feeders: tuple[int, ...]  # The wave whose shuffle it reads.


class Plan(NamedTuple):
    waves: list[list[PlannedStage]]  # In an order in which they can run. The last gives the result.
    input_paths: list[str]

    @property
    def stages(self) -> list[PlannedStage]:
        return [stage for wave in self.waves for stage in wave]


class _Branch(NamedTuple):
    """A stage that has no output yet."""

    input: TaskInput
    tasks: int
    size: int
    source: Source | None = None
    splits: Sequence[Split] = ()
    feeders: tuple[int, ...] = ()
    steps: tuple[Step, ...] = ()


def make_plan(root: logical.Node, ending: TaskOutput, options: SplitOptions, partitions: int | None) -> Plan:
    planner = _Planner(options, partitions)
    planner.add_wave([(branch, ending) for branch in planner.branches(root)])
    waves = [
        [stage._replace(program=stage.program._replace(hooks=planner.hooks)) for stage in wave]
        for wave in planner.waves
    ]
    return Plan(waves, planner.input_paths)


class _Planner:
    def __init__(self, options: SplitOptions, partitions: int | None) -> None:
        self.waves: list[list[PlannedStage]] = []
        self.input_paths: list[str] = []
        self.hooks = Hooks()
        self._options = options
        self._partitions = partitions
        self._planned: dict[int, list[_Branch]] = {}  # So that a node used twice is listed or shuffled once.

    def branches(self, node: logical.Node) -> list[_Branch]:
        steps: list[Step] = []
        while isinstance(node, logical.PerRecord | logical.WithHooks):
            if isinstance(node, logical.PerRecord):
                steps.append(node.step)
            elif self.hooks in (Hooks(), node.hooks):
                self.hooks = node.hooks
            else:
                raise UsageError("a job can have only one setup and one teardown; call around_tasks() once")
            node = node.parent
        if id(node) not in self._planned:
            self._planned[id(node)] = self._start_branches(node)
        return [branch._replace(steps=(*branch.steps, *reversed(steps))) for branch in self._planned[id(node)]]

    def add_wave(self, members: Sequence[tuple[_Branch, TaskOutput]]) -> tuple[int, ...]:
        wave: list[PlannedStage] = []
        next_id, number = sum(map(len, self.waves)), 0
        for stage_id, (branch, output) in enumerate(members, next_id):
            program = Program(branch.input, branch.steps, output, Hooks())
            wave.append(
                PlannedStage(
                    stage_id, program, branch.tasks, number, branch.size, branch.source, branch.splits, branch.feeders
                )
            )
            number += branch.tasks
        self.waves.append(wave)
        return tuple(stage.id for stage in wave)

    def _start_branches(self, node: logical.Read | logical.Union | logical.Reduce | logical.Sort) -> list[_Branch]:
        match node:
            case logical.Read():
                return [self._read(node.source)]
            case logical.Union():
                return [branch for parent in node.parents for branch in self.branches(parent)]
            case logical.Reduce():
                tagged = [(tag, branch) for tag, parent in enumerate(node.parents) for branch in self.branches(parent)]
                tags = [tag if node.grouping.tagged else None for tag, _ in tagged]
                return self._shuffle(
                    [branch for _, branch in tagged],
                    node.partitions,
                    ReadGroups(node.grouping, node.reducer),
                    lambda index, partitions: ShuffleByKey(node.grouping, partitions, node.combining, tags[index]),
                )
            case logical.Sort():
                branches = self.branches(node.parent)
                producers = sum(branch.tasks for branch in branches)
                return self._shuffle(
                    branches,
                    node.partitions,
                    ReadInOrder(),
                    lambda _, partitions: ShuffleInOrder(node.key, node.reverse, keys_to_sample(producers, partitions)),
                )

    def _read(self, source: Source) -> _Branch:
        listed: Splits = source.split(self._options)
        self.input_paths += listed.paths
        splits, size, limit = listed.splits, listed.size, self._options.limit
        if limit is not None:
            splits = [tuple(piece for split in splits for piece in split)]
            size = min(size, limit * _TYPICAL_RECORD)
        return _Branch(ReadSplit(limit), len(splits), size, source, splits)

    def _shuffle(
        self, branches: list[_Branch], asked: int | None, reading: TaskInput, output: Callable[[int, int], TaskOutput]
    ) -> list[_Branch]:
        size = sum(branch.size for branch in branches)
        by_size = min(max(1, math.ceil(size / default_split_size(size))), MAX_DEFAULT_PARTITIONS)
        partitions = asked or self._partitions or by_size
        feeders = self.add_wave([(branch, output(index, partitions)) for index, branch in enumerate(branches)])
        return [_Branch(reading, partitions, size, feeders=feeders)]
