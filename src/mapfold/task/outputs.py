"""The end of a task: a shuffle, a part of the output, or records for the driver."""

from __future__ import annotations

import io
from functools import partial
from typing import Any, BinaryIO, cast

from mapfold.kernel import native
from mapfold.kernel.misuse import preview
from mapfold.shuffle.ranges import Sample
from mapfold.shuffle.run_file import RunFileWriter
from mapfold.storage.writing import PartFile
from mapfold.task.combining import audit_combiner, with_sorted_values
from mapfold.task.messages import Failure, TaskResult, TaskSpec
from mapfold.task.program import (
    CountRecords,
    KeepFormatted,
    KeepRecords,
    ShuffleByKey,
    ShuffleInOrder,
    TaskOutput,
    WriteParts,
)


class Output:
    """On its own, only counts."""

    limit: int | None = None

    def __init__(self) -> None:
        self.sink = native.Sink()

    def bytes_written(self) -> int:
        return 0

    def counters(self) -> dict[str, int]:
        return {"output.records": self.sink.count}

    def locate(self, failure: Failure) -> Failure:
        """For a failure while the sink was flushing, which the record in hand did not cause."""
        return failure

    def finish(self, result: TaskResult) -> TaskResult:
        return result

    def discard(self) -> None:
        pass


def open_output(output: TaskOutput, spec: TaskSpec, attempt: str, path: str, budget: int, frame_size: int) -> Output:
    """`path` is for the task's blocks, if it has any."""
    match output:
        case CountRecords():
            return Output()
        case WriteParts():
            return _PartOutput(output, spec, attempt, frame_size)
        case KeepRecords():
            return _KeptOutput(output, RunFileWriter(path, 1, compress=spec.compress), frame_size)
        case KeepFormatted():
            return _FormattedOutput(output, RunFileWriter(path, 1, compress=spec.compress), frame_size)
        case ShuffleInOrder():
            writer = RunFileWriter(path, 1, compress=spec.compress, fences=True)
            return _OrderedOutput(output, writer, budget, frame_size, spec.number)
        case ShuffleByKey():
            writer = RunFileWriter(path, output.partitions, compress=spec.compress)
            return _KeyedOutput(output, writer, budget, frame_size)


class _PartOutput(Output):
    def __init__(self, output: WriteParts, spec: TaskSpec, attempt: str, batch_size: int) -> None:
        assert spec.options.staging is not None
        digits = max(5, len(str(spec.total - 1)))  # Parts must sort by name.
        staging = spec.options.staging

        def create(suffix: str) -> BinaryIO:
            self._file = PartFile(staging, f"part-{spec.number:0{digits}}{suffix}", attempt)
            return cast(BinaryIO, self._file)

        self._writer = output.format.open(create, spec.memory // 2)
        self.sink = output.format.sink(self._writer.write, batch_size)

    def bytes_written(self) -> int:
        return self._file.tell()

    def counters(self) -> dict[str, int]:
        return {**super().counters(), "output.bytes": self._file.tell()}

    def finish(self, result: TaskResult) -> TaskResult:
        self._writer.close()
        return result._replace(part=self._file.finish())

    def discard(self) -> None:
        self._file.discard()


class _BlockOutput(Output):
    def __init__(self, writer: RunFileWriter, sink: native.Sink) -> None:
        self._writer = writer
        self.sink = sink

    def bytes_written(self) -> int:
        return self._writer.stored_size

    def finish(self, result: TaskResult) -> TaskResult:
        return result._replace(runs=self._writer.finish())

    def discard(self) -> None:
        self._writer.discard()

    def _shuffle_counters(self, collector: native.Collector) -> dict[str, int]:
        return {
            "shuffle.spills": collector.spills,
            "shuffle.records": collector.spilled_records,
            "shuffle.bytes": self._writer.size,
            "shuffle.bytes_stored": self._writer.stored_size,
        }


class _KeptOutput(_BlockOutput):
    def __init__(self, output: KeepRecords, writer: RunFileWriter, frame_size: int) -> None:
        super().__init__(writer, native.ValueSink(partial(writer.write, 0), frame_size))
        self.limit = output.limit


class _BlockFile(io.RawIOBase):
    def __init__(self, writer: RunFileWriter) -> None:
        self._writer = writer

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._writer.size

    def write(self, data: Any) -> int:
        if frame := bytes(data):
            self._writer.write(0, frame)
        return len(frame)


class _FormattedOutput(_BlockOutput):
    def __init__(self, output: KeepFormatted, writer: RunFileWriter, frame_size: int) -> None:
        part = output.format.open(lambda _: cast(BinaryIO, _BlockFile(writer)), frame_size)
        super().__init__(writer, output.format.sink(part.write, frame_size))

    def counters(self) -> dict[str, int]:
        return {**super().counters(), "output.bytes": self._writer.size}


class _OrderedOutput(_BlockOutput):
    def __init__(self, output: ShuffleInOrder, writer: RunFileWriter, budget: int, frame_size: int, seed: int) -> None:
        encoder = native.OrderEncoder(output.key, output.reverse)
        self._collector = native.SortingCollector(encoder, writer, budget, frame_size)
        self._collector.start_sampling(output.sample_size, seed)
        super().__init__(writer, self._collector)

    def counters(self) -> dict[str, int]:
        return self._shuffle_counters(self._collector)

    def finish(self, result: TaskResult) -> TaskResult:
        return super().finish(result)._replace(sample=Sample(*self._collector.sample()))


class _KeyedOutput(_BlockOutput):
    def __init__(self, output: ShuffleByKey, writer: RunFileWriter, budget: int, frame_size: int) -> None:
        grouping, combining = output.grouping, output.combining
        codecs = grouping.keys(), grouping.values()
        encoder = native.PairEncoder(
            *codecs,
            output.partitions,
            partitioner=grouping.partitioner,
            value_order=grouping.value_order,
            tag=output.tag,
        )
        self._combiner: native.CombiningCollector | None = None
        self._spiller: native.Collector
        if combining is None:
            self._spiller = native.SortingCollector(encoder, writer, budget, frame_size)
            super().__init__(writer, self._spiller)
            return
        combiner, sorter = combining.combiner, None
        if grouping.value_order is not None or output.tag is not None:
            # Grouping by hash orders only keys, so the combiner's output goes through a second collector.
            budget //= 2
            sorter = native.SortingCollector(encoder, writer, budget, frame_size)
            encoder = native.PairEncoder(*codecs, 1)
            if grouping.value_order is not None:
                combiner = with_sorted_values(combiner, grouping.value_order)
        self._combiner = native.CombiningCollector(
            encoder,
            writer,
            budget,
            frame_size,
            combiner,
            skip_single_values=combining.optional,
            audit=partial(audit_combiner, combiner) if combining.optional else None,
            downstream=sorter,
        )
        self._spiller = sorter or self._combiner
        super().__init__(writer, self._combiner)

    def counters(self) -> dict[str, int]:
        counters = self._shuffle_counters(self._spiller)
        if self._combiner:
            counters["combine.records_in"] = self._combiner.count
            counters["combine.records_out"] = self._combiner.combined_records
        return counters

    def locate(self, failure: Failure) -> Failure:
        if self._combiner and self._combiner.combining:
            return failure._replace(key=preview(self._combiner.combining[0]), during="combining")
        return failure
