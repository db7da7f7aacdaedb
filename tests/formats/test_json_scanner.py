"""The native JSON scanner against the standard library. MAPFOLD_FUZZ_SEEDS makes the run longer."""

import json
import os
import random

import pytest
from helpers import json_texts

from mapfold.formats.json.native import LineParser
from mapfold.kernel.native import lazy_lines

SEEDS = range(int(os.environ.get("MAPFOLD_FUZZ_SEEDS", "3")))


def parse(lines, parser=None):
    return (parser or LineParser(200)).parse(lazy_lines("\n".join(lines)))


@pytest.mark.parametrize("seed", SEEDS)
def test_valid_lines_are_parsed_as_json_parses_them(seed):
    rng = random.Random(seed)
    lines = [json_texts.valid(rng) for _ in range(2000)]
    rows, declined = parse(lines)
    assert not declined
    assert list(map(repr, rows)) == [repr(json.loads(line)) for line in lines]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_line_is_declined_or_parsed_as_json_parses_it(seed):
    rng, parser = random.Random(seed), LineParser(200)
    for _ in range(8):
        lines = [json_texts.doubtful(rng) for _ in range(1000)]
        rows, declined = parse(lines, parser) if rng.random() < 0.5 else parser.parse(lines)
        for place in set(range(len(lines))) - set(declined):
            assert repr(rows[place]) == repr(json.loads(lines[place])), lines[place]


def test_a_value_does_not_go_on_into_the_next_line():
    text = '{"a": [[{"' + "k" * 40 + '": [1.5e3, "x\\u00e9", true]}]]}'
    for cut in range(1, len(text)):
        assert parse([text, text[:cut], text[cut:]])[1][:1] == [1]


def test_more_keys_than_it_can_learn():
    lines = [json.dumps({f"k{row}-{key}": {f"i{row}": key} for key in range(40)}) for row in range(300)] * 2
    assert list(parse(lines)[0]) == list(map(json.loads, lines))


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_nesting_beyond_the_limit_is_declined(opening, closing):
    assert parse([opening * levels + "0" + closing * levels for levels in (200, 201, 100_000)])[1] == [1, 2]
