"""For each word, in lower case, list the files that hold it and how often.

$ mapfold run inverted-index books/ -o index/
"""

from collections import Counter
from collections.abc import Iterator

import mapfold as mf
from mapfold.jobs.common.texts import words

Postings = Iterator[tuple[str, int]]

input_format = "text"


def mapper(line: str) -> Iterator[tuple[str, tuple[str | None, int]]]:
    posting = (mf.context().input_path, 1)
    for word in words(line):
        yield word, posting


def combiner(word: str, postings: Postings) -> Iterator[tuple[str, tuple[str, int]]]:
    for posting in by_file(postings).items():
        yield word, posting


def reducer(word: str, postings: Postings) -> Iterator[tuple[str, dict[str, int]]]:
    yield word, by_file(postings)


def by_file(postings: Postings) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for path, count in postings:
        totals[path] += count
    return totals
