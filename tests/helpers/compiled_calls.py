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
        return _records_of(self._stream)


def interpreted(function, kind="flat_map"):
    """The same for CPython, with the engine's own checks of what the function returns."""
    step = {"flat_map": native.FlatMap, "map": native.Map, "filter": native.Filter}[kind]
    return lambda record: _records_of(step(native.BatchSource([[record]]), function))


def _records_of(stream):
    while (made := [stream.next_or(END)])[0] is not END:
        yield made.pop()
