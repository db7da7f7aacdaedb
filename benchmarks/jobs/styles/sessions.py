"""Sessions of each network, joined with its count of server errors. Input: weblog.log."""

from datetime import datetime, timedelta

import mapfold as mf

TIMEOUT = timedelta(minutes=30)


def parse(line):
    parts = line.split()
    if len(parts) < 10:
        return
    network = ".".join(parts[0].split(".")[:2])
    yield network, parts[3].lstrip("["), parts[6], parts[8]


def to_hit(request):
    network, stamp, path, _ = request
    return network, (datetime.strptime(stamp, "%d/%b/%Y:%H:%M:%S"), path)


def sessionize(network, hits):
    session = None
    for when, path in hits:
        if session is not None and when - session["end"] > TIMEOUT:
            yield network, session
            session = None
        if session is None:
            session = {"start": when, "end": when, "landing": path, "hits": 0}
        session["end"] = when
        session["hits"] += 1
    yield network, session


def describe(joined):
    network, (session, errors) = joined
    seconds = (session["end"] - session["start"]).total_seconds()
    return network, session["start"].isoformat(), int(seconds), session["landing"], session["hits"], errors or 0


def pipeline(lines):
    requests = lines.flat_map(parse)
    pages = requests.filter(lambda request: request[2].startswith(("/shop/", "/news/", "/search/")))
    sessions = pages.map(to_hit).reduce(sessionize, sort_values=True)
    errors = requests.filter(lambda request: request[3] >= "500").map(lambda request: (request[0], 1)).fold(mf.Sum())
    return sessions.join(errors, how="left").map(describe)
