"""Hadoop's input formats, as lines for a mapper."""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, BinaryIO, NamedTuple

from mapfold import Batch, InputFormat, TextInput, Unreadable, UsageError
from mapfold.adapters.native import SingleLines
from mapfold.adapters.properties import Properties, hadoop_class, no_equivalent
from mapfold.extension import MAX_RECORD_LENGTH, BlockInput, DamagedFile, FilePiece, InputFile, blocks, codec_of

_CHOICES = "TextInputFormat, KeyValueTextInputFormat, NLineInputFormat or SequenceFileAsTextInputFormat"


class SplitSizes(NamedTuple):
    """What decides the size of a split, besides the engine's own choice."""

    usual: int = 1  # The least, unless `tasks` or `most` asks for less.
    least: int = 1
    most: int = sys.maxsize
    tasks: int = 1


class MapperInput(InputFormat):
    """Gives a format's records as lines. A task reads one file, and all of a compressed one, since it is told which."""

    def __init__(self, format: InputFormat, line_of: Callable[[Any], bytes] | None = None) -> None:
        self.name, self.unit, self.finds_damage = format.name, format.unit, format.finds_damage
        self.sizes = SplitSizes()
        self._format = format
        self._line_of = line_of

    def reads_archive(self, file: InputFile) -> bool:
        return self._format.reads_archive(file)

    def for_files(self, files: list[InputFile]) -> InputFormat:
        settled = copy.copy(self)
        if self.sizes.tasks > 1:
            share = math.ceil(sum(file.size for file in files) / self.sizes.tasks)
            settled.sizes = self.sizes._replace(most=min(self.sizes.most, share))
        return settled

    def select(self, files: list[InputFile]) -> list[InputFile]:
        return self._format.select(files)

    def cut(self, file: InputFile, split_size: int) -> Sequence[FilePiece]:
        size = max(self.sizes.least, min(self.sizes.most, max(self.sizes.usual, split_size)))
        is_whole = codec_of(file) or split_size == sys.maxsize  # The engine asks for that to skip damaged files.
        pieces = self._format.cut(file, sys.maxsize if is_whole else size)
        for piece in pieces:
            piece.format, piece.alone = self, True
        return pieces

    def read(self, stream: BinaryIO, start: int, end: int | None) -> Iterator[Batch | Unreadable]:
        for item in self._format.read(stream, start, end):
            if self._line_of and isinstance(item, Batch):
                item = item._replace(records=[*map(self._line_of, item.records)])
            yield item


class MarkedInput(InputFormat):
    """Reads from one mark to another, both included, as StreamXmlRecordReader does. It knows nothing of XML."""

    name = "marked text"
    unit = "record"
    splittable = True
    finds_damage = True

    def __init__(self, begin: bytes, end: bytes) -> None:
        self._begin = begin
        self._end = end

    def read(self, stream: BinaryIO, start: int, end: int | None) -> Iterator[Batch]:
        held, offset, count = b"", start, 0
        for block in blocks(stream, start):
            held, records, done = held + block, [], 0
            while (first := held.find(self._begin, done)) >= 0 and (end is None or offset + first < end):
                if (last := held.find(self._end, first + len(self._begin))) < 0:
                    break
                records.append((held[first : (done := last + len(self._end))], b""))
            yield Batch(records, range(count, count + len(records)), count := count + len(records))
            done = first if first >= 0 else max(done, len(held) - len(self._begin) + 1)
            held, offset = held[done:], offset + done
            if end is not None and offset >= end:
                return
            if len(held) > MAX_RECORD_LENGTH:
                break
        if held.startswith(self._begin):
            raise DamagedFile(f"the record at byte {offset:,} of {stream.name} has no end mark within 16 MB")


def line_input(as_hadoop: bool, singly: bool) -> MapperInput:
    """Reads text as blocks, of one line each if `singly`."""
    return MapperInput(BlockInput(as_hadoop, SingleLines if singly else None))


def mapper_input(
    name: str | None, properties: Properties, joiner: bytes, keeps_offsets: bool = False, singly: bool = False
) -> MapperInput:
    """Makes the equivalent of one of Hadoop's input formats. `joiner` goes between a record's key and its value."""
    kind = hadoop_class(name or "TextInputFormat")
    has_key = not properties.flag("stream.map.input.ignoreKey", kind == "TextInputFormat" and not keeps_offsets)
    delimiter = properties.text("textinputformat.record.delimiter").encode(errors="surrogateescape")
    if kind == "TextInputFormat" and not (has_key or delimiter):
        return line_input(as_hadoop=True, singly=singly)
    line_of = partial(_line, joiner if has_key else None)
    if kind in ("SequenceFileInputFormat", "SequenceFileAsTextInputFormat"):
        from mapfold.extension import SequenceFileInput

        return MapperInput(SequenceFileInput("text"), partial(_encoded, line_of))
    text = partial(TextInput, delimiter.decode("latin-1") or None, "latin-1", offsets=True)
    if kind in ("TextInputFormat", "CombineTextInputFormat"):
        return MapperInput(text(), partial(_by_offset, line_of))
    if kind == "NLineInputFormat":
        lines = properties.number("mapreduce.input.lineinputformat.linespermap", 1, 1)
        return MapperInput(text(lines_per_task=lines), partial(_by_offset, line_of))
    if kind == "KeyValueTextInputFormat":
        separator = properties.separator("mapreduce.input.keyvaluelinerecordreader.key.value.separator")
        if len(separator) > 1:
            raise UsageError("KeyValueTextInputFormat's separator must be one byte; Hadoop ignores the rest")
        return MapperInput(text(), partial(_by_separator, line_of, separator))
    raise no_equivalent("the input format", str(name), _CHOICES)


def marked_input(reader: str, properties: Properties, joiner: bytes) -> MapperInput:
    """Makes the input format that the value of -inputreader names."""
    name, *settings = reader.split(",")
    if hadoop_class(name) not in ("StreamXmlRecordReader", "StreamXmlRecord"):
        raise no_equivalent("the input reader", name, "StreamXmlRecordReader")
    options = {key: properties.text(f"stream.recordreader.{key}") for key in ("begin", "end")}
    options |= {key: value for key, _, value in (setting.partition("=") for setting in settings)}
    if not (options["begin"] and options["end"]) or options.get("slowmatch", "false").lower() != "false":
        raise UsageError(f"-inputreader takes {name},begin=TEXT,end=TEXT, and has no slowmatch")
    has_key = not properties.flag("stream.map.input.ignoreKey", False)
    format = MarkedInput(*(options[key].encode(errors="surrogateescape") for key in ("begin", "end")))
    return MapperInput(format, partial(_line, joiner if has_key else None))


Pair = tuple[bytes, bytes]


def _line(joiner: bytes | None, pair: Pair) -> bytes:
    return (pair[1] if joiner is None else joiner.join(pair)) + b"\n"


def _encoded(line_of: Callable[[Pair], bytes], pair: tuple[str, str]) -> bytes:
    return line_of((pair[0].encode(), pair[1].encode()))


def _bytes_of(offset: int, line: str) -> bytes:
    return (line if offset else line.removeprefix("\xef\xbb\xbf")).encode("latin-1")


def _by_offset(line_of: Callable[[Pair], bytes], record: tuple[int, str]) -> bytes:
    return line_of((b"%d" % record[0], _bytes_of(*record)))


def _by_separator(line_of: Callable[[Pair], bytes], separator: bytes, record: tuple[int, str]) -> bytes:
    return line_of(_bytes_of(*record).partition(separator)[::2])
