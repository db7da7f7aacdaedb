"""The kernel takes for UTF-8 exactly what Python does."""

import random

from mapfold.kernel import native

# Each end of every range that the standard tells apart.
BYTES = bytes.fromhex("00 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ec ed ee ef f0 f1 f3 f4 f5 ff")
CHARACTERS = "\x7f\x80\u07ff\u0800\ud7ff\ue000\uffff\U00010000\U0010ffff"


def is_valid(data):
    return data.decode(errors="ignore").encode() == data


def test_damage_is_found_at_any_offset():
    generator = random.Random(1)
    for _ in range(30_000):
        filler = generator.choice("aé€")
        before = filler * generator.choice([generator.randrange(40), generator.randrange(1030, 1045)])
        middle = bytearray(generator.choice(CHARACTERS).encode())
        middle[generator.randrange(5) : generator.randrange(5)] = generator.choices(BYTES, k=generator.randrange(3))
        data = before.encode() + middle + (filler * generator.randrange(40)).encode()
        assert (native.valid_utf8_size(data) == len(data)) == is_valid(data), data


def test_an_unfinished_character_is_left_for_the_next_block():
    for character in map(str.encode, CHARACTERS):
        for size in range(len(character)):
            assert native.valid_utf8_size(b"abc" + character[:size]) == 3
