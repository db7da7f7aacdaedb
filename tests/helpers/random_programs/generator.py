"""Writes a random program by filling the holes of templates with expressions of the right kind.

Three rules keep a program short and repeatable, and a new template must keep to them:

- Code that may run often stores only bounded values (`<=kind>`), and grows only containers that are still short.
- No value of the wrong kind puts a non-empty sequence where a number belongs, as it could be multiplied by 2**31.
- Functions and iterators are never printed, and neither they nor a NaN enter a set: addresses would show.
"""

import random
import re
import sys
from dataclasses import dataclass, field, replace

from .grammar import read_definitions, read_templates

EXPRESSIONS = read_templates("expressions.txt", statements=False)
STATEMENTS = read_templates("statements.txt", statements=True)
DEFINITIONS = read_definitions("definitions.txt")
WORD = re.compile(r"(?<![\w.])[A-Za-z_]\w+")
DEPENDENCIES = {name: set(WORD.findall(source)) & DEFINITIONS.keys() for name, source in DEFINITIONS.items()}

RECORD_KINDS = ["str"] * 4 + [
    "int",
    "int",
    "float",
    "pair",
    "strs",
    "ints",
    "floats",
    "pairs",
    "counts",
    "any",
    "bytes",
]
PRINTABLE = {"int", "float", "str", "bytes", "bool", "pair", "ints", "strs", "floats", "counts", "set", "any", "key"}
MOST_ITEMS = 16
# From 3.14, leaving a finally block by return, break or continue is a SyntaxWarning.
MAY_LEAVE_FINALLY = sys.version_info < (3, 14)


def program(seed: int, is_short: bool = False) -> str:
    """The source of a module with `main(record)`, which yields or returns its outputs, `RECORDS` and `LOG`."""
    return Generator(seed).module(is_short)


