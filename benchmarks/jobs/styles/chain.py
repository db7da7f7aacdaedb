"""The hundred busiest pairs of an item and an evening hour, as a chain of lambdas. Input: clicks.txt."""

import mapfold as mf


def pipeline(lines):
    return (
        lines.map(lambda x: x.split("\t"))
        .filter(lambda x: len(x) == 3 and x[2].startswith("/item/"))
        .map(lambda x: (x[0], int(x[1]) // 3600 % 24, x[2].rsplit("/", 1)[-1]))
        .filter(lambda x: 18 <= x[1] <= 23)
        .map(lambda x: ((x[2], x[1]), 1))
        .fold(mf.Sum())
        .map(lambda kv: (kv[1], kv[0][0], "{}:00".format(kv[0][1])))
        .top(100)
    )
