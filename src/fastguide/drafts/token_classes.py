"""A coarse class for each token. What holds for one word or digit tends to hold for the others."""

import numpy as np
from numpy.typing import NDArray

from fastguide.vocabulary.trie import Trie

# By a token's first byte, after one leading space. The first three are the content of values.
LOWER, UPPER, DIGIT, QUOTE, STOP_MARK, JOINER, OTHER_MARK, SPACE, NO_TEXT = range(9)
AFTER_SPACE = 16
"""Added to the class of a token that has that leading space."""

_BYTES = {
    LOWER: bytes([*range(ord("a"), ord("z") + 1), *range(0x80, 0x100)]),
    UPPER: bytes(range(ord("A"), ord("Z") + 1)),
    DIGIT: b"0123456789",
    QUOTE: b'"',
    STOP_MARK: b".,;:?!",
    JOINER: b"_-'/@",
    SPACE: b" \t\r\n",
}


def byte_classes() -> NDArray[np.uint8]:
    classes = np.full(256, OTHER_MARK, np.uint8)
    for kind, members in _BYTES.items():
        classes[list(members)] = kind
    return classes


def token_classes(trie: Trie) -> NDArray[np.uint8]:
    spelling = np.pad(trie.arrays["spelling"], (0, 2))
    starts = trie.arrays["token_start"][:-1]
    lengths = np.diff(trie.arrays["token_start"])
    has_space = (spelling[starts] == ord(" ")) & (lengths > 1)
    classes = byte_classes()[spelling[starts + has_space]] + AFTER_SPACE * has_space
    return np.where(lengths > 0, classes, NO_TEXT).astype(np.uint8)
