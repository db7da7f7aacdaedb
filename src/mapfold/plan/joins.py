"""Chooses how a join runs.

The side that looks smaller is the build side, which a task holds while the probe side streams past it. The build side
is shuffled first, which measures it. If it is small, it becomes a hash table in every worker and the probe side is
never shuffled. Otherwise that shuffle was needed anyway.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from mapfold.formats.base import Piece
from mapfold.kernel import native
from mapfold.plan import logical
from mapfold.plan.branches import Alignment, Branch, KeptRecords, Side, StageGroup, alignment_of, merging, size_of
from mapfold.plan.builder import PlanBuilder
from mapfold.plan.program import (
    Grouping,
    Joining,
    KeepRecords,
    ReadFrames,
    ReadGroups,
    ReadJoined,
    ReadSplit,
    ShuffleByKey,
    Step,
)
from mapfold.plan.requests import BroadcastTable, Measure, Planning
from mapfold.plan.rules.choices import JoinMethod, Placement
from mapfold.plan.steps import probe_step
from mapfold.support.errors import UsageError
from mapfold.support.sizes import format_size

BUILD, COPY, PROBE = native.JOIN_TAGS
# A table's unmatched records cannot come out, as no one task sees all that could match them.
_MAY_BE_A_TABLE = {"inner": (1, 0), "left": (1,), "right": (0,), "full": (), "semi": (1,), "anti": (1,)}


class _Input(NamedTuple):
    name: str
    branches: list[Branch]
    grouping: Grouping
    kept: KeptRecords  # Lasts from round to round, if the input does.

    @property
    def size(self) -> int:
        return size_of(self.branches)


def plan_join(
    planner: PlanBuilder, node: logical.Join, branches: list[list[Branch]], kept: list[KeptRecords | None]
) -> Planning[list[Branch]]:
    """Gives the branches of the joined pairs. Each list has the left side and then the right."""
    both = Grouping(node.partitioner)
    groupings = both, both._replace(values=native.NoValues) if node.how in ("semi", "anti") else both
    inputs = [
        _Input(name, branches[side], groupings[side], kept[side] or KeptRecords([]))
        for side, name in enumerate(("left", "right"))
    ]
    if node.strategy == "merge":
        return [_merge(planner, node, *inputs)]
    sizes = [side.size for side in inputs]
    candidate = min(_MAY_BE_A_TABLE[node.how], key=sizes.__getitem__, default=None)
    asked = candidate if node.strategy == "broadcast" else None
    method = planner.decide(JoinMethod(node, candidate, sizes, planner.options.broadcast_size, asked))
    place = min((1, 0), key=sizes.__getitem__) if method.broadcast is None else method.broadcast
    return (yield from _Join(planner, node, inputs[place], inputs[1 - place]).plan(method))


class _Join:
    """Plans a join by broadcast or by repartition, once its build side is chosen."""

    def __init__(self, planner: PlanBuilder, node: logical.Join, build: _Input, probe: _Input) -> None:
        self._planner = planner
        self._node = node
        self._build = build
        self._probe = probe
        self._size = build.size + probe.size
        self._joining = Joining(node.how, build.name == "left", node.match_none)
        own = self._usable_alignment(probe)
        suggested = own.partitions if own else probe.kept.partitions or build.kept.partitions
        self._partitions = planner.partitions_for(node.partitions, self._size, suggested)
        self._wanted = Alignment(node.partitioner, self._partitions)
        self._notes: list[str] = []

    def plan(self, method: JoinMethod) -> Planning[list[Branch]]:
        build, probe = self._build, self._probe
        build_group = None
        # A probe side that is in place, or shuffled once for a whole loop, leaves nothing for a table to save.
        is_ready = self._is_in_place(probe) or (self._planner.loops and probe.kept.branches and not self._node.strategy)
        if method.broadcast is not None and not is_ready:
            build_group = self._shuffle(build, BUILD)
            if (yield from self._is_small(build_group)):
                return (yield from self._broadcast(build_group))
        if build_group is None and not self._is_in_place(build):
            build_group = self._shuffle(build, BUILD)
        sides = [Side.shuffled(build_group) if build_group else self._in_task(build, BUILD)]
        hot: frozenset[bytes] = frozenset()
        if self._is_in_place(probe):
            sides.append(self._in_task(probe, PROBE))
        else:
            spreads = method.spreads_hot_keys and bool(build_group) and self._partitions > 1
            sides.append(Side.shuffled(group := self._shuffle(probe, PROBE, spreads)))
            if spreads and self._planner.options.can_measure:
                hot = (yield Measure(group)).hot_keys
        if hot and build_group:
            self._notes.append(f"spread-hot-keys: {len(hot)} of the {probe.name} side's keys go to every task")
            sides.append(Side.shuffled(self._copy_hot_keys(build_group, hot)))
        if self._node.strategy:
            self._notes.append("repartition, as asked")
        elif not self._notes and not any(side.in_task for side in sides):
            self._notes.append(f"repartition, holding the {build.name} side's values one key at a time")
        branch = merging(ReadJoined(self._joining, ()), sides, self._partitions, self._size)
        return [branch.noting(*self._notes)._replace(alignment=None if hot else self._wanted)]

    def _usable_alignment(self, side: _Input) -> Alignment | None:
        choice = Placement(alignment_of(side.branches), self._node.partitioner)
        return None if self._node.strategy else self._planner.decide(choice).usable

    def _is_in_place(self, side: _Input) -> bool:
        return self._usable_alignment(side) == self._wanted

    def _in_task(self, side: _Input, tag: int) -> Side:
        note = f"skip-shuffles: the {side.name} side is already partitioned and sorted by key"
        return side.branches[0].noting(note).as_side(side.grouping, tag, self._partitions)

    def _shuffle(self, side: _Input, tag: int, spreads: bool = False) -> StageGroup:
        output = ShuffleByKey(side.grouping, self._partitions, tag=tag, spreads_hot_keys=spreads)
        if output not in side.kept.shuffles:
            notes = self._planner.why_partitions(self._node.partitions, self._size)
            side.kept.shuffles[output] = self._planner.add_stages([(b.noting(*notes), output) for b in side.branches])
            side.kept.partitions = self._partitions
        return side.kept.shuffles[output]

    def _is_small(self, group: StageGroup) -> Planning[bool]:
        if self._node.strategy == "broadcast":
            self._notes.append("broadcast, as asked")
            return True
        measures, limit = self._planner.options.can_measure, self._planner.options.broadcast_size
        size: int = (yield Measure(group)).size if measures else self._build.size
        found = f"measured {format_size(size)}" if measures else f"will be measured; its input is {format_size(size)}"
        choice, relation = ("broadcast-joins", "within") if size <= limit else ("repartition", "over")
        self._notes.append(f"{choice}: the {self._build.name} side {found}, {relation} {format_size(limit)}")
        return size <= limit

    def _broadcast(self, group: StageGroup) -> Planning[list[Branch]]:
        planner, tables = self._planner, self._build.kept.tables
        if group not in tables:
            frames = merging(ReadFrames(), [Side.shuffled(group)], self._partitions, self._build.size)
            merged = planner.add_stages([(frames._replace(is_internal=True), KeepRecords())])
            table, size = None, 0
            if planner.options.can_measure:
                size = (yield Measure(group)).size
                table = yield BroadcastTable(merged, size)
            tables[group] = table, size, f"stage {merged.stages[0]}"
        table, size, origin = tables[group]
        branches = self._probe.branches
        if planner.hooks.teardown:
            branches = planner.keep(branches, "what teardown() yields must be joined too")
        steps = [probe_step(table, self._joining, origin)._replace(memory=size)]
        if planner.options.may_skip:
            # A later step's failure then costs one joined pair, as after a shuffle, and not all matches of a record.
            steps.append(Step("map_partitions", iter, "take each joined pair as a record of its own"))
        for step in steps:
            branches = [branch.then(step, keeps_keys=True) for branch in branches]
        return [branch.noting(*self._notes) for branch in branches]

    def _copy_hot_keys(self, build: StageGroup, hot: frozenset[bytes]) -> StageGroup:
        """Each task that gets some of a hot key's probe records needs all of its build records."""
        if not self._joining.match_none:
            hot -= {native.encode_key(None)}
        homes = frozenset(native.partition_of(key, self._partitions) for key in hot)
        reading = ReadGroups(Grouping(), partial(_pairs_of_hot_keys, hot), only=homes)
        branch = merging(reading, [Side.shuffled(build)], self._partitions, 0)._replace(is_internal=True)
        output = ShuffleByKey(Grouping(), self._partitions, tag=COPY, fan_out=partial(_elsewhere, self._partitions))
        return self._planner.add_stages([(branch, output)])


