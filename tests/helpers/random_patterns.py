"""Seeded regular expressions, each with texts that match it, nearly match it, or have nothing to do with it."""

import random
import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

ASCII = "aaabbbcikszABIKSZ0019__   \n\n\t\r\x0b\x1c\x00\x7f-.,@'\"[`{/="
# Letters with odd cases, digits and spaces of other scripts, a combining mark, and the edges of UTF-8's sizes.
WIDE = (
    "\xe9\xc9\xdf\u1e9e\u017f\u212a\u0130\u0131\xb5\u03bc\u03c3\u03c2\u03a3\u0436\u0416\u01c5\u4e2d\u6587"
    "\u0663\uff11\xb2\xbd\xa0\x85\u2003\u2028\u2014\u0301\u0345\x80\u07ff\u0800\uffff"
    "\U00010000\U00010400\U00010428\U0001d7d8\U0001f600\U0010ffff"
)
CATEGORIES = [r"\d", r"\w", r"\w", r"\s", r"\D", r"\W", r"\S"]
ANCHORS = ["^", "$", "$", r"\A", r"\Z", r"\b", r"\b", r"\B"]
REPEATS = {"*": (0, 4), "+": (1, 4), "?": (0, 1), "{2}": (2, 2), "{1,3}": (1, 3), "{2,}": (2, 4), "{,2}": (0, 2)}
RARE_REPEATS = {"{0}": (0, 0), "{1}": (1, 1), "{2,3}": (2, 3), "{3,18}": (3, 5)}
FLAGS = {re.IGNORECASE: 0.25, re.ASCII: 0.2, re.MULTILINE: 0.2, re.DOTALL: 0.2, re.VERBOSE: 0.1}
USUAL = {
    r'(\S+) \S+ \S+ \[([^\]]+)\] "(\w+) (\S+) [^"]*" (\d{3}) (\d+|-)': (
        '10.0.0.1 - - [10/Oct/2000:13:55:36 -0700] "GET /a.gif HTTP/1.0" 200 2326'
    ),
    r"[\w.+-]+@[\w-]+\.[\w.-]+": "write to first.last+tag@mail.example.org today",
    r"https?://([^/\s]+)(/\S*)?": "see https://example.org/a?b=c and http://example.com",
    r"\b(?:\d{1,3}\.){3}\d{1,3}\b": "from 192.168.0.1 to 10.0.0.2555",
    r'(\w+)=("(?:[^"\\]|\\.)*"|\S*)': r'key=value text="a \" b" empty=',
    r"<(\w+)[^>]*>(.*?)</": "<p class=x>one <b>two</b></p>",
    r"\b(?:error|warning|risk|fatal|is|in|it)\b": "Error: it is a warning, with no risks",
    r"mississippi river": "the Mississippi River, or mississippi river",
    **dict.fromkeys(
        [r"\w+", r"[\w']+", r"[a-z']+", r"\s+", r"\S+", r"[^a-z ]", r"\b\w\w+\b", r"\b[a-z]+\b", r"\w{3,}", r"[^,]+"],
        "It's a dog's life, isn't it? 42 of them_all",
    ),
}


class Case(NamedTuple):
    pattern: str
    flags: int
    texts: list[str]


class _Piece(NamedTuple):
    source: str
    example: Callable[[], str]  # Makes text that is likely to match.


def random_case(rng: random.Random, texts: int = 8) -> Case:
    """A pattern that `re` compiles without a warning. Its texts are short enough for `re` to finish quickly."""
    while True:
        flags = sum(flag for flag, chance in FLAGS.items() if rng.random() < chance)
        letters = rng.choices(ASCII, k=rng.randint(2, 6)) + rng.choices(WIDE, k=rng.choice([0, 0, 1, 3]))
        if rng.random() < 0.08:
            source = rng.choice(list(USUAL))
            piece, longest = _Piece(source, USUAL[source].__str__), 300
        else:
            piece = _Grammar(rng, letters).alternatives(rng.choice([0, 0, 1, 1, 2, 3]))
            # `re` takes exponential time over repeated groups, and polynomial time over several runs.
            runs = len(re.findall(r"[*+{]", piece.source))
            longest = 10 if re.search(r"\)[*+{]", piece.source) else 150 if runs < 3 else 24
        try:
            with warnings.catch_warnings(action="error"):
                re.compile(piece.source, flags)
        except (re.error, Warning):
            continue
        return Case(piece.source, flags, [_text(rng, piece, letters)[:longest] for _ in range(texts)])


