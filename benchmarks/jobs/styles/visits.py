"""The first and last visitor of some items, with named tuples through the shuffle. Input: clicks.txt."""

from collections import namedtuple
from operator import attrgetter

Click = namedtuple("Click", ["user", "timestamp", "page"])
Summary = namedtuple("Summary", ["page", "first_user", "last_user", "span", "visitors"])


def parse(line):
    user, timestamp, page = line.split("\t")
    return Click(user, int(timestamp), page)


def mapper(line):
    if line.endswith(("0", "5")):
        click = parse(line)
        yield click.page, click


def reducer(page, clicks):
    clicks = sorted(clicks, key=attrgetter("timestamp"))
    first, last = clicks[0], clicks[-1]
    yield Summary(page, first.user, last.user, last.timestamp - first.timestamp, len({c.user for c in clicks}))
