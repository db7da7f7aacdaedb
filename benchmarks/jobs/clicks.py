from udf import clicks_map, clicks_reduce

mapper = clicks_map
reducer = clicks_reduce
