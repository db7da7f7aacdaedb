"""Reads the templates that random programs are made of.

A grammar file has sections. `== int risky *3` opens the section "int risky", whose templates have weight 3.
`== Ts for int str` opens one for each kind, with the kind in place of T there and in the holes. Templates are
separated by ` ;; ` or by lines; in a file of statements, by ` ;; ` or by empty lines. A template has holes:

    <int>       an expression of that kind
    <+int>      the same, with the template's temporary names in scope
    <=int>      one that stays small however often it is stored and read again
    <#int>      a literal that cannot raise
    <$int>      a variable
    <!int>      a variable that may be assigned; the same one throughout the template
    <@ints>     a variable whose value may be changed; the same one throughout the template
    <a:int>     a new name, and <a> that name again: a to e are temporary, p to r are parameters, x to z stay in scope

The generator has methods for the holes that stand for statements, such as <block> and <loop>.
"""

import ast
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

HOLE = re.compile(r"(?<!\?P)<([+=#$!@]?)(\w+)(?::(\w+))?>")
HEADER = re.compile(r"^== (.+?)(?: for (.+?))?(?: \*(\d+))?\n", re.MULTILINE)
ATOMS = (ast.Name, ast.Call, ast.Subscript, ast.Attribute, ast.JoinedStr, ast.List, ast.Dict, ast.Set, ast.Tuple)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Hole(NamedTuple):
    mark: str
    name: str
    kind: str | None
    delimited: bool  # An expression here needs no parentheses.
    indent: str


class Template(NamedTuple):
    pieces: list[str | Hole]
    names: dict[str, str]  # The kind of each new name.
    targets: list[tuple[str, str]]  # The mark and kind of each variable that is assigned or changed.
    atomic: bool
    comprehension: bool  # Or a lambda.
    assigns: bool  # It has a walrus, which Python forbids in parts of a comprehension.


def read_templates(name, *, statements):
    """The templates of each section, each repeated by its weight."""
    sections = defaultdict(list)
    _, *fields = HEADER.split(_read(name))
    for title, kinds, weight, body in zip(*[iter(fields)] * 4, strict=True):
        for kind in (kinds or "T").split():
            for text in re.split(" ;; |\n\n" if statements else " ;; |\n", _specialize(body, kind)):
                if text.strip():
                    sections[title.replace("T", kind)] += [_parse(text.strip(), statements)] * int(weight or 1)
    return dict(sections)


def read_definitions(name):
    """The source that defines each name, in the file's order."""
    _, *fields = re.split(r"^== (\w+)\n", _read(name), flags=re.MULTILINE)
    return {title: body.strip() for title, body in zip(fields[::2], fields[1::2], strict=True)}


def _read(name):
    return re.sub(r"^#.*\n", "", Path(__file__).with_name(name).read_text(encoding="utf-8"), flags=re.MULTILINE)


def _specialize(text, kind):
    return HOLE.sub(lambda hole: hole[0].replace("T", kind), text)


def _parse(text, statement):
    pieces, end = [], 0
    for match in HOLE.finditer(text):
        line, after = text[: match.start()].rpartition("\n")[2], text[match.end() :][:1]
        delimited = line.endswith(("(", "[", ", ", " = ", "+= ", "return ", "yield ")) and after in ")],\n"
        pieces += [text[end : match.start()], Hole(*match.groups(), delimited, line[: len(line) - len(line.lstrip())])]
        end = match.end()
    pieces = [piece for piece in [*pieces, text[end:]] if piece]
    holes = [piece for piece in pieces if isinstance(piece, Hole)]
    return Template(
        pieces,
        names={hole.name: hole.kind for hole in holes if hole.kind and len(hole.name) == 1},
        targets=list(dict.fromkeys((hole.mark, hole.name) for hole in holes if hole.mark in ("!", "@"))),
        atomic=statement or _is_atomic(HOLE.sub(lambda hole: hole[2] + "_", text)),
        comprehension=bool(re.search(r"\S for <|lambda <", text)),
        assigns=":=" in text,
    )


def _is_atomic(text):
    node = ast.parse(text, mode="eval").body
    if isinstance(node, ast.Constant):
        return type(node.value) not in (int, float)
    return isinstance(node, (*ATOMS, *COMPREHENSIONS, ast.NamedExpr))