def _pairs_of_hot_keys(hot: frozenset[bytes], key: Any, values: Iterator[Any]) -> Any:
    return ((key, value) for value in values) if native.encode_key(key, True) in hot else []


def _elsewhere(partitions: int, key: Any, value: Any) -> list[int]:
    home = native.partition_of(native.encode_key(key, True), partitions)
    return [partition for partition in range(partitions) if partition != home]


def _merge(planner: PlanBuilder, node: logical.Join, left: _Input, right: _Input) -> Branch:
    parts = [_as_parts(planner, side) for side in (left, right)]
    if parts[0].tasks != parts[1].tasks:
        raise UsageError(
            f"a merge join needs inputs with the same number of parts, not {parts[0].tasks} and {parts[1].tasks}; "
            "write both with the same partitions=, or leave out strategy="
        )
    partitions = parts[0].tasks
    sides = [parts[0].as_side(left.grouping, PROBE, partitions), parts[1].as_side(right.grouping, BUILD, partitions)]
    branch = merging(ReadJoined(Joining(node.how, False, node.match_none), ()), sides, partitions, size_of(parts))
    return branch.noting("merge, as asked")._replace(alignment=Alignment(node.partitioner, partitions))


def _as_parts(planner: PlanBuilder, side: _Input) -> Branch:
    """The side with a task for each part: each of its files, or all of a source that has none."""
    if len(side.branches) > 1:
        raise UsageError(f"a merge join cannot take a union as its {side.name} side; leave out strategy=")
    (branch,) = side.branches
    if isinstance(branch.input, ReadSplit):
        files: list[list[Piece]] = []
        for piece in (piece for split in branch.readings[0].splits for piece in split):
            if not files or (piece.path and not piece.continues):
                files.append([])
            files[-1].append(piece)
        splits = [tuple(pieces) for pieces in files] or [()]
        branch = branch._replace(tasks=len(splits), readings=(branch.readings[0]._replace(splits=splits),))
    return planner.keep([branch], "what teardown() yields must be joined too")[0] if planner.hooks.teardown else branch
