"""Aggregators for `Dataset.fold`. Each gives the same result however a key's values are divided between tasks."""

from mapfold.aggregators.base import Aggregator
from mapfold.aggregators.basic import Collect, Count, Max, Min, Top
from mapfold.aggregators.distinct import ApproxCountDistinct, CountDistinct
from mapfold.aggregators.quantiles import ApproxQuantiles, Median, Quantiles
from mapfold.aggregators.several import Several
from mapfold.aggregators.sums import Mean, Sum
from mapfold.aggregators.variance import StandardDeviation, Variance

__all__ = [
    "Aggregator",
    "ApproxCountDistinct",
    "ApproxQuantiles",
    "Collect",
    "Count",
    "CountDistinct",
    "Max",
    "Mean",
    "Median",
    "Min",
    "Quantiles",
    "Several",
    "StandardDeviation",
    "Sum",
    "Top",
    "Variance",
]
