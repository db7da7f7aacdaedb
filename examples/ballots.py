"""Count a town's ballots. Each line names the one thing that a voter wants built."""

import mapfold as mf

OPTIONS = {"library", "park", "pool", "tram"}


def mapper(ballot):
    choice = ballot.strip().lower()
    if choice in OPTIONS:
        yield choice, 1
    else:
        mf.counter("spoiled ballots").add()


def reducer(choice, votes):
    yield choice, sum(votes)


combiner = reducer
