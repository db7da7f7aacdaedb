from udf import records_map


def pipeline(lines):
    return lines.flat_map(records_map).sort(key=lambda pair: pair[0]).map("".join)
