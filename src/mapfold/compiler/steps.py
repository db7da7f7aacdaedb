"""Compiles a run of a task's steps, with the sink after them, into one program.

Each step is written as the consumer of the one before, so a record passes from the source to the sink's bytes without
becoming an object. A function that cannot be compiled is an ordinary call within the program.
"""

from __future__ import annotations

import ast
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple, TypeGuard

from mapfold.compiler.code import (
    NONE,
    NOTHING,
    Constant,
    Consumer,
    Label,
    Line,
    Operand,
    Pack,
    Program,
    Register,
    Unsupported,
)
from mapfold.compiler.frontend import calls, functions, loops, statements
from mapfold.compiler.frontend.builder import Builder, Python, kept, registers_in
from mapfold.compiler.frontend.scopes import Scope
from mapfold.compiler.frontend.stubs import Frame
from mapfold.compiler.links import Link
from mapfold.kernel import misuse, native
from mapfold.support.compilation import Compilation

_OWN_MODULES = tuple(f"mapfold.{name}." for name in ("adapters", "api", "formats", "plan", "runtime", "tables"))
_NOWHERE = ast.Pass(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)


class CompiledSteps(NamedTuple):
    program: Program
    functions: list[Any]  # Those that the program runs, which its instructions name by their places here.
    refusals: dict[int, str]  # Why each of them that is only called could not be compiled.
    fills_sink: bool  # Or else it gives its records as objects.

    @property
    def is_worthwhile(self) -> bool:
        return len(self.refusals) < len(self.functions) or not self.functions

    def describe(self, counts: Sequence[int] | None = None) -> list[Compilation]:
        """Without the counts of a run, the lines are those that have no native case, each with a count of 0."""
        lines: list[Counter[Line]] = [Counter() for _ in self.functions]
        for place, step in enumerate(self.program.instructions):
            is_listed = counts[place] if counts else step.operation == "python" and step.is_expected_to_run
            if is_listed and step.line and step.owner is not None:
                lines[step.owner][step.line] += counts[place] if counts else 0
        return [
            Compilation(name, self.refusals.get(place), {_shown(line): n for line, n in sorted(found.items())})
            for place, (function, found) in enumerate(zip(self.functions, lines, strict=True))
            if (name := name_of(function))
        ]


def _unwrapped(function: Any) -> Any:
    """The user's function within one of mapfold's own, or None."""
    while True:
        owner = getattr(function, "__self__", None)
        if not str(getattr(function.func if type(function) is partial else function, "__module__", "")).startswith(
            _OWN_MODULES
        ):
            return function
        parts = function.args if type(function) is partial else getattr(owner or function, "__dict__", {}).values()
        if (function := next((each for each in parts if callable(each) or hasattr(each, "merge")), None)) is None:
            return None


def name_of(function: Any) -> str | None:
    """What the user knows the function as. None if it is one of mapfold's own, and they gave none."""
    # The planner adds `iter` only to keep some steps apart.
    if (function := _unwrapped(function)) is None or function is iter:
        return None
    if type(function) is FunctionType and function.__name__ == "<lambda>":
        return f"the lambda at {_shown(Line(function.__code__.co_filename, function.__code__.co_firstlineno))}"
    return misuse.function_name(function.func if type(function) is partial else function)


def try_function(function: Any, arguments: int) -> list[Compilation]:
    """Compiles a function by itself, only to say how that went."""
    if not (name := name_of(function)):
        return []
    try:
        writer = _Writer()
        return writer.compile([], partial(writer.trial, function, arguments), False).describe()
    except Exception as error:
        return [Compilation(name, refusal_for(error), {})]


def refusal_for(error: Exception) -> str:
    """A fault of the compiler's must not fail a job that CPython can run."""
    return str(error) if isinstance(error, Unsupported) else f"the compiler failed on it, with {type(error).__name__}"


def compile_steps(links: Sequence[Link], sink: native.Sink | None) -> CompiledSteps:
    """Raises Unsupported if the program would be too large, or if a function could tell that any is compiled."""
    writer = _Writer()
    end = sink is not None and writer.sink_consumer(sink)
    return writer.compile(links, end or writer.suspend, bool(end))


def compile_combiner(collector: native.CombiningCollector) -> CompiledSteps:
    writer = _Writer()
    return writer.compile([Link("reduce", collector.combiner)], partial(writer.combined, collector), True)


