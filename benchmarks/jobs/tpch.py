"""The functions that the join workloads share with their peers, for TPC-H's tables as text."""

from datetime import date


def item_by_order(line):
    fields = line.split("|", 7)
    return int(fields[0]), (float(fields[5]), float(fields[6]))


def order_by_key(line):
    fields = line.split("|", 5)
    return int(fields[0]), (int(fields[1]), fields[4])


def sale(joined):
    order, ((price, discount), (customer, day)) = joined
    return f"{order}\t{customer}\t{day}\t{round(price * (100 - 100 * discount))}"


def item(line):
    f = line.split("|")
    keys, amounts, days = map(int, f[:4]), map(float, f[4:8]), map(date.fromisoformat, f[10:13])
    return *keys, *amounts, f[8], f[9], *days, f[13], f[14], f[15]
