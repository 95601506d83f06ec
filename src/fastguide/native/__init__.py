"""What the numba code is written in: records with named fields, growable tables, and kernels."""

from fastguide.native import _lowering  # noqa: F401  (registers the types with numba)
from fastguide.native.compiler import entry, inline, kernel, linked
from fastguide.native.intrinsics import (
    append,
    clear_words,
    copy_words,
    halfwords_at,
    reserve,
    span,
    words_at,
)
from fastguide.native.records import (
    FULL,
    I32,
    I64,
    OK,
    U8,
    U16,
    U32,
    Bits256,
    Halfwords,
    Record,
    Table,
    Words,
    address_of,
    record,
)

__all__ = [
    "FULL",
    "I32",
    "I64",
    "OK",
    "U8",
    "U16",
    "U32",
    "Bits256",
    "Halfwords",
    "Record",
    "Table",
    "Words",
    "address_of",
    "append",
    "clear_words",
    "copy_words",
    "entry",
    "halfwords_at",
    "inline",
    "kernel",
    "linked",
    "record",
    "reserve",
    "span",
    "words_at",
]
