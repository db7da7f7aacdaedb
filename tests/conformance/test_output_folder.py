"""Promises 5 and 8: output is all or nothing, and text keeps its lines and columns."""

import datetime as dt
import os

import pytest

import mapfold as mf


def contents(folder):
    return {path.name: path.read_text("utf-8") for path in folder.iterdir()}


def test_an_output_is_replaced_only_on_request_and_only_by_a_whole_one(engine, tmp_path):
    out = tmp_path / "out"
    mf.from_items(["a", "b", "c"]).write_text(out)
    first = {"part-00000": "a\n", "part-00001": "b\n", "part-00002": "c\n", "_SUCCESS": ""}
    assert contents(out) == first

    with pytest.raises(mf.OutputError, match="already exists"):
        mf.from_items(["z"]).write_text(out)
    with pytest.raises(mf.OutputError, match="overlaps the input"):
        mf.read_text(out).write_text(out, overwrite=True)
    with pytest.raises(mf.JobError, match="ZeroDivisionError"):
        mf.from_items([0]).map(lambda number: 1 / number).write_text(out, overwrite=True)
    assert contents(out) == first

    mf.from_items(["z"]).write_text(out, overwrite=True)
    assert contents(out) == {"part-00000": "z\n", "_SUCCESS": ""}
    assert os.listdir(tmp_path) == ["out"]


def test_a_folder_of_other_files_is_never_overwritten(engine, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    with pytest.raises(mf.OutputError, match="does not look like a job's output"):
        mf.from_items(["z"]).write_text(tmp_path, overwrite=True)
    assert contents(tmp_path) == {"thesis.txt": "years of work"}


def test_records_are_written_as_lines_and_columns(make_engine, backend, tmp_path):
    records = ["as\tit is", b"bytes", ("é", None, 1.5, dt.date(2024, 1, 2), {"a": ["\t"]})]
    with make_engine(**backend, split_size="1MB"):
        mf.from_items(records).write_text(tmp_path / "out")
    assert contents(tmp_path / "out")["part-00000"] == 'as\tit is\nbytes\né\t\t1.5\t2024-01-02\t{"a": ["\\t"]}\n'


def test_a_field_that_would_break_a_column_fails_the_job_and_leaves_nothing(engine, tmp_path):
    with pytest.raises(mf.JobError, match=r"holds a tab.*JSON Lines"):
        mf.from_items([("key", "a\tb")]).write_text(tmp_path / "out")
    assert not os.listdir(tmp_path)