def _is_plain(encoder: native.Encoder) -> TypeGuard[native.PairEncoder]:
    if type(encoder) is not native.PairEncoder or encoder.fan_out:
        return False
    return (type(encoder.keys), type(encoder.values)) == (native.PythonKeys, native.PythonValues)


def _shown(line: Line) -> str:
    return f"{os.path.basename(line.path)}:{line.number}"


class _Writer:
    def __init__(self) -> None:
        self._builder = Builder(Scope(Frame(__file__, "task", "task", {}), _NOWHERE, is_engine=True))
        self._record, self._values = self._builder.register(), self._builder.register()
        self._functions: list[Any] = []
        self._refusals: dict[int, str] = {}

    def compile(self, links: Sequence[Link], end: Consumer, fills_sink: bool) -> CompiledSteps:
        builder, start, found = self._builder, Label(), Label()
        is_grouped = bool(links) and links[0].kind == "reduce"
        for link in links:
            if link.kind != "probe":
                self._place_of(link.function)
        builder.place(start)
        builder.emit("record", NOTHING, self._values, out=self._record, to=found, number=int(is_grouped))
        builder.place(found)
        try:
            self._write(links, end, self._record)
        except RecursionError:
            raise Unsupported("it is too deeply nested") from None
        builder.jump(start)
        return CompiledSteps(builder.finish(), self._functions, self._refusals, fills_sink)

    def sink_consumer(self, sink: native.Sink) -> Consumer | None:
        emit = self._builder.emit
        if sink.takes_unboxed:
            return lambda record: emit("emit_unboxed", record)
        if type(sink) is native.Sink:
            return lambda record: emit("emit_nothing")
        if type(sink) is native.LineSink:
            return lambda record: emit("emit_line", record)
        if type(sink) is native.JsonSink:
            return partial(self._json_line, sink.prepare)
        if type(sink) is native.ValueSink and sink.prepare is None:
            return lambda record: emit("emit_value", record)
        if type(sink) is native.KeptSink:
            return lambda record: emit("emit_kept", record)
        if (
            type(sink) is native.OrderedSink
            and _is_plain(encoder := sink.encoder)
            and not (encoder.partitioner or encoder.value_order)
        ):
            return lambda record: emit("emit_sorted_pair", *self._pair(record, "mapper"))
        if type(sink) is not native.SortingCollector and type(sink) is not native.CombiningCollector:
            return None
        if type(sink.encoder) is native.OrderEncoder:
            return partial(self._ordered, sink.encoder.key)
        return partial(self._paired, sink.encoder) if _is_plain(sink.encoder) else None

    def trial(self, function: Any, count: int, record: Operand) -> None:
        arguments = [record, self._values][:count]
        target = calls.resolve(self._builder, Constant(function), arguments, {})
        if target and target.body.is_generator:
            self._flat_map(Link("flat_map", function), arguments, self.suspend)
        else:
            self._call(function, arguments)

    def suspend(self, record: Operand) -> None:
        self._builder.emit("suspend", record)

    def combined(self, collector: native.CombiningCollector, record: Operand) -> None:
        builder, key = self._builder, self._record
        if collector.downstream is not None or not _is_plain(collector.encoder):
            builder.python(None, collector.take_combined, key, record)
            return
        given, value = self._pair(record, "combiner")

        def take(key: Any, given: Any, value: Any) -> None:
            collector.take_combined(key, (given, value))

        builder.emit("emit_combined", given, value, key, python=Python(take, [key, given, value]))

    def _write(self, links: Sequence[Link], end: Consumer, record: Operand) -> None:
        if not links:
            end(record)
            return
        builder, link, rest = self._builder, links[0], partial(self._write, links[1:], end)
        if link.kind == "probe":
            builder.emit("probe", *self._pair(record, "mapper"), matches := Constant(link.function))
            loops.Walk(builder, None).over(matches)(rest)
        elif link.kind == "map":
            rest(self._call(link.function, [record]))
        elif link.kind == "filter":
            record = kept(builder.whole(record))
            verdict, skip = builder.whole(self._call(link.function, [record])), Label()
            builder.emit(
                "jump_unless_true", verdict, to=skip, python=Python(misuse.is_true, [verdict, Constant(link.function)])
            )
            rest(record)
            builder.place(skip)
        else:
            self._flat_map(link, [record, self._values] if link.kind == "reduce" else [record], rest)

    def _flat_map(self, link: Link, arguments: Sequence[Operand], rest: Consumer) -> None:
        builder, function = self._builder, Constant(link.function)
        outer, builder.owner = builder.owner, self._place_of(link.function)
        target = calls.resolve(builder, function, arguments, {}) if builder.speculates else None
        builder.owner = outer
        if target and target.body.is_generator:
            builder.owner = self._place_of(link.function)
            wrapped, builder.refusal = _unwrapped(link.function), None
            calls.body_of(builder, wrapped.__func__ if type(wrapped) is MethodType else wrapped)
            if builder.refusal:  # Only mapfold's own generator around it is compiled.
                self._refusals[builder.owner] = builder.refusal
            returned = loops.generator_of(builder, target, None)(rest)
            builder.owner = outer
        else:
            results, walk = builder.whole(self._call(link.function, arguments)), loops.Walk(builder, None)
            # Only a list needs no check that it is meant as records.
            builder.emit("jump_if_list", results, to=(is_checked := Label()))
            checked = builder.python(None, native.iterate_records, results, function, Constant(link.none_is_empty))
            builder.move(
                holder := Register(results.number)
                if isinstance(results, Register) and results.is_temporary
                else builder.register(),
                checked,
            )
            builder.jump(ready := Label())
            builder.place(is_checked)
            if not (isinstance(results, Register) and results.is_temporary):
                builder.move(holder, results)
            builder.place(ready)
            returned = walk.returned = builder.register()
            builder.move(returned, NONE)
            walk.over(holder, Python(_same, [holder]))(partial(self._pass_on, rest))
        if isinstance(returned, Register):
            builder.emit("jump_if_is", returned, NONE, to=(done := Label()))
            builder.python(None, _refuse_returned, returned, function)
            builder.place(done)

    def _pass_on(self, rest: Consumer, record: Operand) -> None:
        """A record is let go of before its generator goes on."""
        rest(record)
        functions.release(self._builder, [each.number for each in registers_in(record)])

    def _call(self, function: Any, arguments: Sequence[Operand]) -> Operand:
        builder, place = self._builder, self._place_of(function)
        outer, builder.owner = builder.owner, place
        builder.refusal = None
        result = calls.apply(builder, None, Constant(function), arguments, {})
        if builder.has_only_called(function):
            self._refusals[place] = builder.refusal or "it is not a Python function that can be compiled in place"
        builder.owner = outer
        return result

    def _place_of(self, function: Any) -> int:
        if not any(function is known for known in self._functions):
            self._functions.append(function)
        return next(place for place, known in enumerate(self._functions) if function is known)

    def _pair(self, record: Operand, source: str) -> tuple[Operand, Operand]:
        builder = self._builder
        if isinstance(record, Pack) and len(record.items) == 2:
            return kept(builder.whole(record.items[0])), kept(builder.whole(record.items[1]))
        record, parts, done = builder.whole(record), [builder.register(), builder.register()], Label()
        builder.emit("jump_unless_pair", record, to=(other := Label()))
        statements.unpack(builder, None, record, parts)
        builder.place(done)
        with builder.cold(other):
            statements.unpack(builder, None, builder.python(None, native.checked_pair, record, Constant(source)), parts)
            builder.jump(done)
        return parts[0], parts[1]

    def _paired(self, encoder: native.PairEncoder, record: Operand) -> None:
        builder = self._builder
        key, value = self._pair(record, "mapper")
        order = NOTHING if encoder.value_order is None else value
        if callable(encoder.value_order):
            builder.emit("check_key", key)
            order = self._call(encoder.value_order, [value])
        builder.emit("emit_pair" if encoder.partitioner is None else "stage_pair", key, value, order)
        if encoder.partitioner is not None:
            count = Constant(encoder.partitions)
            chosen = builder.whole(self._call(encoder.partitioner, [key, count]))
            python = Python(native.checked_partition, [chosen, key, count])
            builder.emit("emit_staged", chosen, number=encoder.partitions, python=python)

    def _json_line(self, prepare: Any, record: Operand) -> None:
        line = self._builder.compute("json_line", None, "return _1(_0)[:-1]", record, Constant(prepare))
        self._builder.emit("emit_line", line)

    def _ordered(self, key: Callable[[Any], Any] | None, record: Operand) -> None:
        record = (
            kept(record)
            if isinstance(record, Pack) and all(isinstance(each, Register) for each in record.items)
            else kept(self._builder.whole(record))
        )
        self._builder.emit("emit_ordered", record, NOTHING if key is None else self._call(key, [record]))


def _same(iterator: Iterable[Any]) -> Iterable[Any]:
    return iterator


def _refuse_returned(value: Any, function: Any) -> None:
    raise misuse.generator_returned(value, function)
