"""A Table's own operations, against plain Python."""

import datetime as dt
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import mapfold as mf
from mapfold import tables

pytestmark = pytest.mark.usefixtures("inline")

_draw = random.Random(7)
ROWS = [
    {"id": n, "kind": _draw.choice([None, "", "a", "B", "é"]), "size": _draw.choice([None, -1.5, 0.0, 2.0, 1e9])}
    for n in range(400)
]


@pytest.fixture
def table():
    return tables.as_table(pa.Table.from_pylist(ROWS))


def ids_by_task(table):
    return table.summarize_tasks(lambda batches: [n for batch in batches for n in batch["id"].to_pylist()]).collect()


def test_any_dataset_of_rows_maps_in_batches():
    doubled = mf.from_items(ROWS).map_batches(lambda batch: {"twice": pc.multiply(batch["id"], 2)})
    assert doubled.collect() == [{"twice": 2 * row["id"]} for row in ROWS]
    assert doubled.schema == pa.schema({"twice": pa.int64()})


def test_parquet_rows_reach_batches_with_their_own_types(tmp_path):
    (tmp_path / "day=007").mkdir()
    pq.write_table(pa.table({"n": pa.array([1], pa.int8())}), tmp_path / "day=007" / "a.parquet")
    table = mf.read_parquet(tmp_path).map_batches(lambda batch: batch)
    assert table.to_arrow() == pa.table({"n": pa.array([1], pa.int8()), "day": ["007"]})


def test_a_function_may_give_frames_several_batches_or_nothing(table):
    def several(batch):
        yield batch.slice(0, 1).to_pandas()
        yield None
        yield batch.slice(1)

    assert table.map_batches(several, table.schema).collect() == ROWS
    with pytest.raises(mf.JobError, match="a batch must be an Arrow batch"):
        table.map_batches(lambda batch: 5).collect()
    with pytest.raises(mf.JobError, match=r"the schema has \['n'\]"):
        table.map_batches(lambda batch: batch, {"n": int}).collect()


def test_batches_without_a_declared_schema_get_one_that_holds_them_all(table):
    mixed = table.map_batches(lambda batch: {"x": [None] if batch["id"][0].as_py() else [1.5]})
    assert mixed.schema == pa.schema({"x": pa.float64()})
    assert mixed.where("x > 1").collect() == [{"x": 1.5}]


def test_a_shuffle_by_columns_brings_equal_rows_together_in_input_order(table):
    tasks = ids_by_task(table.shuffle(["kind", "size"], 3))
    assert len(tasks) == 3 and all(ids and ids == sorted(ids) for ids in tasks)
    assert sorted(n for ids in tasks for n in ids) == list(range(400))
    keys = [{(ROWS[n]["kind"], ROWS[n]["size"]) for n in ids} for ids in tasks]
    assert sum(map(len, keys)) == len(set().union(*keys))


def test_the_caller_may_choose_each_rows_partition(table):
    expected = [[n for n in range(400) if n % 4 == part] for part in range(4)] + [[]]
    assert ids_by_task(table.shuffle(to=lambda batch: batch["id"].to_numpy() % 4, partitions=5)) == expected
    marked = table.map_batches(lambda batch: batch.append_column("to", pc.bit_wise_and(batch["id"], 3)))
    assert ids_by_task(shuffled := marked.shuffle(to="to", partitions=5)) == expected
    assert shuffled.columns == ["id", "kind", "size"]
    with pytest.raises(mf.JobError, match="partition is 3, but must be from 0 to 2"):
        marked.shuffle(to="to", partitions=3).count()


@pytest.mark.parametrize("memory", ["32kB", "1GB"])
def test_sorting_is_total_and_stable_with_nulls_last(table, make_engine, memory):
    by_size = sorted(ROWS, key=lambda row: (row["size"] is None, -(row["size"] or 0)))
    expected = sorted(by_size, key=lambda row: (row["kind"] is None, row["kind"] or ""))
    with make_engine(backend="inline", split_size="4kB", memory=memory):
        in_order = table.sort_by("kind", "size", descending="size", partitions=3).cache()
        assert in_order.collect() == expected
        assert all(ids_by_task(in_order))


def test_a_batch_longer_than_a_shuffle_record_arrives_whole(make_engine):
    texts = [random.Random(n).randbytes(50_000).hex() for n in range(5)]
    with make_engine(backend="inline", memory="100kB"):
        assert tables.as_table({"text": texts}).shuffle("text", 1).to_arrow()["text"].to_pylist() == texts


