"""A loop over one record, with a shuffle in each round."""

import mapfold as mf


def pipeline(lines, *, rounds: int):
    def step(pairs):
        return pairs.map(lambda pair: (pair[0], pair[1] + 1)).fold(mf.Sum())

    return lines.map(mf.pair_with(0)).iterate(step, max_rounds=rounds)
