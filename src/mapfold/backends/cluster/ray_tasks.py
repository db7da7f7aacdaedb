"""What runs on Ray's workers. Arguments that are mapfold's own come pickled, so that a worker without it can say so."""

from __future__ import annotations

import bisect
import pickle
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import ray

from mapfold.backends.cluster.execution import Order, execute
from mapfold.backends.cluster.parcels import Parcel, cut_into_ranges
from mapfold.task.messages import Failure

# A Failure stands in for the output of a task that Ray ran again after losing a node, and that then failed.
Bundle = list[Parcel] | Failure


def greet() -> None:
    """Reaching this shows that the worker has the right versions."""


def run(
    pickled_order: bytes, kit: list[Any], broadcasts: dict[str, Any], lanes: Sequence[range], *bundles: Bundle
) -> Any:
    """Returns a receipt, then a bundle for each lane. Ray does not fetch references inside a list or a dict."""
    order: Order = pickle.loads(pickled_order)
    if failure := _failure_among(bundles):
        raise RuntimeError(f"a lost task failed when it ran again: {failure.message}")
    fetchers = {identity: partial(ray.get, reference) for identity, reference in broadcasts.items()}
    receipt, parcels = execute(
        order, lambda: ray.get(kit[0]), fetchers, list(_parcels(bundles)), [ray.util.get_node_ip_address()]
    )
    if isinstance(receipt.outcome, Failure):
        return _returns([receipt, *[receipt.outcome] * len(lanes)])
    return _returns([receipt, *_bundles(parcels, lanes)])


def regroup(pickled_boundaries: bytes | None, lanes: Sequence[range], *bundles: Bundle) -> Any:
    """With boundaries, the bundle is one producer's sorted output, which is cut first."""
    if failure := _failure_among(bundles):
        return _returns([failure] * len(lanes))
    parcels = _parcels(bundles)
    if pickled_boundaries is not None:
        parcels = cut_into_ranges(parcels, pickle.loads(pickled_boundaries))
    return _returns(_bundles(parcels, lanes))


def _failure_among(bundles: Sequence[Bundle]) -> Failure | None:
    return next((bundle for bundle in bundles if isinstance(bundle, Failure)), None)


def _parcels(bundles: Sequence[Bundle]) -> Iterable[Parcel]:
    return chain.from_iterable(bundle for bundle in bundles if isinstance(bundle, list))


def _bundles(parcels: Iterable[Parcel], lanes: Sequence[range]) -> list[list[Parcel]]:
    """Marked as buffers, frames go into the object store with one copy, and come out with none."""
    bundles: list[list[Parcel]] = [[] for _ in lanes]
    starts = [lane.start for lane in lanes]
    for parcel in parcels:
        data = pickle.PickleBuffer(parcel.data) if parcel.frames else b""
        bundles[bisect.bisect(starts, parcel.route) - 1].append(parcel._replace(data=data))
    return bundles


def _returns(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)
