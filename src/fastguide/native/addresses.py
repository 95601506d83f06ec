"""Kernels that are given numpy arrays, and the addresses of records in those."""

from collections.abc import Callable
from typing import TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastguide.native.compiler import Entry
from fastguide.native.intrinsics import define_intrinsic
from fastguide.native.lowering import INT64, RecordType, RecordValue
from fastguide.native.records import Record

R = TypeVar("R", bound=Record)
T = TypeVar("T")


def array_entry(function: Callable[..., T]) -> Entry[Callable[..., T]]:
    """An `entry` to which Python passes a numpy array for each `ArrayObject`."""
    return Entry(function)


def _address_of_record(builder: ir.IRBuilder, record: RecordValue) -> ir.Value:
    return builder.ptrtoint(record.pointer, INT64)


address_of_record: Callable[[Record], int] = define_intrinsic(_address_of_record, types.int64, None)


def record_at(struct: type[R]) -> Callable[[int], R]:
    """A function for kernels, from the address of such a record to the record."""

    def generate(_: object, builder: ir.IRBuilder, __: object, arguments: list[ir.Value]) -> object:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    signature = RecordType(struct)(types.int64)
    cast: Callable[[int], R] = intrinsic(lambda typing_context, address: (signature, generate))
    return cast
