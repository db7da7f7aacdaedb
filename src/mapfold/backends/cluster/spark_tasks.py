"""What runs in Spark's Python workers. Records between them and the JVM are plain bytes."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

from mapfold.backends.cluster.execution import Order, execute
from mapfold.backends.cluster.parcels import Parcel, cut_into_ranges


def run(
    pickled_order: bytes, keyed: bool, kit: Any, receipts: Any, task: int, records: Iterator[bytes]
) -> Iterator[bytes]:
    """`pickled_order` is that of the stage's first task. A map task's one record is its split.

    The receipt goes back through an accumulator. A failure is reported in it and not raised, because Spark would
    retry the task and then bury the cause in a Java stack trace.
    """
    first: Order = pickle.loads(pickled_order)
    is_map = first.spec.split is not None
    spec = first.spec._replace(number=first.spec.number + task, split=b"".join(records) if is_map else None)
    order = first._replace(task=first.task._replace(task=task), spec=spec)
    hosts = [name for variable in ("SPARK_LOCAL_HOSTNAME", "SPARK_LOCAL_IP") if (name := os.environ.get(variable))]
    receipt, parcels = execute(
        order, lambda: pickle.loads(kit.value), [] if is_map else map(pickle.loads, records), hosts
    )
    receipts.add([pickle.dumps(receipt)])
    return _records(parcels, keyed)


def cut(pickled_boundaries: bytes, task: int, records: Iterator[bytes]) -> Iterator[bytes]:
    return _records(cut_into_ranges(map(pickle.loads, records), pickle.loads(pickled_boundaries)), keyed=True)


def _records(parcels: Iterable[Parcel], keyed: bool) -> Iterator[bytes]:
    """For a shuffle, the JVM takes records two at a time: a partition number and its value."""
    for parcel in parcels:
        if keyed:
            yield parcel.partition.to_bytes(8)
        yield pickle.dumps(parcel, pickle.HIGHEST_PROTOCOL)
