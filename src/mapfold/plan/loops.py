"""Plans a loop a round at a time. Each round's state is kept, and what does not change is computed once."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mapfold.plan import logical
from mapfold.plan.logical import Node
from mapfold.plan.planner import Loop, NeedsResults, Planner
from mapfold.plan.sameness import signature

CHECKPOINT_ROUNDS = 5


@contextmanager
def rounds(planner: Planner) -> Iterator[Rounds]:
    with planner.looping() as loop:
        yield Rounds(planner, loop)


class Rounds:
    def __init__(self, planner: Planner, loop: Loop) -> None:
        self.number = 0
        self._planner = planner
        self._loop = loop
        self._checkpoint: Node | None = None
        self._known: dict[tuple[str, tuple[Node, ...]], Node] = {}

    def next_state(self, state: Node, build: Callable[[], Node], distance: float | None) -> logical.Planned:
        """Runs one round. `build` gives the new state in terms of the old."""
        self.number += 1
        if self._planner.runner:
            self._planner.runner.report_round(self.number, distance)
        stages = len(self._planner.plan.stages)
        built = build()
        if self._planner.applies("keep-invariants"):
            built = self._with_invariants(built, state, has_read_state=len(self._planner.plan.stages) > stages)
        kept = self.keep(built)
        if self.number % CHECKPOINT_ROUNDS == 0:
            self._checkpoint = kept  # While this is held, lost data is made again from here and not from the start.
        return kept

    def keep(self, node: Node) -> logical.Planned:
        """Sizes are measured, as estimates would compound from round to round."""
        planner = self._planner
        planner.expect([node])
        branches = planner.keep(planner.branches(node), "the state of a loop")
        if planner.runner is None:
            raise NeedsResults(
                "That was a loop's first round. Later rounds repeat the stages that depend on its state."
            )
        sizes = [sum(result.size for result in planner.running().results(branch.feeds[0][0])) for branch in branches]
        return logical.Planned(
            planner, [branch._replace(size=size) for branch, size in zip(branches, sizes, strict=True)]
        )

    def contents(self, state: logical.Planned) -> tuple[int, int]:
        """Equal for the same records, in any order."""
        results = [
            result for branch in state.branches for result in self._planner.running().results(branch.feeds[0][0])
        ]
        return sum(result.records for result in results), sum(result.checksum for result in results) % 2**64

    def _with_invariants(self, root: Node, state: Node, has_read_state: bool) -> Node:
        """A step makes new nodes each round. Those that do the same to the same parents become one node."""
        known, self._known = self._known, {}
        is_outer, varying, split = self._loop.is_invariant, {state}, self._planner.options.split
        self._loop.also = set()
        # The first round has nothing to compare with. It guesses, unless the step may have used the state's values.
        guesses = self.number == 1 and not has_read_state

        def canonical(node: Node) -> Node:
            if node in varying or is_outer(node):
                return node
            own = None if varying.intersection(node.parents) else signature(node, split, has_read_state)
            if own is None:
                varying.add(node)
                return node
            name = own, node.parents
            same = self._known.setdefault(name, known.get(name, node))
            if guesses or name in known:
                self._loop.also.add(same)
            return same

        return logical.rewrite(root, canonical, lambda node: node is state or is_outer(node))
