"""Runs tasks as Ray tasks. The shuffle moves through the object store, and Ray makes lost objects again."""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, Self

from mapfold.backends.base import Backend, Feed, Job, Listener, Session, Stage, TaskFailed, TaskId, refuse
from mapfold.backends.cluster.kit import pack_kit
from mapfold.backends.cluster.ray_connection import connect
from mapfold.backends.cluster.routing import choose_fan, divide, route
from mapfold.backends.cluster.session import ClusterSession, cluster_failure, distinct_feeds, lost_result, remote_entry
from mapfold.settings import Settings
from mapfold.task.messages import TaskResult

_TASKS = "mapfold.backends.cluster.ray_tasks"
_POLL_SECONDS = 0.1
_LEAST_BACKLOG = 256  # Waiting tasks are what makes an autoscaler add nodes, and what a new node is given.
_TASK_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",
    "RAY_max_direct_call_object_size": "1024",  # Smaller objects are kept by the driver.
}


class RayBackend(Backend):
    places_tasks = True
    _requested = 0  # CPUs, of the autoscaler.

    def __init__(self, settings: Settings) -> None:
        refuse(settings, "speculate", "task_timeout", "resume", "debug")
        self.settings = settings
        with ExitStack() as cleanup:
            self.ray, variables = connect(settings, cleanup)
            self.entry = self.ray.remote(runtime_env={"env_vars": _TASK_ENVIRONMENT | variables})(remote_entry())
            self._cleanup = cleanup.pop_all()
        self._greeted: set[str] = set()

    def open(self, job: Job, listener: Listener) -> Session:
        nodes = [node for node in self.ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        self._greet({node["NodeID"] for node in nodes} - self._greeted)
        return _RaySession(job, listener, self, nodes)

    def capacity(self) -> int:
        cpus = int(self.ray.cluster_resources().get("CPU", 0))
        return min(cpus, self.settings.workers or cpus)

    def hold(self, workers: int) -> int:
        # A cluster has one standing request, which outlives its driver. Another's is left alone where it can be.
        if workers != self._requested:
            from ray.autoscaler.sdk import request_resources

            request_resources(num_cpus=workers)
            self._requested = workers
        return workers

    def close(self) -> None:
        with self._cleanup:
            self.hold(0)

    def near(self, node: str) -> Any:
        return self.ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(
            node, soft=True, _spill_on_unavailable=True
        )

    def _greet(self, nodes: set[str]) -> None:
        """So that a node with the wrong versions stops the job now, and not when it is first given a task."""
        greetings = [
            self.entry.options(num_cpus=0, scheduling_strategy=self.near(node)).remote(_TASKS, "greet")
            for node in nodes
        ]
        try:
            self.ray.get(greetings)
        except self.ray.exceptions.RayError as error:
            raise cluster_failure(TaskId(0, 0), "Ray", str(error)) from None
        self._greeted |= nodes


class _Work(NamedTuple):
    stage: Stage
    task: int
    bundles: Sequence[Any]
    failures: int = 0


class _RaySession(ClusterSession):
    def __init__(self, job: Job, listener: Listener, backend: RayBackend, nodes: list[dict[str, Any]]) -> None:
        cores = [max(1, int(node["Resources"]["CPU"])) for node in nodes]
        crosses_network = len({node["NodeManagerAddress"] for node in nodes}) > 1
        super().__init__(job, listener, backend.settings, max(cores, default=1), crosses_network)
        self._backend = backend
        self._ray = backend.ray
        self._nodes = nodes
        self._window = backend.settings.workers or max(_LEAST_BACKLOG, 2 * sum(cores))
        self._kit = self._ray.put(pack_kit(job))
        self._outputs: dict[TaskId, Sequence[Any]] = {}
        self._placed: Counter[str] = Counter()

    def run(self, batch: Sequence[Stage], finished: Mapping[TaskId, TaskResult]) -> None:
        waiting = (work for stage in batch for work in self._work(stage))
        running: dict[Any, _Work] = {}
        try:
            while True:
                running |= {self._submit(work): work for work in islice(waiting, self._window - len(running))}
                if not running:
                    return
                self._ray.wait(list(running), timeout=_POLL_SECONDS)
                for receipt in self._ray.wait(list(running), num_returns=len(running), timeout=0)[0]:
                    if again := self._finish(running.pop(receipt), receipt):
                        running[self._submit(again)] = again
                self._listener.tick()
        finally:
            for receipt in running:
                self._ray.cancel(receipt, force=True)  # A soft cancel cannot stop a long call into C.

    def adopt(self, stage: Stage, results: Sequence[TaskResult], owner: Self, original: Stage) -> None:
        for task in range(stage.tasks):
            self._outputs[TaskId(stage.id, task)] = owner._outputs[TaskId(original.id, task)]

    def read(self, stage: Stage, task: int) -> Iterator[bytes]:
        try:
            bundle = self._ray.get(self._outputs[TaskId(stage.id, task)][0])
        except self._ray.exceptions.RayError:
            raise lost_result() from None
        if not isinstance(bundle, list):
            raise lost_result()
        return self._frames(TaskId(stage.id, task), bundle)

    def release(self, stage: Stage) -> None:
        for task in range(stage.tasks):
            del self._outputs[TaskId(stage.id, task)]

    def close(self) -> None:
        self._outputs.clear()
        self._shared.clear()
        self._kit = None

    def _share(self, content: bytes) -> Any:
        return self._ray.put(content)

    def _work(self, stage: Stage) -> Iterator[_Work]:
        fed = [self._bundles(stage, feed) for feed in distinct_feeds(stage)]
        return (_Work(stage, task, list(chain.from_iterable(map(next, fed)))) for task in range(stage.tasks))

    def _bundles(self, stage: Stage, feed: Feed) -> Iterator[Sequence[Any]]:
        """For each task in turn."""
        if feed.mode == "own":
            return (self._outputs[feed.producers(task)[0]] for task in range(stage.tasks))
        outputs = [self._outputs[producer] for producer in feed.producers(0)]
        routes, fan = range(stage.tasks), choose_fan(len(outputs), stage.tasks)
        if stage.boundaries is not None:
            outputs = [self._regroup(pickle.dumps(stage.boundaries), divide(routes, fan), whole) for whole in outputs]
        return route(outputs, routes, fan, partial(self._regroup, None))

    def _regroup(self, boundaries: bytes | None, lanes: list[range], bundles: Sequence[Any]) -> Sequence[Any]:
        return self._call("regroup", len(lanes), None, boundaries, lanes, *bundles)

    def _submit(self, work: _Work) -> Any:
        stage = work.stage
        lanes = divide(range(stage.routes), choose_fan(stage.wave_tasks, stage.routes)) if stage.routes else []
        order = self._order(stage, work.task)
        node = self._nearest_node(stage.hosts[work.task]) if stage.hosts else None
        # As direct arguments, bundles are fetched before the task starts, and draw it to the node that has most.
        arguments = pickle.dumps(order), [self._kit], self._broadcasts(stage), lanes, *work.bundles
        receipt, *made = self._call("run", 1 + len(lanes), node, *arguments)
        self._outputs[order.task] = made
        return receipt

    def _call(self, function: str, returns: int, node: str | None, *arguments: Any) -> list[Any]:
        strategy = self._backend.near(node) if node else "DEFAULT"
        task = self._backend.entry.options(
            name=f"mapfold {function}", num_returns=returns, scheduling_strategy=strategy
        )
        references = task.remote(_TASKS, function, *arguments)
        return [references] if returns == 1 else list(references)

    def _nearest_node(self, hosts: Sequence[str]) -> str | None:
        holders = [
            node["NodeID"]
            for node in self._nodes
            if node["NodeManagerHostname"] in hosts or node["NodeManagerAddress"] in hosts
        ]
        chosen: str | None = min(holders, key=self._placed.__getitem__, default=None)
        if chosen:
            self._placed[chosen] += 1
        return chosen

    def _finish(self, work: _Work, receipt: Any) -> _Work | None:
        """The work to submit again, if it failed and may be retried."""
        task = TaskId(work.stage.id, work.task)
        try:
            failure = self._account(work.stage, self._ray.get(receipt))
        except self._ray.exceptions.RayError as error:
            raise cluster_failure(task, "Ray", str(getattr(error, "cause", None) or error)) from None
        if failure is None:
            return None
        if work.failures >= self._backend.settings.retries:
            raise TaskFailed(task, failure, work.failures + 1)
        return work._replace(failures=work.failures + 1)
