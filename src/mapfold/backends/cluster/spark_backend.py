"""Runs each wave as one Spark job. The shuffle is Spark's own, and Spark makes lost output again.

This reaches below PySpark's RDD class in two places. `partitionBy` would hold a task's whole output in memory and
pickle it a second time, and Python has no way to run a shuffle's map side alone, or any job without blocking.
"""

from __future__ import annotations

import pickle
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import groupby
from typing import Any, Self

from mapfold.backends.base import Backend, Job, Listener, Session, Stage, TaskFailed, TaskId, refuse
from mapfold.backends.cluster.execution import Receipt
from mapfold.backends.cluster.kit import pack_kit
from mapfold.backends.cluster.session import ClusterSession, cluster_failure, distinct_feeds, lost_result, remote_entry
from mapfold.backends.cluster.spark_connection import connect
from mapfold.errors import JobError
from mapfold.settings import Settings
from mapfold.task.messages import TaskResult

_TASKS = "mapfold.backends.cluster.spark_tasks"
_POLL_SECONDS = 0.02


class SparkBackend(Backend):
    places_tasks = True

    def __init__(self, settings: Settings) -> None:
        refuse(settings, "speculate", "task_timeout", "retries", "resume", "debug")
        self._settings = settings
        with ExitStack() as cleanup:
            self._context = connect(settings, cleanup)
            self._cleanup = cleanup.pop_all()

    def open(self, job: Job, listener: Listener) -> Session:
        return _SparkSession(job, listener, self._settings, self._context)

    def close(self) -> None:
        self._cleanup.close()


