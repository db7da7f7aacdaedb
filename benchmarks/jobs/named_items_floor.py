"""What named_items costs with no join at all: its function on each line, and with --matching a line out for each."""

from operator import not_

input_format = "text"
NAME = "goldenrod lavender spring lace red"  # Of about the mean length.


def pipeline(lines, *, matching: bool = False):
    items = lines.map(lambda line: (line.split("|", 2)[1], line))
    return items.map(lambda item: f"{NAME}|{item[1]}") if matching else items.filter(not_)
