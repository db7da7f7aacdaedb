"""Runs one function through the compiler, with no job around it."""

import linecache
from itertools import zip_longest

from random_programs import observe, program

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


def disagreement(seed, **options):
    """The first entry in which the transcripts of a random program differ, or None. Also whether it was compiled."""
    source, path, made = program(seed, **options), f"/random/program_{seed}.py", []

    def compiled(main):
        made.append(CompiledCall(main, collects_always=seed % 4 == 0))
        return made[0]

    expected, found = observe(source, path, interpreted), observe(source, path, compiled)
    del linecache.cache[path]
    return next((pair for pair in zip_longest(expected, found) if pair[0] != pair[1]), None), not made[0].refusal


def function_from(source, name="main", **names):
    """A function whose source the compiler can find."""
    path = f"/generated/source_{hash(source) % 2**64}.py"
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    exec(compile(source, path, "exec"), names)
    return names[name]


def outcome(call, record):
    """The records with their types, or the error. It shows a float's sign, and the order of a set."""
    try:
        return ascii(list(call(record)))
    except Exception as error:
        return type(error), str(error)
