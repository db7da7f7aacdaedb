"""python tpch_session.py ENGINE FOLDER PASSES OUTPUT: answers the 22 queries in one process, and saves their times."""

import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path

QUERIES = (Path(__file__).parent.parent / "tpch.sql").read_text().split(";")[:-1]


@contextmanager
def duckdb(tables):
    import duckdb

    connection = duckdb.connect(config={"threads": 2, "autoinstall_known_extensions": False})
    for name, path in tables.items():
        connection.execute(f"CREATE VIEW {name} AS FROM '{path}'")
    yield lambda query: connection.sql(query).fetchall()


@contextmanager
def mapfold(tables, **options):
    import mapfold as mf

    with mf.Engine(workers=2, **options):
        yield lambda query: [row.values() for row in mf.sql(query, **tables)]


def stages(tables):
    return mapfold(tables, rules_off="one-duckdb")


@contextmanager
def spark(tables):
    from pyspark.sql import SparkSession

    settings = {
        "spark.driver.memory": "4g",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": "4",
        "spark.sql.autoBroadcastJoinThreshold": "32m",
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
        for name, path in tables.items():
            session.read.parquet(path).createOrReplaceTempView(name)
        yield lambda query: session.sql(query).collect()


def main(engine, folder, passes, output):
    tables = {path.stem: str(path) for path in Path(folder).glob("*.parquet")}
    seconds, answers = [[] for _ in QUERIES], {}
    with globals()[engine](tables) as answer:
        for _ in range(int(passes)):
            for number, query in enumerate(QUERIES):
                started = time.perf_counter()
                rows = answer(query)
                seconds[number].append(time.perf_counter() - started)
                answers[number] = [list(map(str, row)) for row in rows]
    Path(output).write_text(json.dumps({"seconds": list(map(min, seconds)), "answers": list(answers.values())}))


if __name__ == "__main__":
    main(*sys.argv[1:])