class _SparkSession(ClusterSession):
    def __init__(self, job: Job, listener: Listener, settings: Settings, context: Any) -> None:
        from pyspark.accumulators import AddingAccumulatorParam

        super().__init__(job, listener, settings, _tasks_per_machine(context), compress=False)  # Spark compresses.
        self._context = context
        self._jvm = context._jvm
        self._kit = context.broadcast(pickle.dumps(pack_kit(job)))
        self._receipts = context.accumulator([], AddingAccumulatorParam([]))
        self._stages: dict[int, Stage] = {}
        self._outputs: dict[int, Any] = {}  # For each stage, the Java RDD that holds its whole wave's output.
        self._offsets: dict[int, int] = {}  # Where in that RDD its tasks start.
        self._adopted: set[int] = set()

    def run(self, batch: Sequence[Stage], finished: Mapping[TaskId, TaskResult]) -> None:
        self._stages.update({stage.id: stage for stage in batch})
        futures = []
        try:
            for _, wave in groupby(batch, lambda stage: stage.wave):
                futures.append(self._start(list(wave)))
            self._follow(futures, batch)
        except BaseException:
            for future in futures:
                future.cancel()
            raise

    def adopt(self, stage: Stage, results: Sequence[TaskResult], owner: Self, original: Stage) -> None:
        self._outputs[stage.id] = owner._outputs[original.id]
        self._adopted.add(stage.id)

    def read(self, stage: Stage, task: int) -> Iterator[bytes]:
        from py4j.protocol import Py4JJavaError
        from pyspark.serializers import NoOpSerializer
        from pyspark.util import _load_from_socket

        try:
            server = self._jvm.PythonRDD.runJob(
                self._context._jsc.sc(), self._outputs[stage.id], [self._offsets[stage.id] + task]
            )
        except Py4JJavaError as error:
            raise cluster_failure(TaskId(stage.id, task), "Spark", error.java_exception.getMessage()) from None
        if self._receipts.value and any(self._is_news(receipt) for receipt in self._take_receipts()):
            raise lost_result()
        with _load_from_socket(server, NoOpSerializer()) as records:
            yield from self._frames(TaskId(stage.id, task), map(pickle.loads, records))

    def release(self, stage: Stage) -> None:
        """Spark removes shuffle files once nothing refers to them."""
        output = self._outputs.pop(stage.id)
        if stage.id not in self._adopted and not stage.keyed:
            output.unpersist(False)

    def close(self) -> None:
        if self._context._jsc is not None:
            for stage in self._outputs.keys() - self._adopted:
                self.release(self._stages[stage])
            for shared in (self._kit, *self._shared.values()):
                shared.destroy()
        self._outputs.clear()

    def _share(self, content: bytes) -> Any:
        return self._context.broadcast(content)

    def _start(self, wave: Sequence[Stage]) -> Any:
        # Spark would take a partitioner as a reason to skip a shuffle, or to merge the partitions of a union.
        keeps_partitioner = len(wave) == 1 and not wave[0].keyed
        tasks = self._union([self._tasks(stage, keeps_partitioner) for stage in wave])
        if wave[0].keyed:
            pairs = self._shuffle(tasks, wave[0].routes)
            future = self._context._jsc.sc().submitMapStage(pairs.rdd().dependencies().head())
            output = self._jvm.PythonRDD.valueOfPair(pairs)
        else:
            if wave[0].partitions:
                tasks.persist(self._jvm.org.apache.spark.storage.StorageLevel.DISK_ONLY())
            future, output = self._count(tasks), tasks
        self._outputs.update({stage.id: output for stage in wave})
        self._offsets.update({stage.id: stage.first_number - wave[0].first_number for stage in wave})
        return future

    def _tasks(self, stage: Stage, keeps_partitioner: bool) -> Any:
        order, splits = self._order(stage, 0), None
        order = order._replace(spec=order.spec._replace(splits=None))
        records = self._fed(stage) if stage.feeds else self._splits(stage)
        if stage.feeds and stage.splits:
            splits = self._shared[f"splits of {stage.id}"] = self._context.broadcast(stage.splits)
        arguments = pickle.dumps(order), stage.keyed, self._kit, self._broadcasts(stage), splits, self._receipts
        return self._apply(records, "run", *arguments, keeps_partitioner=keeps_partitioner)

    def _fed(self, stage: Stage) -> Any:
        """An RDD whose partition N has all the parcels for task N."""
        outputs = [self._outputs[feed.stages[0].id] for feed in distinct_feeds(stage)]
        if stage.boundaries is not None:
            return self._reshuffled(outputs[0], stage.tasks, "cut", pickle.dumps(stage.boundaries))
        if len(outputs) > 1:  # A union of RDDs that have one partitioner joins their partitions.
            outputs = [
                rdd if rdd.rdd().partitioner().isDefined() else self._reshuffled(rdd, stage.tasks, "address_to_self")
                for rdd in outputs
            ]
        return self._union(outputs)

    def _reshuffled(self, records: Any, partitions: int, function: str, *arguments: Any) -> Any:
        return self._jvm.PythonRDD.valueOfPair(self._shuffle(self._apply(records, function, *arguments), partitions))

    def _splits(self, stage: Stage) -> Any:
        """An RDD with one split in each partition, which prefers the hosts that hold it."""
        as_sequence = self._jvm.PythonUtils.toSeq
        if not any(stage.hosts):
            from pyspark.serializers import NoOpSerializer

            def read(path: str) -> Any:
                return self._jvm.PythonRDD.readRDDFromFile(self._context._jsc, path, stage.tasks)

            def serve() -> Any:
                return self._jvm.PythonParallelizeServer(self._context._jsc.sc(), stage.tasks)

            return self._context._serialize_to_jvm(stage.splits, NoOpSerializer(), read, serve)
        placed = [
            self._jvm.scala.Tuple2(bytearray(split), as_sequence(list(hosts)))
            for split, hosts in zip(stage.splits, stage.hosts, strict=True)
        ]
        tag = self._jvm.org.apache.spark.api.java.JavaSparkContext.fakeClassTag()
        return self._context._jsc.sc().makeRDD(as_sequence(placed), tag).toJavaRDD()

    def _apply(self, records: Any, function: str, *arguments: Any, keeps_partitioner: bool = False) -> Any:
        from pyspark import RDD
        from pyspark.serializers import NoOpSerializer

        call: Callable[..., Any] = partial(remote_entry(), _TASKS, function, *arguments)
        applied = RDD(records, self._context, NoOpSerializer()).mapPartitionsWithIndex(call, keeps_partitioner)
        applied._bypass_serializer = True
        variables = self._context.environment
        self._context.environment = {**variables, "PYTHONHASHSEED": "0"}
        try:
            return applied._jrdd
        finally:
            self._context.environment = variables

    def _union(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        array = self._context._gateway.new_array(self._jvm.org.apache.spark.api.java.JavaRDD, len(parts))
        array[:] = parts
        return self._context._jsc.union(array)

    def _shuffle(self, keyed: Any, partitions: int) -> Any:
        pairs = self._jvm.PairwiseRDD(keyed.rdd()).asJavaPairRDD()
        return pairs.partitionBy(self._jvm.PythonPartitioner(partitions, 0))

    def _count(self, tasks: Any) -> Any:
        return self._jvm.org.apache.spark.rdd.AsyncRDDActions(tasks.rdd(), tasks.classTag()).countAsync()

    def _follow(self, futures: list[Any], batch: Sequence[Stage]) -> None:
        tasks = [TaskId(stage.id, task) for stage in batch for task in range(stage.tasks)]
        running = list(futures)
        while running:
            ended = [future for future in running if future.isCompleted()]
            for receipt in self._take_receipts():
                if failure := self._account(self._stages[receipt.task.stage], receipt):
                    raise TaskFailed(receipt.task, failure)
            for future in ended:
                running.remove(future)
                if (ending := future.value().get()).isFailure():
                    task = next((task for task in tasks if task not in self._digests), tasks[0])
                    raise cluster_failure(task, "Spark", ending.exception().getMessage())
            self._listener.tick()
            time.sleep(_POLL_SECONDS * bool(running))
        if not all(task in self._digests for task in tasks):
            raise JobError("Spark finished a stage without reporting all of its tasks; run the job again")

    def _take_receipts(self) -> Iterator[Receipt]:
        arrived = self._receipts.value  # Spark's thread appends to this very list.
        while arrived:
            yield pickle.loads(arrived.pop(0))

    def _is_news(self, receipt: Receipt) -> bool:
        return not isinstance(receipt.outcome, TaskResult) or receipt.outcome.digest != self._digests[receipt.task]


def _tasks_per_machine(context: Any) -> int:
    hosts = {executor.host() for executor in context._jsc.sc().statusTracker().getExecutorInfos()}
    # The driver is listed too, and may have a machine to itself. Guessing high only makes each task's share smaller.
    return max(1, -(-int(context.defaultParallelism) // max(1, len(hosts) - 1)))
