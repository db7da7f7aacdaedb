"""Lines cleaned for a language model, by regular expressions. Input: prose.txt."""

import re

BRACKETS = re.compile(r"\[[^\]]*\]|\{[^}]*\}")


def clean_text(text):
    text = BRACKETS.sub(" ", text)
    text = re.sub(r"\d+", "<num>", text)
    text = re.sub(r"\s+", " ", text)
    return text.strip().lower()


def mapper(line):
    if len(line) < 30:
        return
    tokens = re.findall(r"<num>|[^\W\d]+(?:'\w+)?", clean_text(line))
    if len(tokens) > 3:
        yield " ".join(tokens)
