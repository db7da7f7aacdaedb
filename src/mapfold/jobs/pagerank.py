"""Rank the nodes of a directed graph, given as an edge list. Gives each node and its rank; the ranks add up to 1."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import mapfold as mf
from mapfold.jobs.common.edges import Edge, neighbours, parse_edges

Ranks = mf.Dataset[tuple[Any, float]]

input_format = "text"


def pipeline(
    lines: mf.Dataset[str],
    *,
    damping: float = 0.85,
    tolerance: float = 1e-6,
    max_rounds: int = 100,
    detect_header: bool = True,
) -> Ranks:
    return pagerank(parse_edges(lines, detect_header), damping=damping, tolerance=tolerance, max_rounds=max_rounds)


def pagerank(
    edges: mf.Dataset[Edge], *, damping: float = 0.85, tolerance: float = 1e-6, max_rounds: int = 100
) -> Ranks:
    """Stops when the ranks of all nodes together move by no more than `tolerance`. Repeated edges count once."""
    if not 0 <= damping <= 1:
        raise mf.UsageError(f"damping must be from 0 to 1, not {damping}")
    if not tolerance >= 0:
        raise mf.UsageError(f"tolerance must be at least 0, not {tolerance}")

    def rank(links: mf.Dataset[tuple[Any, list[Any]]]) -> Ranks:
        # `links` and `dead_ends` are made outside the loop, so they are partitioned once and stay where they are.
        nodes = links.count()
        if not nodes:
            return mf.from_items([])
        dead_ends = links.filter(_is_dead_end)

        def step(ranks: Ranks) -> Ranks:
            # A node without links gives its rank to all nodes alike.
            stranded = ranks.join(dead_ends, "semi").map(_without_node).fold(mf.Sum(), partitions=1)
            base = (1 - damping + damping * sum(total for _, total in stranded)) / nodes
            received = links.join(ranks).flat_map(_shares).fold(mf.Sum())
            return received.map_values(partial(_damped, base, damping))

        return links.map_values(lambda _: 1 / nodes).iterate(step, until=tolerance or None, max_rounds=max_rounds)

    return neighbours(edges, directed=True).defer(rank)


def _is_dead_end(links: tuple[Any, list[Any]]) -> bool:
    return not links[1]


def _without_node(ranked: tuple[Any, float]) -> tuple[None, float]:
    return None, ranked[1]


def _shares(joined: tuple[Any, tuple[list[Any], float]]) -> Iterator[tuple[Any, float]]:
    node, (targets, rank) = joined
    yield node, 0.0  # It keeps a rank even if nothing links to it.
    share = rank / (len(targets) or 1)
    for target in targets:
        yield target, share


def _damped(base: float, damping: float, received: float) -> float:
    return base + damping * received
