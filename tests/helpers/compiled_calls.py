"""Runs one function through the compiler, with no job around it."""

from mapfold.compiler.links import Link
from mapfold.compiler.native import Compiled
from mapfold.compiler.steps import compile_steps
from mapfold.kernel import native

END = object()


class Records:
    """Gives the record that it was last handed, and then ends until it is handed another."""

    def __init__(self):
        self.waiting = []

    def __iter__(self):
        return self

    def __next__(self):
        if not self.waiting:
            raise StopIteration
        return [self.waiting.pop()]


class CompiledCall:
    """Called with a record, it gives an iterator over what the step makes of that."""

    def __init__(self, function, kind="flat_map", collects_always=False):
        self._records = Records()
        self._steps = compile_steps([Link(kind, function)], None)
        source = native.BatchSource(self._records)
        self._stream = Compiled(self._steps.program, source, None, None, collects_always)

    @property
    def refusal(self):
        return self._steps.refusals.get(0)

    @property
    def python_calls(self):
        return sum(self._stream.fallback_counts())

    def __call__(self, record):
        self._records.waiting.append(record)
        return self

    def __iter__(self):
        return self

    def __next__(self):
        if (made := self._stream.next_or(END)) is END:
            raise StopIteration
        return made

    def close(self):
        self._stream.abandon_record()


def interpreted(function):
    """The same for CPython, with the engine's own checks of what the function returns."""

    def call(record):
        stream = native.FlatMap(native.BatchSource([[record]]), function)
        while (made := stream.next_or(END)) is not END:
            yield made

    return call
