"""Every format is read in splits and written in parts, with the same records on every backend."""

import json
import sqlite3
from contextlib import closing

import mapfold as mf

ROWS = [{"day": f"d/{n % 2}", "note": f'"é",\n{n}'} for n in range(12)]


def test_rows_pass_through_files_and_a_table(make_engine, backend, tmp_path):
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS[:6]))
    elements = "".join(f"<row><day>{row['day']}</day><note>{row['note']}</note></row>" for row in ROWS[6:])
    (tmp_path / "in.xml").write_text(f"<all>{elements}</all>", "utf-8")
    with make_engine(**backend, split_size=200):
        rows = mf.read_jsonl(tmp_path / "in.jsonl").union(mf.read_xml(tmp_path / "in.xml", "row", as_dict=True))
        mf.run(
            rows.write_csv(tmp_path / "rows.csv", single_file=True, lazy=True),
            rows.write_parquet(tmp_path / "days", partition_by="day", lazy=True),
            rows.map(lambda row: (None, row)).write_sequencefile(tmp_path / "pairs", compression="lz4", lazy=True),
            rows.write_database(f"sqlite:///{tmp_path}/rows.db", "rows", lazy=True),
        )
    with make_engine(**backend, split_size="1MB"):
        others = mf.read(tmp_path / "days"), mf.read(tmp_path / "pairs").map(lambda pair: pair[1])
        found = mf.read(tmp_path / "rows.csv").union(*others).collect()
    assert found == ROWS + ROWS[::2] + ROWS[1::2] + ROWS
    with closing(sqlite3.connect(tmp_path / "rows.db")) as connection:
        assert connection.execute("SELECT day, note FROM rows").fetchall() == [tuple(row.values()) for row in ROWS]
