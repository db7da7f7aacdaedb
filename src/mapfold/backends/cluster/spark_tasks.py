"""What runs in Spark's Python workers. Records between them and the JVM are plain bytes."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from mapfold.backends.cluster.execution import Order, execute
from mapfold.backends.cluster.parcels import Parcel, cut_into_ranges


def run(
    pickled_order: bytes,
    keyed: bool,
    kit: Any,
    broadcasts: dict[str, Any],
    splits: Any,
    receipts: Any,
    task: int,
    records: Iterator[bytes],
) -> Iterator[bytes]:
    """`pickled_order` is that of the stage's first task. A task with no feeds has its splits as its one record.

    The receipt goes back through an accumulator. A failure is reported in it and not raised, because Spark would
    retry the task and then bury the cause in a Java stack trace.
    """
    first: Order = pickle.loads(pickled_order)
    own_splits = (splits and splits.value[task]) if first.feeds else b"".join(records)
    spec = first.spec._replace(index=first.spec.index + task, number=first.spec.number + task, splits=own_splits)
    order = first._replace(task=first.task._replace(task=task), spec=spec)
    hosts = [name for variable in ("SPARK_LOCAL_HOSTNAME", "SPARK_LOCAL_IP") if (name := os.environ.get(variable))]
    fetchers = {identity: partial(getattr, shared, "value") for identity, shared in broadcasts.items()}
    received = map(pickle.loads, records) if first.feeds else []
    receipt, parcels = execute(order, lambda: pickle.loads(kit.value), fetchers, received, hosts)
    receipts.add([pickle.dumps(receipt)])
    return _records(parcels, keyed)


def address_to_self(task: int, records: Iterator[bytes]) -> Iterator[bytes]:
    for record in records:
        yield from (task.to_bytes(8), record)


def cut(pickled_boundaries: bytes, task: int, records: Iterator[bytes]) -> Iterator[bytes]:
    return _records(cut_into_ranges(map(pickle.loads, records), pickle.loads(pickled_boundaries)), keyed=True)


def _records(parcels: Iterable[Parcel], keyed: bool) -> Iterator[bytes]:
    """For a shuffle, the JVM takes records two at a time: a partition number and its value."""
    for parcel in parcels:
        if keyed:
            yield parcel.route.to_bytes(8)
        yield pickle.dumps(parcel, pickle.HIGHEST_PROTOCOL)
