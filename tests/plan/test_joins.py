"""What each join strategy does, beyond giving the right records."""

import itertools
import random
import tracemalloc
from collections import Counter
from operator import itemgetter

import model
import pytest
from random_graphs import HOWS, tally

import mapfold as mf


@pytest.fixture
def engine(make_engine):
    with make_engine(backend="inline", split_size="8KB") as entered:
        yield entered


def numbers(count, keys):
    return [(n % keys, n) for n in range(count)]


def write_parts(folder, *parts):
    folder.mkdir()
    for number, keys in enumerate(parts):
        (folder / f"part-{number:05}").write_text("".join(f"{key}\n" for key in keys))
    return mf.read_text(folder).map(lambda line: (int(line), line))


def by_parity(key, partitions):
    return key % partitions


@pytest.mark.parametrize("strategy", ["repartition", "broadcast"])
def test_none_matches_nothing_unless_asked(engine, strategy):
    left, right = mf.from_items([(None, "a"), (1, "b")]), mf.from_items([(None, "x"), (1.0, "y")])
    assert left.join(right, strategy=strategy).collect() == [(1, ("b", "y"))]
    assert left.join(right, "anti", strategy).collect() == [(None, "a")]
    assert left.join(right, strategy=strategy, match_none=True).collect() == [(None, ("a", "x")), (1, ("b", "y"))]


@pytest.mark.parametrize("strategy", ["repartition", "broadcast"])
@pytest.mark.parametrize("sizes", [(1, 300), (300, 1)])
def test_the_key_is_spelled_as_on_the_left(engine, strategy, sizes):
    left, right = mf.from_items([(1, "a")] * sizes[0]), mf.from_items([(1.0, "b")] * sizes[1])
    assert {type(key) for key, _ in left.join(right, strategy=strategy)} == {int}


@pytest.mark.parametrize("strategy", ["repartition", "broadcast"])
def test_a_change_to_one_joined_record_reaches_no_other(engine, strategy):
    def marked(pair):
        left, right = pair[1]
        left.append("seen")
        right.append("seen")
        return len(left), len(right)

    left, right = mf.from_items([(1, []), (1, [])]), mf.from_items([(1, []), (1, [])])
    assert left.join(right, strategy=strategy).map(marked).collect() == [(1, 1)] * 4


def test_a_key_that_is_larger_than_memory_on_both_sides(make_engine):
    left = mf.from_items([("key", (n, "l" * 500)) for n in range(300)])
    right = mf.from_items([("key", (n, "r" * 500)) for n in range(200)])
    with make_engine(backend="inline", memory="32KB"):
        joined = left.join(right, strategy="repartition").map(lambda pair: (pair[1][0][0], pair[1][1][0])).collect()
    assert sorted(joined) == list(itertools.product(range(300), range(200)))


@pytest.mark.parametrize("how", HOWS)
@pytest.mark.parametrize("hot", [None, "hot"])
def test_a_spread_key_gives_each_record_once(make_engine, how, hot):
    many = [(hot if n % 2 else n % 500, n) for n in range(20_000)]
    for few in ([(hot, -1), (hot, -2), (3, -3), ("alone", -4)], [(3, -3)]):
        for left, right in ((many, few), (few, many)):
            with make_engine(backend="inline", split_size="4MB"):
                joined = mf.from_items(left).join(mf.from_items(right), how, "repartition", partitions=3).collect()
            assert Counter(joined) == Counter(model.Dataset(left).join(model.Dataset(right), how).collect())


def test_the_measured_size_overrules_the_estimate(make_engine):
    large, small = mf.from_items(numbers(3000, 50)), mf.from_items(numbers(2000, 50))
    shrunk = small.filter(lambda pair: pair[1] < 5)
    grown = mf.from_items([0]).flat_map(lambda _: numbers(2000, 2000))
    with make_engine(backend="inline", broadcast_size="2KB") as engine:
        assert large.join(shrunk).count() == 300
        assert engine.last_result.counters["shuffle.records"] == 5
        assert large.join(grown).count() == 3000
        assert engine.last_result.counters["shuffle.records"] == 5000


@pytest.mark.parametrize("how", HOWS)
def test_a_merge_join_matches_the_model(engine, tmp_path, how):
    sides = [[0, 2, 2, 8], [1, 5]], [[2, 2, 4], []]
    left, right = (write_parts(tmp_path / name, *parts) for name, parts in zip("ab", sides, strict=True))
    expected = [model.Dataset((key, str(key)) for part in parts for key in part) for parts in sides]
    joined = left.join(right, how, "merge", partitioner=by_parity).collect()
    assert tally(joined) == tally(expected[0].join(expected[1], how).collect())
    assert not engine.last_result.counters["shuffle.records"]


@pytest.mark.parametrize(
    ("parts", "line", "cause"), [([[0, 4, 2], [1]], 3, "sorted"), ([[0, 3], [1]], 2, "part")], ids=["order", "part"]
)
def test_a_merge_join_names_the_line_that_is_out_of_place(engine, tmp_path, parts, line, cause):
    left, right = write_parts(tmp_path / "a", *parts), write_parts(tmp_path / "b", [0], [1])
    with pytest.raises(mf.MapfoldError, match=rf"(?s)a/part-00000, line {line}.*{cause}"):
        left.join(right, strategy="merge", partitioner=by_parity).collect()


def test_a_merge_join_refuses_different_numbers_of_parts(engine, tmp_path):
    left, right = write_parts(tmp_path / "a", [0], [1]), write_parts(tmp_path / "b", [0])
    with pytest.raises(mf.MapfoldError, match="same number of parts, not 2 and 1"):
        left.join(right, strategy="merge").collect()