def test_a_cache_is_computed_once(table, inline):
    kept = table.map_batches(lambda batch: mf.counter("seen").add(len(batch)) or batch).cache()
    assert (kept.count(), inline.last_result.counters["seen"]) == (400, 400)
    assert (kept.collect(), inline.last_result.counters["seen"]) == (ROWS, 0)


def test_a_spool_beyond_its_memory_can_be_read_twice(table):
    whole = table.to_arrow()
    with tables.Spool(whole.schema, whole.to_batches(50), memory=1000) as spool, tables.connect() as duckdb:
        duckdb.register("t", spool)
        assert duckdb.sql("SELECT count(*) FROM t a JOIN t b USING (id) WHERE a.id > 9").fetchall() == [(390,)]
        assert pa.Table.from_batches(spool) == whole


def test_duckdb_never_fetches_an_extension():
    with tables.connect() as duckdb:
        assert duckdb.sql("SELECT current_setting('autoinstall_known_extensions')").fetchall() == [(False,)]


def test_values_in_a_condition_stay_values():
    table = tables.as_table({"name": ["it's", "x' OR '1'='1", "?"], "day": [dt.date(2024, 1, n) for n in (1, 2, 3)]})
    assert table.where("name = ?", "x' OR '1'='1").count() == 1
    assert table.where("name <> '?' AND day >= ? AND 1-? = 2", dt.date(2024, 1, 2), -1).count() == 1
    with pytest.raises(mf.UsageError, match="nam"):
        table.where("nam = 1").count()


def test_tables_unite_by_name_and_convert_to_data_frames():
    united = tables.as_table({"a": [1], "b": ["x"]}).union(tables.as_table({"b": ["y"], "a": [2.5]}))
    assert united.to_pandas().to_dict("list") == united.to_polars().to_dict(as_series=False)
    assert united.collect() == [{"a": 1.0, "b": "x"}, {"a": 2.5, "b": "y"}]


def test_csv_from_batches_has_the_bytes_of_csv_from_rows(tmp_path):
    texts = ["plain", "=1+1", "-5", "'=x", 'a"b', "a;b", "two\nlines", "", None, "a|b", "@x", "é"]
    rows = [
        {"text": text, "n": n or None, "x": n / 3 or None, "day": dt.date(2020, 1, 1 + n), "cost": Decimal("-1.50")}
        for n, text in enumerate(texts)
    ]
    for number, given in enumerate([rows, [{"a": None, "b": ""}, {"a": 1, "b": "x"}], [{"a": "x"}, {"a": None}]]):
        paths = [tmp_path / f"{number}-{way}.csv" for way in ("batches", "rows")]
        tables.as_table(pa.Table.from_pylist(given)).write_csv(paths[0], separator="|", single_file=True)
        mf.from_items(given).write_csv(paths[1], separator="|", single_file=True)
        assert paths[0].read_bytes() == paths[1].read_bytes()


def test_every_output_keeps_the_columns_of_a_table_with_no_rows(table, tmp_path):
    nothing = table.where("id < 0")
    nothing.write_csv(tmp_path / "a.csv", single_file=True)
    nothing.write_parquet(tmp_path / "a.parquet", single_file=True)
    assert (tmp_path / "a.csv").read_text() == "id,kind,size\n"
    assert pq.read_table(tmp_path / "a.parquet") == nothing.to_arrow() == table.schema.empty_table()


@pytest.mark.parametrize("key", ["place", "took"])
def test_sorting_keeps_the_types_that_duckdb_lacks(key):
    whole = pa.table(
        {
            "place": [2, 1],
            "took": pa.array([1001, 1000], pa.duration("ns")),
            "laps": [[dt.timedelta(1)], []],
            "weight": pa.array([0.5, None], pa.float16()),
        }
    )
    assert tables.as_table(whole).sort_by(key).to_arrow() == whole.take([1, 0])


@pytest.mark.parametrize("columns", [{"a": [1], "b": [1, 2]}, {"a": [1, "x"]}, {"a": 1}])
def test_columns_that_make_no_table_are_refused(columns):
    with pytest.raises(mf.MapfoldError, match="of one length, and each of one type"):
        tables.as_table(columns)
