"""mapfold streaming, called as the command is."""

import gzip
import os
import shutil
import subprocess
import zipfile
from collections import Counter
from pathlib import Path

import pytest

import mapfold as mf
from mapfold.cli import streaming

LIB = "org.apache.hadoop.mapred.lib"
WORDS = "awk '{for (i = 1; i <= NF; i++) print $i \"\\t1\"}'"
TOTALS = "awk -F '\\t' 'NR > 1 && $1 != k {print k FS n; n = 0} {k = $1; n += $2} END {if (NR) print k FS n}'"


@pytest.fixture
def stream(tmp_path, scratch, monkeypatch):
    """Gives the parts. The input is the file `in`, unless `data` is None."""
    monkeypatch.chdir(tmp_path)

    def run(data, *arguments, backend="inline"):
        if data is not None:
            Path("in").write_bytes(data)
            arguments = ("-input", "in", *arguments)
        shutil.rmtree("out", ignore_errors=True)
        streaming.main([*map(str, arguments), "-output", "out", "--backend", backend, "--scratch", str(scratch)])
        assert Path("out/_SUCCESS").exists()
        return [part.read_bytes() for part in sorted(Path("out").glob("part-*"))]

    return run


def script(name, text, mode=0o644):
    Path(name).write_bytes(text)
    os.chmod(name, mode)
    return name


@pytest.mark.parametrize("more", [(), ("-combiner", TOTALS), ("--split-size", "9kB", "--memory", "32kB")])
def test_word_count_equals_the_shell_pipeline(stream, more, capfd):
    text = (Path(__file__).parents[2] / "LICENSE").read_bytes() * 3
    shell = subprocess.run(f"{WORDS} | LC_ALL=C sort | {TOTALS}", shell=True, input=text, capture_output=True)
    assert stream(text, "-mapper", WORDS, "-reducer", TOTALS, *more) == [shell.stdout]
    summary, lines = capfd.readouterr().err, (text.count(b"\n"), shell.stdout.count(b"\n"))
    assert f"read      {lines[0]} records" in summary and f"wrote     {lines[1]} records" in summary


def test_bytes_pass_untouched_and_a_bare_key_gets_hadoops_tab(stream):
    assert stream(b"\xff\0\tv\t\xfe\nb\n\na\t", "-mapper", "cat", "-reducer", "cat") == [
        b"\t\na\t\nb\t\n\xff\0\tv\t\xfe\n"
    ]


@pytest.mark.parametrize("data", [b"\xef\xbb\xbfb\r\na\r\n", b"b\ra\r", b"b\na"])
@pytest.mark.parametrize("format", ["TextInputFormat", "KeyValueTextInputFormat"])
def test_line_ends_and_a_byte_order_mark_make_no_difference(stream, data, format):
    assert stream(data, "-mapper", "cat", "-inputformat", format) == [b"a\t\nb\t\n"]


def test_parts_have_hadoops_numbers_and_lazy_output_leaves_out_empty_ones(stream):
    data = "a\nhello\ncafé\n".encode()
    parts = stream(data, "-numReduceTasks", 7, "-reducer", "awk '{print} END {print \"end\"}'")
    assert parts == [b"caf\xc3\xa9\t\nend\t\n", b"", b"a\t\nend\t\n", b"", b"", b"hello\t\nend\t\n", b""]
    stream(data, "-Dmapred.reduce.tasks=7", "-lazyOutput")
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-00000", "part-00002", "part-00005"]


@pytest.mark.parametrize("combiner", [(), ("-combiner", "cat")])
def test_secondary_sort_by_key_fields(stream, combiner):
    parts = stream(
        b"a.2.x\nhello.9.y\na.10.z.z\nhello.-1.w\n",
        *("-D", "stream.map.output.field.separator=.", "-D", "stream.num.map.output.key.fields=2"),
        *("-D", "map.output.key.field.separator=.", "-D", "mapred.text.key.partitioner.options=-k1,1"),
        *("-D", f"mapred.output.key.comparator.class={LIB}.KeyFieldBasedComparator"),
        *("-Dmapreduce.partition.keycomparator.options=-k1,1 -k2,2nr", "-numReduceTasks", 7),
        *("-partitioner", f"{LIB}.KeyFieldBasedPartitioner", "-mapper", "cat", "-reducer", "cat", *combiner),
    )
    assert (parts[0], parts[6]) == (b"hello.9\ty\nhello.-1\tw\n", b"a.10\tz.z\na.2\tx\n")


