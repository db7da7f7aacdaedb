"""Puts the part's name before each line of lineitem, for the parts whose name holds --word.

With --library the key comes from one of mapfold's own mappers, and not from a Python function.
"""

import mapfold as mf

input_format = "text"


def pipeline(lines, *, parts: str, strategy: str, word: str = "", library: bool = False):
    names = mf.read_text(parts).map(mf.fields(0, 1, separator="|")).filter(lambda part: word in part[1])
    items = lines.map(mf.key_by(mf.field(1, separator="|")) if library else lambda line: (line.split("|", 2)[1], line))
    return items.join(names, strategy=strategy).map(lambda joined: f"{joined[1][1]}|{joined[1][0]}")
