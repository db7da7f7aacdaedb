import psutil
import pytest

import mapfold as mf


@pytest.fixture(autouse=True)
def _inline(make_engine):
    with make_engine(backend="inline", split_size="1MB", max_bad_records=1):
        yield


def test_records_go_in_as_text_lines_and_come_back_as_lines():
    records = mf.from_items(["é", ("a", 1, None), b"raw", ""])
    assert records.pipe("tr a-z A-Z").collect() == ["é", "A\t1\t", "RAW", ""]
    assert records.pipe(["sh", "-c", 'printf "\\377$X"'], env={"X": " x"}, as_bytes=True).collect() == [b"\xff x"]


def test_a_quoted_operator_is_only_text():
    assert mf.from_items(["a|b"]).pipe("tr '|' ';'").collect() == ["a;b"]


def test_output_that_is_not_utf8_is_named():
    with pytest.raises(mf.JobError, match=r"b'caf\\xe9'; pass as_bytes=True"):
        mf.from_items([b"fine", b"caf\xe9", b"fine"]).pipe("cat").collect()


def test_a_failing_command_is_never_skipped_as_a_bad_record():
    with pytest.raises(mf.JobError, match="`false` exited with status 1"):
        mf.from_items(range(100_000)).pipe("false").pipe("cat").collect()


def test_bad_records_on_either_side_of_the_command_can_be_skipped():
    assert mf.from_items([1, 0, 2]).map(lambda n: 4 // n).pipe("cat").collect() == ["4", "2"]
    assert mf.from_items([1, "x", 2]).pipe("cat").map(int).collect() == [1, 2]


def test_the_command_ends_with_its_task():
    assert mf.from_items([1]).pipe("yes").take(2) == ["y", "y"]
    with pytest.raises(mf.JobError, match="ZeroDivisionError"):
        mf.from_items(range(3)).map(lambda n: n // 0).pipe("sleep 100").collect()
    assert not [child for child in psutil.Process().children() if child.name() in ("yes", "sleep")]


@pytest.mark.parametrize(
    ("command", "message"),
    [("sort | uniq", "runs no shell"), ("", "empty"), ("a 'b", "quotation"), (len, "list of words")],
)
def test_a_bad_command_is_refused_at_once(command, message):
    with pytest.raises(mf.UsageError, match=message):
        mf.from_items([1]).pipe(command)