@pytest.mark.parametrize("partitions", [1, 6, 12])
def test_a_join_on_three_keys_and_an_aggregate_take_two_shuffles(engine, partitions):
    generator = random.Random(1)
    keys = [*range(12), None]
    tables = [[(generator.choice(keys), generator.choice(keys)) for _ in range(size)] for size in (90, 40, 30)]
    first, second = itemgetter(0), itemgetter(1)
    names = [{"a": first, "b": second}, {"b": first, "c": second}, {"c": first, "a": second}]
    triangles = mf.join_all(*zip(map(mf.from_items, tables), names, strict=True), partitions=partitions)
    counts = triangles.map(lambda rows: (rows[0][0], 1)).fold(mf.Sum())
    expected = Counter(
        x[0]
        for x, y, z in itertools.product(*tables)
        if (x[1], y[1], z[1]) == (y[0], z[0], x[0]) and None not in (*x, *y)
    )
    assert dict(counts.collect()) == expected
    assert counts.explain().count("(reduce,") == 2


def test_a_record_that_is_no_pair_is_located(engine, tmp_path):
    (tmp_path / "left.txt").write_text("a b\nc\n")
    left = mf.read_text(tmp_path / "left.txt").map(str.split)
    for strategy in ("repartition", "broadcast"):
        with pytest.raises(mf.MapfoldError, match=r"(?s)left\.txt, line 2.*pair"):
            left.join(mf.from_items([("a", 1)]), strategy=strategy).collect()


@pytest.mark.parametrize("options", [{"how": "outer"}, {"strategy": "hash"}, {"strategy": "merge", "partitions": 2}])
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(mf.UsageError):
        mf.from_items([]).join(mf.from_items([]), **options)


@pytest.mark.parametrize("strategy", ["repartition", "broadcast"])
def test_a_bad_joined_pair_takes_no_other_with_it(make_engine, strategy):
    left, right = mf.from_items(numbers(40, 40)), mf.from_items([(6, 2), (6, 0), (6, 3)])
    with make_engine(backend="inline", max_bad_records=1):
        assert left.join(right, "inner", strategy).map(lambda pair: pair[1][0] // pair[1][1]).collect() == [3, 2]


def test_a_table_comes_out_of_the_tasks_memory(make_engine):
    def spills(memory, table_records):
        lines = []
        table = mf.from_items([0]).flat_map(lambda _: ((n, "x" * 1000) for n in range(table_records)))
        pairs = mf.from_items([0]).flat_map(lambda _: ((-n, "y" * 1000) for n in range(1, 4000)))
        with make_engine(backend="inline", workers=1, memory=memory, log=lines.append) as engine:
            assert pairs.join(table, "left", "broadcast").reduce_values(list).count() == 3999
        return engine.last_result.counters["shuffle.spills"], lines

    assert spills("8MB", 1) == (2, [])
    count, lines = spills("8MB", 5000)
    assert count > 2 and not lines


def test_no_process_allocates_a_table(make_engine):
    table = mf.from_items([0]).flat_map(lambda _: ((n, "x" * 1000) for n in range(16_000)))
    joined = mf.from_items([(7, "found"), (-7, "absent")]).join(table, "left", "broadcast")
    with make_engine(backend="inline", memory="2MB"):
        tracemalloc.start()
        try:
            records = joined.collect()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert records == [(7, ("found", "x" * 1000)), (-7, ("absent", None))]
    assert peak < 4_000_000


@pytest.mark.parametrize("how", ["inner", "left", "right", "semi", "anti"])
@pytest.mark.parametrize("convert", [None, mf.number()], ids=["text", "number"])
def test_library_mappers_before_a_table_give_what_functions_do(engine, tmp_path, how, convert):
    keys = ["1", "2", "2.0", "3", "4.5", "7", "1" * 30]
    lines = [f"{'drop' if n % 5 == 0 else 'keep'}|{keys[n % 7]}|{'é' * (n == 2500)}{n}" for n in range(3000)]
    (tmp_path / "in").write_text("\n".join(lines), encoding="utf-8")
    table = mf.from_items([(convert(key) if convert else key, n) for n, key in enumerate(["2", "2", "4.5", "1" * 30])])
    keyed = mf.key_by(mf.field(1, separator="|", convert=convert))

    def joined(mapper):
        pairs = mf.read_text(tmp_path / "in").filter(mf.matches("keep")).map(mapper)
        records = (
            table.join(pairs, how, "broadcast") if how == "right" else pairs.join(table, how, "broadcast")
        ).collect()
        return repr(records), engine.last_result.counters["map.records_in"]

    assert joined(keyed) == joined(lambda line: keyed(line))


def test_a_failure_after_a_broadcast_join_names_the_line(engine, tmp_path):
    (tmp_path / "in").write_text("".join(f"{n}|x\n" for n in range(500)))
    pairs = mf.read_text(tmp_path / "in").map(mf.key_by(mf.field(0, separator="|")))
    joined = pairs.join(mf.from_items([("300", 0)]), strategy="broadcast")
    assert joined.collect() == [("300", ("300|x", 0))]
    with pytest.raises(mf.JobError, match=r"line 301\b"):
        joined.map(lambda pair: 1 // pair[1][1]).collect()


def test_a_table_tells_apart_keys_that_start_alike(engine):
    keys = [f"{prefix}{n}" for prefix in ("", "sixby", "a long common start ") for n in range(1500)]
    held = [(key, copy) for place, key in enumerate(keys) for copy in range(place % 3)]
    joined = mf.from_items([(key, None) for key in keys]).join(mf.from_items(held), "left", "broadcast")
    assert joined.collect() == [
        (key, (None, copy)) for place, key in enumerate(keys) for copy in range(place % 3) or [None]
    ]