def _text(rng: random.Random, piece: _Piece, letters: list[str]) -> str:
    noise = rng.choice([letters, letters, list(ASCII), [*letters, *WIDE]])
    characters: list[str] = []
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        characters += piece.example() if rng.random() < 0.7 else rng.choices(noise, k=rng.choice([0, 1, 2, 5, 20]))
    for _ in range(rng.choice([0, 0, 1, 3])):
        at = rng.randint(0, len(characters))
        characters[at : at + rng.randint(0, 1)] = rng.choices(noise, k=rng.randint(0, 1))
    if rng.random() < 0.2:
        cases = {"i": "iI\u0130\u0131", "k": "kK\u212a", "s": "sS\u017f"} if rng.random() < 0.4 else {}
        characters = [rng.choice(cases.get(one, [one, one.swapcase()])) for one in characters]
    return "".join(characters)


class _Grammar:
    """Patterns over a few letters, so that their items overlap and backtracking matters."""

    def __init__(self, rng: random.Random, letters: list[str]) -> None:
        self.rng = rng
        self.letters = letters
        self.names = 0

    def alternatives(self, depth: int) -> _Piece:
        pieces = [self.sequence(depth) for _ in range(self.rng.choice([1] * 16 + [2] * 5 + [3, 3, 5, 9]))]
        return _Piece("|".join(piece.source for piece in pieces), lambda: self.rng.choice(pieces).example())

    def sequence(self, depth: int) -> _Piece:
        pieces = [self.item(depth) for _ in range(self.rng.choice([0, 1, 1, 1, 1, 2, 2, 2, 3, 3, 4]))]
        return _Piece("".join(piece.source for piece in pieces), lambda: "".join(piece.example() for piece in pieces))

    def item(self, depth: int) -> _Piece:
        rng, choice = self.rng, self.rng.random()
        if choice < 0.1:
            return _Piece(rng.choice(ANCHORS), str)
        if choice < 0.14:
            behind = "".join(self.character().source for _ in range(rng.randint(1, 2)))
            return _Piece(rng.choice(["(?<={})", "(?<!{})", "(?<=({}))", r"(?<=\b{})"]).format(behind), str)
        if choice < 0.22:
            word = "".join(rng.choices(self.letters, k=rng.choice([2, 2, 3, 5, 8, 9, 17])))
            return _Piece(re.escape(word), lambda: word)
        if choice < 0.223:
            return _Piece(rng.choice([r"\1", "(?(1)a|b)", "(?#note)", " ", "(?!)", r"\ud800"]), str)
        piece = self.group(depth - 1) if depth and choice < 0.65 else self.character()
        if rng.random() < 0.5:
            return piece
        repeat, (least, most) = rng.choice(list((RARE_REPEATS if rng.random() < 0.1 else REPEATS).items()))
        source = piece.source + repeat + rng.choice([""] * 14 + ["?"] * 5 + ["+"])
        return _Piece(source, lambda: "".join(piece.example() for _ in range(rng.randint(least, most))))

    def group(self, depth: int) -> _Piece:
        self.names += 1
        usual = ["", "", "", "", "?:", "?:", f"?P<g{self.names}>", "?=", "?!"]
        rare = ["?i:", "?-i:", "?s:", "?m:", "?x:", "?a:", "?u:", "?>"]
        opening = self.rng.choice(rare if self.rng.random() < 0.1 else usual)
        body = self.alternatives(depth)
        return _Piece(f"({opening}{body.source})", str if opening in ("?=", "?!") else body.example)

    def character(self) -> _Piece:
        rng, choice = self.rng, self.rng.random()
        if choice < 0.4:
            letter = rng.choice(self.letters)
            return _Piece(re.escape(letter), lambda: letter)
        if choice < 0.5:
            source = "."
        elif choice < 0.7:
            source = rng.choice(CATEGORIES)
        else:
            members = "".join(self.member() for _ in range(rng.choice([1, 1, 2, 2, 3, 4])))
            source = f"[{rng.choice(['', '', '^'])}{members}{'!#%)+;?CEGMOQ' if rng.random() < 0.03 else ''}]"
        examples = re.findall(source, "".join(self.letters)) or re.findall(source, ASCII + WIDE) or [""]
        return _Piece(source, lambda: rng.choice(examples))

    def member(self) -> str:
        choice = self.rng.random()
        if choice < 0.5:
            return re.escape(self.rng.choice(self.letters))
        if choice < 0.7:
            return self.rng.choice(CATEGORIES)
        if choice < 0.85:
            return self.rng.choice(["a-z", "A-Z", "0-9", "Z-a", "\u0430-\u044f", r"\x00-\x7f", r"\x80-\U0010ffff"])
        return "-".join(map(re.escape, sorted(self.rng.choices(self.letters, k=2))))