@dataclass(slots=True)
class Scope:
    """What the code at one place may use and do."""

    variables: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By kind, the newest last.
    assignable: frozenset[str] = frozenset()
    role: str = "module"  # Or how the function gives its results: "yields", "returns" or "collects".
    result: str = "output"  # The kind of those results.
    nesting: int = 0
    loops: int = 0
    repeated: bool = False  # It may run often, so it stores only bounded values.
    guarded: bool = False  # It checks a container's length before adding to it.
    in_try: bool = False
    in_finally: bool = False

    def declare(self, name, kind, *, assignable=True):
        self.variables = {**self.variables, kind: (*self.variables.get(kind, ()), name)}
        if assignable:
            self.assignable |= {name}


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed).random
        # Rates differ between programs, so that some stay on the common paths throughout and some seldom do.
        self.awkward_rate = self.choose([0, 0.05, 0.15, 0.4])
        self.risk_rate = self.choose([0, 0.02, 0.04, 0.07])
        self.note_rate = self.choose([0, 0, 0.03, 0.12])
        self.library_rate = self.choose([0, 0.05, 0.1, 0.3])
        self.scope = Scope()
        self.globals = {}  # The source of each global's first value.
        self.names = 0
        self.statements_left = 0
        self.comprehensions = 0  # How many enclose the expression being written.

    def choose(self, options):
        return options[int(self.random() * len(options))]

    def module(self, is_short):
        functions = []
        for _ in range(self.choose([0, 0, 0, 0, 1] if is_short else [0, 0, 1, 1, 2])):
            self.statements_left = 3
            functions.append(self.fill_statement("function"))
        kind = self.choose(RECORD_KINDS)
        functions.append(self.main(kind, is_short))
        self.awkward_rate = max(self.awkward_rate, 0.25)
        records = ", ".join(self.constant(kind) for _ in range(4))
        variables = "".join(f"{name} = {value}\n" for name, value in self.globals.items())
        body = "\n\n".join([f"{variables}RECORDS = [{records}]", *functions])
        return f"{_definitions_for(body)}\n\n{body}\n"

    def main(self, kind, is_short):
        scope = self.scope = replace(self.scope, role=self.choose(["yields"] * 3 + ["collects"]))
        scope.assignable = frozenset()
        scope.declare("record", kind)
        lines = ["def main(record):", *self.global_statement()]
        if scope.role == "collects":
            lines.append("out = []")
        lines.append(self.fill_statement(f"{kind} opening"))
        self.statements_left = self.choose([1, 1, 2] if is_short else [4, 8, 12, 16])
        while self.statements_left > 0:
            lines.append(self.statement())
        # Otherwise a wrong value in a variable would often go unseen.
        shown = [name for kind, names in scope.variables.items() if kind in PRINTABLE for name in names[-2:]]
        last = ", ".join(name for name in shown if self.random() < 0.7) or "record"
        lines.append(f"yield {last}" if scope.role == "yields" else f"return [*out, ({last})]")
        return _indent("\n".join(lines), "    ")

    def global_statement(self):
        if self.random() > 0.12:
            return []
        kind = self.choose(["int", "int", "str", "float", "ints"])
        name = self.global_variable(kind)
        self.scope.declare(name, kind)
        self.scope.repeated = self.scope.guarded = True
        return [f"global {name}"]

    # Expressions

    def expression(self, kind, depth, delimited=False):
        chance, scope = self.random, self.scope
        risk = self.risk_rate * (6 if scope.in_try else 1)
        if chance() < risk / 4 and (wrong := EXPRESSIONS.get(f"{kind} wrong")):
            # Through a call, because Python warns of a literal of the wrong type.
            return f"same({self.fill(self.choose(wrong), 0)})"
        if kind in PRINTABLE and chance() < self.note_rate:
            return f"note({self.expression(kind, depth, True)})"
        if depth <= 0 or kind not in EXPRESSIONS or chance() < 0.15:
            if kind in scope.variables and chance() < 0.8:
                return self.variable(kind)
            if kind in PRINTABLE and chance() < 0.05:
                return self.global_variable(kind)
            return self.literal(kind, delimited)
        templates = (
            (chance() < risk and EXPRESSIONS.get(f"{kind} risky"))
            or (chance() < self.library_rate and EXPRESSIONS.get(f"{kind} library"))
            or EXPRESSIONS[kind]
        )
        template = self.choose(templates)
        while template.assigns and self.comprehensions:
            template = self.choose(templates)
        # A template that only names another kind adds no depth.
        return self.fill(template, depth - (len(template.pieces) > 1), delimited)

    def literal(self, kind, delimited):
        awkward = self.random() < self.awkward_rate and EXPRESSIONS.get(f"{kind} awkward")
        return self.fill(self.choose(awkward or EXPRESSIONS[f"{kind} literal"]), 0, delimited)

    def constant(self, kind, delimited=True):
        """A literal with only literals inside."""
        outer, self.scope = self.scope, None
        text = self.literal(kind, delimited)
        self.scope = outer
        return text

    def bounded(self, kind, depth, delimited):
        if not self.scope.repeated:
            return self.expression(kind, depth, delimited)
        if self.random() < 0.7 and (templates := EXPRESSIONS.get(f"{kind} bounded")):
            return self.fill(self.choose(templates), depth, delimited)
        return self.variable(kind) if kind in self.scope.variables else self.constant(kind, delimited)

    def variable(self, kind):
        if names := self.scope.variables.get(kind):
            return names[-1] if self.random() < 0.4 else self.choose(names)
        return self.global_variable(kind)

    def global_variable(self, kind):
        name = kind.upper()
        if name not in self.globals:
            self.globals[name] = self.constant(kind)
        return name

    # Templates

    def fill(self, template, depth, delimited=True, targets=None, names=None):
        pieces = template.pieces
        if len(pieces) == 1 and type(pieces[0]) is str:
            return pieces[0] if delimited or template.atomic else f"({pieces[0]})"
        if names is None:
            names = self.new_names(template, may_shadow=not template.assigns)
        self.comprehensions += template.comprehension
        parts = []
        for piece in pieces:
            if type(piece) is str:
                parts.append(piece)
            elif len(piece.name) == 1:
                parts.append(names[piece.name])
            elif piece.mark in ("!", "@"):
                parts.append(targets[piece.name])
            elif piece.mark == "+":
                outer, self.scope = self.scope, replace(self.scope)
                if piece.name in ("returns", "yields"):
                    self.scope.assignable = frozenset()
                for letter, kind in template.names.items():
                    if letter < "x":
                        self.scope.declare(names[letter], kind)
                parts.append(self.fill_hole(piece, depth if self.comprehensions > 1 else max(depth, 1)))
                self.scope = outer
            else:
                parts.append(self.fill_hole(piece, depth))
        self.comprehensions -= template.comprehension
        text = "".join(parts)
        return text if delimited or template.atomic else f"({text})"

    def fill_hole(self, hole, depth):
        if hole.name in STATEMENT_HOLES:
            return _indent(STATEMENT_HOLES[hole.name](self, hole.kind), hole.indent)
        if hole.mark == "#" or self.scope is None:
            return self.constant(hole.name, hole.delimited)
        if hole.mark == "$":
            return self.variable(hole.name)
        kind = self.scope.result if hole.name == "result" else hole.name
        if hole.mark == "=":
            return self.bounded(kind, depth, hole.delimited)
        return self.expression(kind, depth, hole.delimited)

    def new_names(self, template, may_shadow=False):
        names = {}
        for letter, kind in template.names.items():
            if may_shadow and not names and self.scope and kind in self.scope.variables and self.random() < 0.1:
                names[letter] = self.variable(kind)
            else:
                names[letter] = self.new_name(kind)
        return names

    def new_name(self, kind):
        self.names += 1
        return f"{kind}{self.names}"

    # Statements

    def statement(self):
        scope, draw = self.scope, self.random()
        self.statements_left -= 1
        if self.random() < self.risk_rate * (6 if scope.in_try else 0.4):
            return self.fill_statement("risky")
        if draw < 0.36 - 0.1 * scope.nesting and self.statements_left > 0:
            if self.random() < 0.4 and scope.loops < 2:
                return self.fill_statement("loop")
            if self.random() < 0.15 and scope.nesting < 2:
                return self.fill_statement(self.choose(["function", "closure"]))
            return self.fill_statement("compound")
        if draw > 0.88 and scope.nesting:
            return self.fill_statement("conditional jump")
        section = self.choose(["declaration"] * 3 + ["assignment"] * 2 + ["growth"] * 2 + ["change"] + ["emit"] * 3)
        if section == "emit":
            return self.emit()
        return self.fill_statement("library" if self.random() < self.library_rate else section)

    def fill_statement(self, section):
        template, scope, lines, targets = self.choose(STATEMENTS[section]), self.scope, [], {}
        for mark, kind in template.targets:
            usable = [name for name in scope.variables.get(kind, ()) if mark == "@" or name in scope.assignable]
            if usable:
                targets[kind] = self.choose(usable)
            elif mark == "@" and self.random() < 0.3:
                targets[kind] = self.global_variable(kind)
            else:
                targets[kind] = self.new_name(kind)
                lines.append(f"{targets[kind]} = {self.expression(kind, 1, True)}")
                scope.declare(targets[kind], kind)
        names = self.new_names(template)
        text = self.fill(template, self.choose([1, 1, 2, 2, 3]) - (scope.loops > 1), True, targets, names)
        if section == "growth" and scope.guarded:
            text = _indent(f"if len({targets[template.targets[0][1]]}) < {MOST_ITEMS}:\n{text}", "    ")
        for letter, kind in template.names.items():
            # A temporary name that is used afterwards may be unbound.
            if letter >= "x" or (letter < "p" and self.random() < self.risk_rate * 3):
                scope.declare(names[letter], kind)
        return "\n".join([*lines, text])

    def block(self, _=None, **changes):
        outer = self.scope
        inner = self.scope = replace(outer, nesting=outer.nesting + 1, **changes)
        lines = [self.statement()]
        while self.statements_left > 0 and self.random() < 0.45:
            lines.append(self.statement())
        if self.random() < self.risk_rate * 2:
            outer.variables, outer.assignable = inner.variables, inner.assignable
        self.scope = outer
        return "\n".join(lines)

    def loop(self, iterable):
        """A loop's body. Unless the iterable is "fixed", adding to a container might prolong the loop."""
        guarded = self.scope.guarded or self.scope.loops > 0 or iterable != "fixed"
        return self.block(loops=self.scope.loops + 1, repeated=True, guarded=guarded)

    def function_body(self, role, result):
        outer = self.scope
        self.scope = Scope(outer.variables, outer.assignable, role, result, 1, repeated=True, guarded=True)
        lines = self.global_statement() if outer.role == "module" else []
        while self.statements_left > 0 and self.random() < 0.6:
            lines.append(self.statement())
        lines.append(self.fill_statement("last yields" if role == "yields" else "leave returns"))
        self.scope = outer
        return "\n".join(lines)

    def emit(self, _=None):
        scope = self.scope
        in_main = scope.role == "yields" and scope.result == "output"
        return self.fill_statement("emit outputs" if in_main else f"emit {scope.role}")

    def jump(self, _=None):
        if self.scope.loops and self.random() < 0.8:
            text = self.choose(["break", "continue"])
        else:
            text = self.fill_statement(f"leave {self.scope.role}")
        return text if MAY_LEAVE_FINALLY or not self.scope.in_finally else "pass"


STATEMENT_HOLES = {
    "block": Generator.block,
    "loop": Generator.loop,
    "emit": Generator.emit,
    "jump": Generator.jump,
    "attempt": lambda generator, _: generator.block(in_try=True),
    "cleanup": lambda generator, _: generator.block(in_finally=True),
    "returns": lambda generator, kind: generator.function_body("returns", kind),
    "yields": lambda generator, kind: generator.function_body("yields", kind),
}


def _indent(text, indent):
    """Indents every line but the first."""
    return text.replace("\n", "\n" + indent)


def _definitions_for(body):
    """Only the definitions that the body needs: making every class would take longer than running the program."""
    needed = {"LOG", "note"} | (set(WORD.findall(body)) & DEFINITIONS.keys())
    for name in reversed(DEFINITIONS):
        if name in needed:
            needed |= DEPENDENCIES[name]
    return "\n".join(source for name, source in DEFINITIONS.items() if name in needed)
