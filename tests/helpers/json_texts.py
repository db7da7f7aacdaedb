"""Generates JSON texts, valid and nearly so, whose keys repeat as those of real records do."""

import random
import struct

KEYS = ["a", "b", "id", "", "é", "\\u0061", "a\\n", "k" * 11, "k" * 12, "k" * 30, "k" * 29 + "x", "z" * 140, "😀"]
KEYS += [f"c{number}" for number in range(12)]
PIECES = ["a", "word ", "x" * 15, "é", "日本", "😀", "\x7f", "\u2028", "{[,:", '\\"', "\\\\", "\\/", "\\b\\f\\n\\r\\t"]
PIECES += ["\\u0000", "\\u007f", "\\u0080", "\\u00E9", "\\u07ff", "\\u0800", "\\ud7ff", "\\ue000", "\\uFFFF"]
PIECES += ["\\ud83d\\ude00", "\\udbff\\udfff", "\\ud800\\udc00"]
NUMBERS = ["0", "-0", "-0.0", "0e0", "-0E-0", "5e-324", "2.4703282292062328e-324", "1.7976931348623157e308"]
NUMBERS += [str(2**63 - 1), str(-(2**63)), "9007199254740993.0", "900719925474099.3", "0." + "0" * 18 + "1"]
ODDITIES = [str(2**63), str(-(2**63) - 1), str(2**64), str(2**64 + 5), "1e999", "1e-999", "NaN", "-Infinity"]
ODDITIES += ['"\\ud800"', '"\\udc00\\ud800"', '"\\ud800\\u0041"', '"\\u12"', '"\\u+123"', "01", "1.", ".5", "-", "1e"]
DAMAGE = [*'{}[],:"\\ \t0189-+.eEu/ntf', "\x00", "\x0c", "\x1f", "\xa0", "\ufeff", "٣", "null", "\\ud800"]


def number(rng: random.Random) -> str:
    def digits(most: int) -> str:
        return str(rng.randrange(10 ** rng.randint(1, most)))

    whole = rng.choice(["", "", "-"]) + digits(rng.choice([3, 9, 18]))
    match rng.randrange(8):
        case 0:
            return rng.choice(NUMBERS)
        case 1:
            return repr(struct.unpack("d", rng.randbytes(8))[0]).replace("nan", "1.5")
        case 2 | 3:
            return f"{whole}.{'0' * rng.choice([0, 0, 1, 9])}{digits(rng.choice([3, 9, 25]))}"
        case 4:
            return f"{whole}{rng.choice(['', '.25'])}{rng.choice('eE')}{rng.choice(['', '+', '-'])}{digits(2)}"
    return whole


def valid(rng: random.Random, depth: int = 3, oddity: float = 0) -> str:
    """A text that has an exact unboxed form, unless `oddity` gives each value a chance to be something else."""
    if rng.random() < oddity:
        return rng.choice(ODDITIES)
    kind = rng.randrange(7 if depth else 3)
    if kind == 0:
        return number(rng)
    if kind == 1:
        return '"' + "".join(rng.choices(PIECES[: rng.choice([3, 9, 99])], k=rng.choice([0, 1, 2, 9]))) + '"'
    if kind == 2:
        return rng.choice(["null", "true", "false", "7"])
    space = rng.choice(["", " ", " ", " \t "])
    pad = space if rng.random() < 0.2 else ""
    items = [valid(rng, depth - 1, oddity) for _ in range(rng.choice([0, 1, 2, 3, 5, 14 if depth < 2 else 2]))]
    if kind == 3:
        return "[" + pad + f"{pad},{space}".join(items) + pad + "]"
    usual = KEYS[rng.choice([0, 7, 11]) :]
    keys = [key if rng.random() < 0.9 else rng.choice(KEYS) for key in usual]
    members = [f'"{key}"{pad}:{space}{item}' for key, item in zip(keys, items, strict=False)]
    return "{" + pad + f"{pad},{space}".join(members) + pad + "}"


def doubtful(rng: random.Random) -> str:
    """A text that may be anything but has no line end."""
    text = valid(rng, oddity=0.02)
    for _ in range(rng.choice([0, 1, 1, 2])):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", rng.choice(DAMAGE)]) + text[at + rng.choice([0, 1, 1, 2, len(text)]) :]
    return text