def test_each_separator_applies_at_its_own_place(stream):
    arguments = ["-Dstream.reduce.input.field.separator=,", "-Dstream.reduce.output.field.separator=,"]
    arguments += ["-Dstream.num.reduce.output.key.fields=2", "-Dmapred.textoutputformat.separator=|"]
    assert stream(b"k\tv,w,x\n", *arguments, "-mapper", "cat", "-reducer", "cat") == [b"k,v|w,x\n"]


def test_a_map_only_job_keeps_order_and_has_a_part_for_each_file(stream):
    Path("d").mkdir()
    for name, data in {"1": b"b\na\n", "2.gz": gzip.compress(b"c\n"), "3": b"", "_skipped": b"x\n"}.items():
        Path("d", name).write_bytes(data)
    expected = [b"b\t\na\t\n", b"c\t\n", b""]
    assert stream(None, "-input", "d", "-mapper", "cat", "-reducer", "NONE") == expected
    assert stream(None, "-input", "d/{1,2.gz,9},d/3", "-mapper", "cat", "-numReduceTasks", 0) == expected
    assert stream(None, "-input", "d/1", "-reducer", "NONE") == [b"0\tb\n2\ta\n"]


def test_a_small_file_goes_to_one_mapper_unless_more_are_asked_for(stream):
    data, count = b"line\n" * 100_000, ("-mapper", "awk 'END {print NR}'", "-reducer", "NONE")
    assert stream(data, *count) == [b"100000\t\n"]
    assert stream(data, "-Dmapred.map.tasks=2", *count) == [b"50000\t\n"] * 2
    assert stream(data, "-Dmapred.map.tasks=2", "-Dmapred.min.split.size=1000000", *count) == [b"100000\t\n"]


def test_aggregate(stream):
    kinds = ["LongValueSum", "LongValueMax", "DoubleValueSum", "StringValueMax", "UniqValueCount", "ValueHistogram"]
    data = "".join(f"{kind}:{kind[0]}:{kind[-3:]}\t{value}\n" for value in (3, 10, 3) for kind in kinds).encode()
    expected = b"D:Sum\t16.0\nL:Max\t10\nL:Sum\t16\nS:Max\t3\nU:unt\t2\nV:ram\t2\t1\t2\t2\t1.5\t0.5\n"
    assert stream(data, "-mapper", "cat", "-reducer", "Aggregate", "--split-size", 100) == [expected]
    for line, message in ((b"Sum:a\t1\n", "TYPE:ID"), (b"LongValueSum:a\tx\n", "not a number")):
        with pytest.raises(mf.JobError, match=f"(?s)key: b'.*Sum:a'.*{message}"):
            stream(line, "-reducer", "aggregate")


def test_counters_status_and_other_lines_of_standard_error(stream, capfd):
    lines = [
        "reporter:counter:G,n,2",
        "reporter:counter:G,n,-1",
        "reporter:counter:G,bad",
        "reporter:status:busy",
        "hi",
    ]
    command = script("report.sh", "".join(f"echo {line} >&2\n" for line in lines).encode() + b"cat")
    stream(b"a\n", "-mapper", command, "-reducer", command)
    log = capfd.readouterr().err.splitlines()
    assert {"  G, n: 2", "map task 0: busy", "reduce task 0: busy", "hi"} <= set(log)
    assert sum("not counted" in line for line in log) == 2


