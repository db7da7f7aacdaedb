"""The three words that most often follow each word, by Counter and heapq. Input: prose.txt."""

import heapq
from collections import Counter
from itertools import pairwise

K = 3


def mapper(line):
    yield from pairwise(filter(str.isalpha, line.casefold().split()))


def reducer(word, followers):
    counts = Counter(followers)
    total = counts.total()
    if total < 10:
        return
    best = heapq.nlargest(K, counts.items(), key=lambda item: (item[1], item[0]))
    for rank, (follower, count) in enumerate(best, start=1):
        yield word, rank, follower, f"{count / total:.1%}"
