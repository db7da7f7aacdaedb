"""SequenceFiles, and the data of MapFiles, as an input."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO

from mapfold.formats.base import Batch, Unreadable
from mapfold.formats.files import InputFormat
from mapfold.formats.hadoop.container import MAGIC, MAX_RECORD_SIZE, ContainerReader
from mapfold.formats.hadoop.java_text import java_text
from mapfold.formats.hadoop.native import scalar_pairs
from mapfold.formats.hadoop.writables import Opaque, Scalar, Unsupported, Writable, parse_schema, writable_of_class
from mapfold.storage.compression import Corrupt, codec_for
from mapfold.storage.input_file import DAMAGE_ADVICE, InputFile
from mapfold.storage.reader import open_input
from mapfold.support.errors import DamagedFile, InputError, UsageError
from mapfold.support.redaction import quoted
from mapfold.support.sizes import KB, parse_size

Schema = str | Sequence[str | None] | None
Decode = Callable[[Sequence[bytes]], list[Any]]

_FORMS = ("python", "text", "raw")


@contextmanager
def naming_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (Corrupt, ValueError) as error:
        raise DamagedFile(
            f"{name} is truncated, damaged or not a SequenceFile ({quoted(error)}); {DAMAGE_ADVICE}"
        ) from None
    except InputError as error:
        raise error if name in str(error) else InputError(f"cannot read {name}: {error}") from None


class SequenceFileInput(InputFormat):
    name = "sequencefile"
    unit = "record"
    splittable = True
    finds_damage = True

    def __init__(
        self, form: str | Sequence[str] = "python", schema: Schema = None, max_record_size: int | str = MAX_RECORD_SIZE
    ) -> None:
        forms = form.split(",") if isinstance(form, str) else form
        if not (isinstance(forms, tuple | list) and len(forms) in (1, 2) and all(item in _FORMS for item in forms)):
            raise UsageError(f"the form must be one of {', '.join(_FORMS)}, or a pair of them, not {form!r}")
        self._forms = forms[0], forms[-1]
        self._schema = parse_schema(schema)
        self.max_record_size = parse_size(max_record_size, "max_record_size")

    def select(self, files: list[InputFile]) -> list[InputFile]:
        indexes = {index_name(file.name) for file in files}
        return [_as_stored(file) for file in files if file.name not in indexes]

    def read(self, stream: BinaryIO, start: int, end: int | None) -> Iterator[Batch | Unreadable]:
        position = 0
        with naming_errors(stream.name):
            reader = ContainerReader(stream, self.max_record_size)
            decode_keys, decode_values = self.decoders(reader)
            scalars = self._scalars(reader)
            for keys, values in reader.read_range(start, end):
                positions = range(position, position + len(keys))
                position = positions.stop
                try:
                    lent = scalars and scalar_pairs(scalars[0].kind, keys, scalars[1].kind, values)
                    records = lent or list(zip(decode_keys(keys), decode_values(values), strict=True))
                except ValueError:
                    yield from _one_by_one(decode_keys, decode_values, keys, values, positions)
                else:
                    yield Batch(records, positions, position)
        yield Batch([], (), position)

    def decoders(self, reader: ContainerReader) -> list[Decode]:
        classes = reader.header.key_class, reader.header.value_class
        decoders: list[Decode] = []
        for field, form, given, java_class in zip(("key", "value"), self._forms, self._schema, classes, strict=True):
            writable = given or writable_of_class(java_class)
            if form != "raw" and isinstance(writable, Opaque):
                raise InputError(
                    f"its {field}s are of the class {java_class[:200]!r}, which mapfold cannot decode; read them with "
                    "form='raw', or give a schema with a Writable of the same layout, such as ArrayWritable[Text]"
                )
            decoders.append(list if form == "raw" else partial(_decode, field, writable, form == "text"))
        return decoders

    def _scalars(self, reader: ContainerReader) -> tuple[Scalar, Scalar] | None:
        """The Writables of the keys and of the values, if each holds one value that is wanted as it is."""
        key = self._schema[0] or writable_of_class(reader.header.key_class)
        value = self._schema[1] or writable_of_class(reader.header.value_class)
        is_plain = self._forms == ("python", "python")
        return (key, value) if is_plain and type(key) is Scalar and type(value) is Scalar else None


def index_name(name: str) -> str | None:
    """The other half of a MapFile, if this could be its data."""
    return name.removesuffix("data") + "index" if name.rpartition("/")[2] == "data" else None


def _as_stored(file: InputFile) -> InputFile:
    """Marks a SequenceFile as plain if it is only named after the codec inside it, as some tools name them."""
    if not codec_for(file.name):
        return file
    plain = file._replace(is_plain=True)
    with open_input(plain) as stream:
        return plain if stream.read(len(MAGIC)) == MAGIC else file


def _decode(field: str, writable: Writable, as_text: bool, column: Sequence[bytes]) -> list[Any]:
    try:
        values = writable.read(column)
    except (UnicodeError, Unsupported) as error:
        raise Unsupported(f"the {field} cannot be read as {writable.name} ({error}); use form='raw'") from None
    except ValueError as error:
        raise ValueError(f"a {field} is not a valid {writable.name}: {error}") from None
    return [java_text(writable, value) for value in values] if as_text and writable.name != "Text" else values


def _one_by_one(
    decode_keys: Decode, decode_values: Decode, keys: Sequence[bytes], values: Sequence[bytes], positions: range
) -> Iterator[Batch | Unreadable]:
    for position, key, value in zip(positions, keys, values, strict=True):
        try:
            record = decode_keys([key])[0], decode_values([value])[0]
        except Unsupported as error:
            yield Unreadable(position, repr((key[:KB], value[:KB])), str(error))
        else:
            yield Batch([record], (position,), position + 1)