def test_the_environment_has_old_and_new_names(stream, tmp_path):
    Path("site.xml").write_text("<configuration><property><name>a.b</name><value>1</value></property></configuration>")
    arguments = ["-conf", "site.xml", "-D", "my-own.Name=${a.b} 2", "-jobconf", "mapred.job.name=n"]
    arguments += ["-cmdenv", "X=a b", "-Dmapreduce.map.env=Y=1,Z=2", "-mapper", "env", "-numReduceTasks", 0]
    (part,) = stream(b"abc\n", *arguments)
    found = dict(line.removesuffix("\t").partition("=")[::2] for line in part.decode().splitlines())
    expected = {"my_own_Name": "1 2", "mapreduce_job_name": "n", "mapred_job_name": "n", "X": "a b", "Z": "2"}
    expected |= dict.fromkeys(["map_input_file", "mapreduce_map_input_file"], f"file:{tmp_path}/in")
    expected |= {"map_input_start": "0", "mapreduce_map_input_length": "4", "mapred_task_partition": "0"}
    expected |= {
        "mapreduce_task_ismap": "true",
        "mapred_reduce_tasks": "0",
        "mapred_output_dir": f"file:{tmp_path}/out",
    }
    assert {name: found[name] for name in expected} == expected
    assert found["mapred_task_id"].startswith(found["mapreduce_task_id"].replace("task", "attempt"))


def test_files_folders_and_archives_reach_a_private_folder(stream):
    Path("lib").mkdir()
    Path("lib/a").write_text("folder\n")
    Path("lib/b").write_text("file\n")
    Path("large").write_text("large\n" * 200_000)
    with zipfile.ZipFile("z.jar", "w") as archive:
        archive.writestr("inner/c", "archive\n")
    script("lib/map.sh", b"#!/bin/sh\ncat lib/a renamed z/inner/c; head -n 1 large; echo changed > renamed; touch left")
    arguments = ["-files", "lib,lib/b#renamed,large", "-archives", "z.jar#z", "-file", "lib/map.sh"]
    parts = stream(b"a\nb\n", *arguments, "-mapper", "lib/map.sh", "-reducer", "NONE", "--split-size", 2)
    assert parts == [b"folder\t\nfile\t\narchive\t\nlarge\t\n"] * 2
    assert Path("lib/b").read_text() == "file\n" and not Path("left").exists()
    assert not os.access("lib/map.sh", os.X_OK)


def test_files_that_a_command_names_need_no_shipping(stream):
    Path("bin").mkdir()
    script("bin/m.sh", b"#!/bin/sh\ntr a b")
    script("r.awk", b'{print $1 "!"}')
    script("sort", b"not a program")
    assert stream(b"a\n", "-mapper", "bin/m.sh", "-combiner", "sort", "-reducer", "awk -f r.awk") == [b"b!\t\n"]


def test_input_formats(stream):
    show = ("-mapper", "tr '\\t' =", "-reducer", "NONE")
    lines = ("-inputformat", f"{LIB}.NLineInputFormat", "-Dmapred.line.input.format.linespermap=2")
    assert stream(b"a\nbb\nc\n", *lines, *show) == [b"0=a\t\n2=bb\t\n", b"5=c\t\n"]
    pairs = ("-inputformat", "KeyValueTextInputFormat", "-Dkey.value.separator.in.input.line=,")
    assert stream(b"k,v,w\n\xff\n", *pairs, *show) == [b"k=v,w\t\n\xff=\t\n"]
    assert stream(b"b\tx,2\na,1\n", *pairs, "-Dmapred.textoutputformat.separator=:") == [b"a:1\nb\tx:2\n"]
    assert stream(b"a;b;", "-Dtextinputformat.record.delimiter=;", *show) == [b"a\t\nb\t\n"]
    assert stream(b"a\nb\n", "-Dstream.map.input.ignoreKey=false", *show) == [b"0=a\t\n2=b\t\n"]


@pytest.mark.parametrize("split_size", [1000, 7, 10])
def test_marked_records_are_read_once_however_the_file_is_split(stream, split_size):
    arguments = ("-inputreader", "StreamXmlRecordReader,begin=<p>,end=</p>", "--split-size", split_size)
    assert stream(b"<all><p>1</p> <p>22</p><p>3</p></all>", *arguments) == [b"<p>1</p>\t\n<p>22</p>\t\n<p>3</p>\t\n"]
    with pytest.raises(mf.JobError, match="no end mark"):
        stream(b"<p>1</p><p>2", *arguments)


