"""One key for every value: ten from each line."""


def mapper(line):
    for start in range(0, 100, 10):
        yield "key", line[start : start + 10]


def reducer(key, values):
    yield key, sum(1 for _ in values)
