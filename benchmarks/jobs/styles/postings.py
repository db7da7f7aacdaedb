"""An inverted index, with gaps between document numbers and each word's first position. Input: documents.jsonl."""

import string

PUNCTUATION = str.maketrans("", "", string.punctuation)


def mapper(doc):
    doc_id = int(doc["url"].rpartition("/")[2])
    positions = {}
    for pos, term in enumerate(doc["text"].lower().translate(PUNCTUATION).split()):
        if len(term) > 4:
            positions.setdefault(term, []).append(pos)
    for term, found in positions.items():
        yield term, (doc_id, len(found), found[0])


def reducer(term, postings):
    entries = []
    previous = 0
    for doc_id, frequency, first in sorted(postings):
        entries.append("%d:%d:%d" % (doc_id - previous, frequency, first))
        previous = doc_id
    yield term, len(entries), ",".join(entries)