def test_output_formats_and_compression(stream, make_engine):
    stream(b"k\tv\n", "-Dmapred.output.compress=true", "-Dmapred.output.compression.codec=GzipCodec")
    assert gzip.decompress(Path("out/part-00000.gz").read_bytes()) == b"k\tv\n"
    assert stream(b"k\tv\n", "-outputformat", f"{LIB}.NullOutputFormat") == []
    stream(
        "é\tv\tw\n".encode(), "-reducer", "cat", "-outputformat", "org.apache.hadoop.mapred.SequenceFileOutputFormat"
    )
    os.rename("out/part-00000", "pairs")
    with make_engine(backend="inline"):
        assert mf.read_sequencefile("pairs").collect() == [("é", "v\tw")]
    arguments = ("-input", "pairs", "-inputformat", "SequenceFileAsTextInputFormat", "-mapper", "cat")
    assert stream(None, *arguments) == ["é\tv\tw\n".encode()]


@pytest.mark.parametrize(
    ("command", "lines"),
    [
        ("cat", 100_000),
        ("head -n 1", 1),
        ("sh -c 'seq 300000; cat >/dev/null'", 300_000),
        ("sh -c 'yes reporter:status:x | head -n 20000 >&2; exec cat 2>&-'", 100_000),
        ("sh -c 'exec >&-; cat >/dev/null'", 0),
    ],
)
def test_no_pattern_of_reads_and_writes_deadlocks(stream, command, lines, capfd):
    (part,) = stream((b"x" * 30 + b"\n") * 100_000, "-mapper", command, "-reducer", "NONE")
    assert part.count(b"\n") == lines
    assert "read      100,000 records" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"#!/usr/bin/env sh\r\ncat\r\n", r"#! line of ./m has a Windows line end \(CRLF\)"),
        (b"\xef\xbb\xbf#!/bin/sh\ncat\n", "byte order mark"),
        (b"#!/usr/bin/env no-such-python\n", "interpreter no-such-python, .* is not installed"),
        (b"#!/no/such/perl -w\n", "interpreter /no/such/perl, .* is not installed"),
        (b"#!/bin/sh\nseq 50 >&2; exit 3", "the mapper `./m` exited with status 3; its standard error ended:\n  41\n"),
        (b"#!/bin/sh\nkill -9 $$", "was killed"),
    ],
)
def test_a_failing_command_is_explained(stream, text, message):
    with pytest.raises(mf.JobError, match=message) as raised:
        stream(b"line\n" * 500_000, "-mapper", "./" + script("m", text), "--max-bad-records", 5)
    assert "map task 0 of stage 0 (in)" in str(raised.value) and raised.value.record is None
    assert not Path("out").exists()


