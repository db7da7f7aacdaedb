"""Seeded datetimes and formats, with texts that fit a format, nearly fit it, or are out of range."""

import random
import re
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

USUAL_FORMATS = [
    "%d/%b/%Y:%H:%M:%S %z",
    "%Y-%m-%d",
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.%f%z",
    "%Y%m%d%H%M%S",
    "%m/%d/%y %I:%M %p",
    "%a %b %d %H:%M:%S %z %Y",
    "%A, %B %d, %Y",
    "%b %d %H:%M:%S",
    "%Y.%j",
    "%G-W%V-%u",
    "%Y\u5e74%m\u6708%d\u65e5",
]
DIRECTIVES = "YYYymmddHHIMMSSfjaAbBpzz%"
RARE_DIRECTIVES = "wuUWVGFTZcxXeDsQ-:E "
SEPARATORS = ["", "", "", " ", " ", "-", "-", "/", ":", ":", ".", "T", ", "]
NOISE = (
    "0001122345699  ::.,+-TtZzaApPmMW%\t\n\x1c\x00'\\[(|\xa0\xe9\u017f\u0663\uff11\u2003\u5e74\ub144\ua620\U0001d7d8"
)
NUMBERS = ["0", "00", "000", "0000", "1", "7", " 7", "12", "13", "23", "24", "29", "30", "31", "32", "59", "60", "61"]
OFFSETS = ["Z", "z", "+00:00", "-0000", "+01", "+0530", "-23:59", "+24:00", "+01:60", "+01:02:03", "-010203.5", "+1"]


class Case(NamedTuple):
    format: str
    texts: list[str]  # For strptime.
    times: list[datetime]  # For strftime.


def random_case(rng: random.Random, count: int = 8) -> Case:
    """A format that may be invalid, with `count` texts and times."""
    form = random_format(rng)
    times = [random_time(rng) for _ in range(count)]
    return Case(form, [_damaged(rng, _written(rng, form, time)) for time in times], times)


def random_format(rng: random.Random) -> str:
    if rng.random() < 0.25:
        return rng.choice(USUAL_FORMATS)
    pieces = [rng.choice(NOISE)] if rng.random() < 0.05 else []
    for directive in rng.sample(DIRECTIVES, rng.randint(0, 6)):
        pieces.append("%" + (rng.choice(RARE_DIRECTIVES) if rng.random() < 0.08 else directive))
        pieces.append(rng.choice(NOISE if rng.random() < 0.1 else SEPARATORS))
    return "".join(pieces)


def random_time(rng: random.Random) -> datetime:
    """Often near the end of a year or of February, and sometimes with a fixed offset."""
    year = rng.choice([1, 999, 1000, 1001, 1900, 2000, 9999, rng.randint(1, 9999), *rng.sample(range(1960, 2080), 12)])
    day = rng.choice([rng.randrange(365), rng.randrange(365), rng.randrange(7), rng.randint(358, 365), 58, 59])
    microsecond = rng.choice([0, 0, 1, 120_000, rng.randrange(10**6)])
    offset = rng.choice([0, 1800 * rng.randint(-47, 47), 60 * rng.randint(-1439, 1439), rng.randint(-86399, 86399)])
    start = datetime(year, 1, 1, tzinfo=timezone(timedelta(seconds=offset)) if rng.random() < 0.5 else None)
    return start + timedelta(min(day, 364) if year == 9999 else day, rng.randrange(86400), microsecond)


def random_iso_text(rng: random.Random) -> str:
    """Text for fromisoformat."""
    time = random_time(rng)
    precision = rng.choice(["auto", "auto", "hours", "minutes", "seconds", "milliseconds", "microseconds"])
    text = time.isoformat(rng.choice("TTTT    t_"), precision)
    if rng.random() < 0.2:
        text = text[:10]
    elif time.tzinfo is None:
        text += rng.choice(["", "", "", "789"]) + rng.choice(["", rng.choice(OFFSETS)])
    if rng.random() < 0.1:
        text = text.replace(*rng.choice([("-", ""), (":", ""), (".", ",")]))
    if rng.random() < 0.2:
        text = re.sub(r"\d\d", lambda two: rng.choice(NUMBERS) if rng.random() < 0.15 else two[0], text)
    return _damaged(rng, text)


def _written(rng: random.Random, form: str, time: datetime) -> str:
    def field(directive: re.Match[str]) -> str:
        letter, choice = directive[1], rng.random()
        if letter == "z" and (time.tzinfo is None or choice < 0.2):
            return rng.choice(OFFSETS)
        if letter not in DIRECTIVES + "wuUWVGFT" or choice < 0.04:
            return rng.choice([*NUMBERS, "366", "367"])
        text = time.strftime(directive[0])
        if choice < 0.2:
            return rng.choice([text.lstrip("0"), text.rstrip("0"), text.upper(), text.lower()])
        return text

    return re.sub("%(.)", field, form)


def _damaged(rng: random.Random, text: str) -> str:
    for _ in range(rng.choice([0, 0, 0, 0, 1, 1, 2])):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", rng.choice(NOISE)]) + text[at + rng.randint(0, 1) :]
    return text.swapcase() if rng.random() < 0.05 else text
