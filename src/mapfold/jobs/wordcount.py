"""Count how often each word occurs. Words are separated by white space.

$ mapfold run wordcount books/ -o counts/
"""

import mapfold as mf

input_format = "text"


def pipeline(lines: mf.Dataset[str]) -> mf.Dataset[tuple[str, int]]:
    return lines.flat_map(mf.tokenize()).map(mf.pair_with(1)).fold(mf.Count())
