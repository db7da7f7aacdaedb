"""Count how often each word occurs. Words are separated by white space."""

from collections.abc import Iterator

input_format = "text"


def mapper(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


def reducer(word: str, counts: Iterator[int]) -> Iterator[tuple[str, int]]:
    yield word, sum(counts)


combiner = reducer
