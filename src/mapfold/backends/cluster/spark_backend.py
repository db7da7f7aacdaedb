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
from typing import Any

from mapfold.backends.base import Backend, Job, Listener, Session, Stage, TaskFailed, TaskId, refuse
from mapfold.backends.cluster.execution import Receipt
from mapfold.backends.cluster.kit import pack_kit
from mapfold.backends.cluster.session import ClusterSession, cluster_failure, lost_result, remote_entry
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

    def run(self, wave: Sequence[Stage], finished: Mapping[TaskId, TaskResult]) -> None:
        self._stages.update({stage.id: stage for stage in wave})
        tasks = self._union([self._tasks(stage) for stage in wave])
        if wave[0].keyed:
            pairs = self._shuffle(tasks, wave[0].partitions)
            future = self._context._jsc.sc().submitMapStage(pairs.rdd().dependencies().head())
            output = self._jvm.PythonRDD.valueOfPair(pairs)
        else:
            if wave[0].partitions:
                tasks.persist(self._jvm.org.apache.spark.storage.StorageLevel.DISK_ONLY())
            future, output = self._count(tasks), tasks
        self._outputs.update({stage.id: output for stage in wave})
        self._follow(future, wave)

    def read(self, stage: Stage, task: int) -> Iterator[bytes]:
        from py4j.protocol import Py4JJavaError
        from pyspark.serializers import NoOpSerializer
        from pyspark.util import _load_from_socket

        try:
            server = self._jvm.PythonRDD.runJob(
                self._context._jsc.sc(), self._outputs[stage.id], [stage.first_number + task]
            )
        except Py4JJavaError as error:
            raise cluster_failure(TaskId(stage.id, task), "Spark", error.java_exception.getMessage()) from None
        if self._receipts.value and any(self._is_news(receipt) for receipt in self._take_receipts()):
            raise lost_result()
        with _load_from_socket(server, NoOpSerializer()) as records:
            yield from self._frames(TaskId(stage.id, task), map(pickle.loads, records))

    def release(self, stage: Stage) -> None:
        """Spark removes shuffle files once nothing refers to them."""
        self._outputs.pop(stage.id).unpersist(False)

    def close(self) -> None:
        if self._context._jsc is not None:
            for output in self._outputs.values():
                output.unpersist(False)
            self._kit.destroy()
        self._outputs.clear()

    def _tasks(self, stage: Stage) -> Any:
        order = self._order(stage, 0)
        if stage.splits:
            records = self._splits(stage)
            order = order._replace(spec=order.spec._replace(split=b""))
        else:
            records = self._outputs[stage.feeders[0].id]
        if stage.boundaries is not None:
            cut = self._apply(records, "cut", pickle.dumps(stage.boundaries))
            records = self._jvm.PythonRDD.valueOfPair(self._shuffle(cut, stage.tasks))
        return self._apply(records, "run", pickle.dumps(order), stage.keyed, self._kit, self._receipts)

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

    def _apply(self, records: Any, function: str, *arguments: Any) -> Any:
        from pyspark import RDD
        from pyspark.serializers import NoOpSerializer

        call: Callable[..., Any] = partial(remote_entry(), _TASKS, function, *arguments)
        applied = RDD(records, self._context, NoOpSerializer()).mapPartitionsWithIndex(call)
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
        return pairs.partitionBy(self._jvm.PythonPartitioner(partitions, id(self)))

    def _count(self, tasks: Any) -> Any:
        return self._jvm.org.apache.spark.rdd.AsyncRDDActions(tasks.rdd(), tasks.classTag()).countAsync()

    def _follow(self, future: Any, wave: Sequence[Stage]) -> None:
        try:
            while True:
                is_over = future.isCompleted()
                for receipt in self._take_receipts():
                    if failure := self._account(self._stages[receipt.task.stage], receipt):
                        raise TaskFailed(receipt.task, failure)
                if is_over:
                    break
                self._listener.tick()
                time.sleep(_POLL_SECONDS)
        except BaseException:
            future.cancel()
            raise
        tasks = [TaskId(stage.id, task) for stage in wave for task in range(stage.tasks)]
        unfinished = [task for task in tasks if task not in self._digests]
        if (ending := future.value().get()).isFailure():
            raise cluster_failure((unfinished or tasks)[0], "Spark", ending.exception().getMessage())
        if unfinished:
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
