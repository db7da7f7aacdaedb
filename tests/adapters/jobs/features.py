"""A job for each of mrjob's features. $JOB names the one to run. No result depends on the number of tasks."""

# ruff: noqa: RUF012

import os
import sys
from dataclasses import dataclass

from mrjob import protocol
from mrjob.compat import jobconf_from_env
from mrjob.job import MRJob
from mrjob.step import MRStep


class Count(MRJob):
    def mapper(self, _, line):
        for word in line.split():
            yield word, 1

    def reducer(self, word, counts):
        yield word, sum(counts)


class Lines(MRJob):
    def mapper(self, key, line):
        return [[key, line]] if line else None


class RoundTrip(MRJob):
    def mapper(self, _, line):
        shared = [len(line)]
        yield (line[:1], None), {1: (2.5, True), "shared": shared, "line": line, "odd": [float("inf"), 2**70]}
        shared.append("later")

    def reducer(self, key, values):
        yield repr(key), repr(list(values))


class KeyOrder(MRJob):
    JOBCONF = {"mapreduce.job.reduces": 1}

    def mapper(self, _, line):
        if line == "last":
            for key in ("a", "a b", "é", 2, 10, None, True, 3, 3.0, {"a": 1, "b": 2}, {"b": 2, "a": 1}, [], "a"):
                yield key, repr(key)

    def reducer(self, key, values):
        yield key, [list(values), list(values)]


class UnreadValues(Count):
    def reducer(self, word, counts):
        if len(word) % 2:
            yield word, next(counts)


class InitAndFinal(MRJob):
    def mapper_init(self):
        assert self.is_task() and self.options.run_mapper
        self.lines = 0
        yield "init", 0

    def mapper(self, _, line):
        self.lines += 1

    def mapper_final(self):
        yield "lines", self.lines

    def combiner_init(self):
        assert not hasattr(self, "lines")
        self.seen = {}

    def combiner(self, key, values):
        assert key not in self.seen
        self.seen[key] = sum(values)

    def combiner_final(self):
        yield None, self.seen["lines"] + self.seen["init"]

    def reducer_init(self):
        self.total = 0

    def reducer(self, _, values):
        self.total += sum(values)

    def reducer_final(self):
        yield "only once", self.total


class CombinerChangesKeys(Count):
    def combiner(self, word, counts):
        yield len(word), sum(counts)


class Steps(Count):
    def invert(self, word, count):
        self.increment_counter("words, seen", jobconf_from_env("my.step"))
        yield count, word

    def gather(self, count, words):
        sys.stderr.flush()
        self.increment_counter("groups", jobconf_from_env("my.step") + jobconf_from_env("mapred.task.is.map"), 2)
        self.set_status("busy")
        yield count % 3, len(list(words))

    def steps(self):
        return [
            MRStep(mapper=self.mapper, combiner=self.reducer, reducer=self.reducer),
            MRStep(mapper=self.invert, jobconf={"my.step": "second"}),
            MRStep(reducer=self.gather, jobconf={"my.step": "third"}),
            MRStep(combiner=self.reducer, reducer=self.reducer),
        ]


class SortValues(MRJob):
    SORT_VALUES = True

    def mapper(self, _, line):
        for word in line.split():
            yield word[0], (len(word), word)

    def reducer(self, key, values):
        yield key, list(values)


class Options(MRJob):
    FILES = ["data/stop.txt#renamed.txt"]
    DIRS = ["data"]
    JOBCONF = {"my.flag": True, "my.beaten": "job", "my.removed": "job"}

    def configure_args(self):
        super().configure_args()
        self.add_passthru_arg("--least", type=int, default=0)
        self.add_file_arg("--table")
        self.arg_parser.add_argument("--private", default="default")

    def mapper(self, _, line):
        names = ("my.flag", "my.beaten", "my.removed", "map.input.file", "mapreduce.map.input.file", "FROM_CMDENV")
        yield "jobconf", [jobconf_from_env(name) for name in names]
        yield "options", [self.options.least, self.options.table, self.options.private]
        for path in (self.options.table, "renamed.txt", "data/stop.txt", "packed/inner.txt"):
            with open(path) as file:
                yield path, file.read()

    def reducer(self, key, values):
        yield key, sorted(set(map(repr, values)))

    def steps(self):
        return [MRStep(mapper=self.mapper, reducer=self.reducer, jobconf={"my.removed": None})]


class Raw(MRJob):
    def mapper_raw(self, path, uri):
        with open(path, "rb") as file:
            yield uri, len(file.read())

    def reducer(self, uri, sizes):
        yield uri, list(sizes)


@dataclass
class Word:
    text: str


class Pickles(MRJob):
    INTERNAL_PROTOCOL = protocol.PickleProtocol
    OUTPUT_PROTOCOL = protocol.PickleValueProtocol

    def mapper(self, _, line):
        for word in line.split():
            yield len(word), Word(word)

    def reducer(self, length, words):
        yield None, max(words, key=lambda word: word.text)


class Reprs(RoundTrip):
    INTERNAL_PROTOCOL = protocol.ReprProtocol
    OUTPUT_PROTOCOL = protocol.ReprValueProtocol

    def mapper(self, _, line):
        yield (line[:1],), {1: (2.5, True, line, line.encode())}


class Bytes(MRJob):
    INPUT_PROTOCOL = protocol.BytesValueProtocol
    INTERNAL_PROTOCOL = OUTPUT_PROTOCOL = protocol.BytesProtocol

    def mapper(self, _, line):
        yield line[:2].replace(b"\t", b"") + b".", line[2:] + b"\nextra\tline"

    def reducer(self, key, values):
        yield key, b"|".join(values)


class Texts(MRJob):
    INPUT_PROTOCOL = INTERNAL_PROTOCOL = protocol.RawProtocol
    OUTPUT_PROTOCOL = protocol.RawValueProtocol

    def reducer(self, key, values):
        yield None, repr((key, list(values)))


class Commas:
    def read(self, line):
        key, value = line.decode().rsplit("\t", 1)
        return key, [int(item) for item in value.split(",")]

    def write(self, key, value):
        return f"{key}\t{','.join(map(str, value))}".encode()


class CustomProtocol(MRJob):
    INTERNAL_PROTOCOL = Commas

    def pick_protocols(self, step_num, step_type):
        read, write = super().pick_protocols(step_num, step_type)
        return read, Commas().write if step_type == "reducer" else write

    def mapper(self, _, line):
        for word in line.split():
            yield word[0], (1, len(word))

    def reducer(self, key, pairs):
        yield key, map(sum, zip(*pairs, strict=True))


class WritesItself(Count):
    def reducer(self, word, counts):
        self.stdout.write(word.encode() + b"=")
        self.stdout.write(b"%d\n" % sum(counts))


class OwnLoop(Count):
    def run_reducer(self, step_num=0):
        for line in self.stdin:
            self.increment_counter("own", "lines")
            self.stdout.write(line.upper())


class Commands(Count):
    def steps(self):
        return [
            MRStep(mapper=self.mapper, mapper_pre_filter="grep -a e | tr e 3", combiner_cmd="cat", reducer_cmd="uniq"),
            MRStep(mapper_cmd=["sed", "s/a/|/"], reducer=self.reducer, reducer_pre_filter="grep 3.3"),
        ]


class SetUp(MRJob):
    def mapper(self, _, line):
        import shipped_module

        yield os.environ["FROM_SETUP"], shipped_module.NAME

    def reducer(self, key, values):
        yield key, set(values).pop()


if __name__ == "__main__":
    globals()[os.environ["JOB"]].run()
