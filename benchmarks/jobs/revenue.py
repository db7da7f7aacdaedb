"""The revenue of each mode of shipping in lineitem: a result that is small beside its input."""

import mapfold as mf

input_format = "text"


def by_mode(line):
    fields = line.split("|")
    return fields[14], float(fields[5]) * (1 - float(fields[6]))


def pipeline(lines):
    return lines.map(by_mode).fold(mf.Sum())
