from udf import words_map

mapper = words_map


def reducer(word, counts):
    yield word, sum(counts)


combiner = reducer
