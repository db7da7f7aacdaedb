"""Translates a job's steps into a plan."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from types import CodeType
from typing import Any, BinaryIO, NamedTuple

from mrjob.job import MRJob
from mrjob.util import shlex_split

import mapfold as mf
from mapfold.adapters.inputs import MapperInput, line_input, mapper_input
from mapfold.adapters.keys import COMPARATOR, KeySpec, LineShuffle, key_splitting, with_java_classes
from mapfold.adapters.mrjob.environment import JobConfig, Phase
from mapfold.adapters.mrjob.phases import InWorkerStep, JobProcess, SubprocessStep, WhenEmpty
from mapfold.adapters.properties import Properties, Role, hadoop_class
from mapfold.extension import InputFile, Step, add_shuffle, add_steps, map_labelled, partition_count

# The kernel stands in for these, so a job that has its own must be left to call them.
_LOOP_METHODS = (
    *("execute", "run_mapper", "run_combiner", "run_reducer", "map_pairs", "combine_pairs", "reduce_pairs"),
    *("_combine_or_reduce_pairs", "_read_input", "_wrap_protocols"),
)


class JobStep(NamedTuple):
    description: Mapping[str, Any]  # mrjob's.
    jobconf: Mapping[str, str]
    properties: Properties


class JobPlanner(NamedTuple):
    config: JobConfig
    process: JobProcess
    needs_process: bool
    sorts_values: bool
    partitioner: str | None
    input_format: str | None
    partitions: int | None  # The engine's setting.

    def plan(self, paths: Sequence[str], steps: Sequence[JobStep]) -> list[mf.Dataset[bytes]]:
        """Gives the output of each step."""
        lines = mf.read(paths, self._input(steps[0]))
        outputs = []
        for number, step in enumerate(steps):
            shuffle, is_hadoops = self._shuffle(step.properties)
            when_empty: WhenEmpty = "first" if number else "all"
            if "mapper" in step.description:
                # Each phase has the process's folder and variables to itself, so two cannot take turns in one task.
                lines = lines.defer(lambda kept: kept) if number else lines
                lines = self._phase(lines, number, step, "mapper", when_empty)
            if "combiner" in step.description:
                lines = self._phase(add_shuffle(lines, shuffle, None, "task"), number, step, "combiner", when_empty)
                if shuffle.separator != shuffle.joiner:
                    shuffle = replace(shuffle, separator=shuffle.joiner, key_fields=1)
            if "reducer" in step.description:
                reducers = partition_count(step.properties.number("mapreduce.job.reduces", 0) or None)
                reducers = reducers or (self.partitions or 1 if is_hadoops else None)
                lines = add_shuffle(lines, shuffle, reducers, "scheme" if is_hadoops else "range")
                lines = self._phase(lines, number, step, "reducer", "none" if is_hadoops and reducers != 1 else "first")
            outputs.append(lines)
        return outputs

    def _input(self, step: JobStep) -> mf.InputFormat:
        if step.description.get("input_manifest"):
            return MapperInput(_Unread())
        singly = self._is_in_worker(step.description["mapper"])
        if self.input_format:
            return mapper_input(self.input_format, step.properties, b"\t", singly=singly)
        return line_input(as_hadoop=False, singly=singly)

    def _is_in_worker(self, description: Mapping[str, str]) -> bool:
        return description["type"] == "script" and "pre_filter" not in description and not self.needs_process

    def _shuffle(self, properties: Properties) -> tuple[LineShuffle, bool]:
        """Gives the step's shuffle, and whether the job asks for Hadoop's own way of dividing and ordering keys."""
        joiner = properties.separator("stream.reduce.input.field.separator")
        cut = replace(key_splitting(properties, "map", joiner), pads=False)
        partitioner = self.partitioner or "KeyFieldBasedPartitioner" * self.sorts_values
        hadoops = with_java_classes(cut, properties, partitioner)
        usual = LineShuffle(key_fields=2, partition_by=(KeySpec(last_field=1),)) if self.sorts_values else LineShuffle()
        if hadoops != usual or hadoop_class(self.partitioner or properties.text(COMPARATOR)):
            return hadoops, True
        return LineShuffle(key_fields=0 if self.sorts_values else 1), False

    def _phase(
        self, lines: mf.Dataset[bytes], number: int, step: JobStep, role: Role, when_empty: WhenEmpty
    ) -> mf.Dataset[bytes]:
        description, is_first = step.description[role], (number, role) == (0, "mapper")
        is_raw = is_first and bool(step.description.get("input_manifest"))
        phase = Phase(self.config, number, role, step.jobconf, is_raw)

        label = f"run {phase.description}"
        if description["type"] == "command":
            return map_labelled(lines, SubprocessStep(phase, when_empty, shlex_split(description["command"])), label)
        if pre_filter := description.get("pre_filter"):
            words = [*self.process.shell, "-c", pre_filter]
            lines = map_labelled(lines, SubprocessStep(phase, when_empty, words, "no match"), f"filter by {pre_filter}")
        if self.needs_process:
            label += ", in a process of its own"
            return map_labelled(lines, SubprocessStep(phase, when_empty, self.process), label)
        return add_steps(lines, Step("stream", InWorkerStep(phase, when_empty, is_first and not pre_filter), label))


def drives_own_streams(job_class: type) -> bool:
    """Tells whether the job has its own loop or reads standard input, and so needs a process of its own."""
    if any(getattr(job_class, name) is not getattr(MRJob, name) for name in _LOOP_METHODS):
        return True
    methods = [item for base in job_class.__mro__ if base is not MRJob for item in vars(base).values()]
    return any(_names_stdin(method.__code__) for method in methods if inspect.isfunction(method))


def _names_stdin(code: CodeType) -> bool:
    return "stdin" in code.co_names or any(_names_stdin(c) for c in code.co_consts if isinstance(c, CodeType))


class _Unread(mf.InputFormat):
    """Gives each file a task, and reads nothing, since `mapper_raw` opens the file itself."""

    name = "whole files"

    def reads_archive(self, file: InputFile) -> bool:
        return True

    def read(self, stream: BinaryIO, start: int, end: int | None) -> Iterator[mf.Batch]:
        yield mf.Batch([], (), 0)