def test_other_endings(stream):
    with pytest.raises(mf.JobError, match="no program called nothing-here"):
        stream(b"a\n", "-reducer", "nothing-here")
    with pytest.raises(mf.JobError, match="No shell is used"):
        stream(b"a\n", "-mapper", "cat | wc")
    with pytest.raises(mf.JobError, match="debug script wrote:\n  OOPS"):
        stream(b"a\n", "-mapper", "sh -c 'echo oops >&2; false'", "-mapdebug", script("d", b"tr a-z A-Z < $2"))
    assert stream(b"a\n", "-Dstream.non.zero.exit.is.failure=false", "-mapper", "sh -c 'cat; false'") == [b"a\t\n"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("-mapper", "com.example.Tokenizer"), "com.example.Tokenizer"),
        (("-reducer", f"{LIB}.LongSumReducer"), "LongSumReducer"),
        (("-partitioner", "com.example.KeyFieldBasedPartitioner"), "com.example.KeyFieldBasedPartitioner"),
        (("-inputformat", "org.apache.avro.mapred.AvroAsTextInputFormat"), "AvroAsTextInputFormat"),
        (("-outputformat", f"{LIB}.MultipleTextOutputFormat"), "MultipleTextOutputFormat"),
        (("-Dmapred.output.compress=true", "-Dmapred.output.compression.codec=com.x.LzopCodec"), "LzopCodec"),
        (("-Dmapred.output.key.comparator.class=com.x.Order",), "com.x.Order"),
        (("-Dmapred.output.value.groupfn.class=com.x.Groups",), "com.x.Groups"),
        (
            (
                "-Dmapred.output.key.comparator.class=KeyFieldBasedComparator",
                "-Dmapred.text.key.comparator.options=-rn",
            ),
            "-nr",
        ),
        (("-Dmapred.max.map.failures.percent=5",), "failures.maxpercent"),
        (("-Dstream.map.output=typedbytes",), "typedbytes"),
        (("-io", "rawbytes"), "rawbytes"),
        (("-fs", "hdfs://localhost"), "by URL"),
        (("-numReduceTasks", "many"), "whole number"),
        (("-Da=${a}", "-mapper", "cat"), "refers to itself"),
        (("-files", "in#a/b"), "cannot be called"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(stream, arguments, named):
    with pytest.raises(mf.UsageError, match=named):
        stream(b"a\n", *arguments)


def test_tuning_is_ignored_and_an_idle_option_gets_a_warning(stream, capfd):
    arguments = ["-Dmapreduce.map.memory.mb=4096", "-Dmapred.text.key.comparator.options=-r", "-libjars", "x.jar"]
    assert stream(b"b\na\n", *arguments, "-mapper", f"{LIB}.IdentityMapper") == [b"a\t\nb\t\n"]
    assert "keycomparator.options has no effect" in capfd.readouterr().err


def test_attempts_are_retried_as_asked_and_count_once(stream, tmp_path, capfd):
    body = f"echo reporter:counter:G,runs,1 >&2; cat; test -e {tmp_path}/tried || ! touch {tmp_path}/tried"
    assert stream(b"a\n", "-Dmapred.map.max.attempts=2", "-mapper", f"sh -c '{body}'", backend="local") == [b"a\t\n"]
    assert "G, runs: 1\n" in capfd.readouterr().err


@pytest.mark.integration
def test_a_status_line_is_progress_and_silence_is_not(stream):
    chatty = "sh -c 'for i in $(seq 30); do echo reporter:status:$i >&2; sleep 0.1; done; cat'"
    assert stream(b"a\n", "-Dmapred.task.timeout=2000", "-mapper", chatty, backend="local") == [b"a\t\n"]
    with pytest.raises(mf.JobError, match="no progress"):
        stream(b"a\n", "-Dmapred.task.timeout=300", "-mapper", "sleep 100", backend="local")


def test_the_command_reads_standard_input_and_refuses_an_existing_output(cli, tmp_path):
    arguments = ["streaming", "-input", "-", "-output", "out", "-mapper", WORDS, "-reducer", "uniq -c"]
    assert cli(*arguments, stdin="b a b\n").returncode == 0
    counts = Counter(
        {word: int(n) for n, word, _ in map(str.split, (tmp_path / "out/part-00000").read_text().splitlines())}
    )
    assert counts == Counter("bab")
    again = cli(*arguments, stdin="c\n")
    assert again.returncode == 1 and "--overwrite" in again.stderr


@pytest.mark.parametrize("maps", [1, 4])
def test_a_damaged_file_is_skipped_whole_however_many_mappers_are_asked_for(stream, maps):
    marks = ("-inputreader", "StreamXmlRecordReader,begin=<,end=>", "-mapper", "cat", "--skip-damaged-files")
    assert stream(b"<a>" * 20 + b"<cut", *marks, f"-Dmapreduce.job.maps={maps}") == [b""]


def test_marks_need_not_be_utf8(stream):
    reader = os.fsdecode(b"StreamXmlRecordReader,begin=\xfe,end=\xff")
    assert stream(b"a\xfeb\xffc", "-inputreader", reader, "-mapper", "cat") == [b"\xfeb\xff\t\n"]


def test_what_cannot_be_shipped_is_named(stream):
    Path("folder").mkdir()
    Path("folder/link").symlink_to("nowhere")
    with pytest.raises(mf.InputError, match=r"cannot ship folder .*folder/link"):
        stream(b"a\n", "-files", "folder")
    Path("cut.tgz").write_bytes(gzip.compress(bytes(range(256)) * 4)[:30])
    with pytest.raises(mf.InputError, match=r"cannot ship cut\.tgz"):
        stream(b"a\n", "-archives", "cut.tgz")


@pytest.mark.parametrize("encoding", ["unheard-of", "shift_jis"])
def test_a_configuration_that_cannot_be_decoded_is_refused(stream, encoding):
    Path("job.xml").write_text(f'<?xml version="1.0" encoding="{encoding}"?><configuration/>')
    with pytest.raises(mf.UsageError, match="cannot read the configuration"):
        stream(b"a\n", "-conf", "job.xml")
