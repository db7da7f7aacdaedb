"""Distances to the nearest depot, with each click's numbers read as a place. Input: clicks.txt."""

import math
from math import asin, cos, radians, sin, sqrt

import mapfold as mf

R = 6371.0088
DEPOTS = [("berlin", 52.52, 13.405), ("madrid", 40.417, -3.704), ("rome", 41.903, 12.496)]


def haversine(lat1, lon1, lat2, lon2):
    dlat = radians(lat2 - lat1)
    dlon = radians(lon2 - lon1)
    a = sin(dlat / 2) ** 2 + cos(radians(lat1)) * cos(radians(lat2)) * sin(dlon / 2) ** 2
    return 2 * R * asin(sqrt(a))


def nearest(line):
    u, t, p = line.split()
    if int(u[4:]) % 3:
        return
    lat = 36.0 + 20.0 * (float(t) % 86400) / 86400
    lon = -9.0 + 30.0 * float(p[6:]) / 5e4
    dmin, best = math.inf, None
    for i in range(len(DEPOTS)):
        d = haversine(lat, lon, DEPOTS[i][1], DEPOTS[i][2])
        if d < dmin:
            dmin, best = d, DEPOTS[i][0]
    yield (best, math.floor(4 * math.log2(1 + dmin))), dmin * math.exp(-dmin / 2000)


def pipeline(lines):
    return lines.flat_map(nearest).fold(mf.Mean())
