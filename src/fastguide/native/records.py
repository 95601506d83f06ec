"""C structs that Python and numba share.

A kernel receives a record as one pointer and reads its fields by name. That is cheaper to call
and to compile than a bundle of arrays, and involves no reference counting. Python owns all the
memory: a kernel that runs out of room sets `FULL` and returns, and Python grows the table and
calls it again. So no table moves while a kernel runs.
"""

import ctypes
from array import ArrayType
from collections.abc import Sequence
from operator import attrgetter
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    NoReturn,
    Protocol,
    Self,
    TypeVar,
    get_args,
    get_origin,
)

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
R = TypeVar("R", bound="type[Record]")

OK = 0
FULL = -1

_nbytes = attrgetter("nbytes")


class Pointer(Protocol):
    """Integers in a row, with no length."""

    def __getitem__(self, index: int, /) -> int: ...
    def __setitem__(self, index: int, value: int, /) -> None: ...


class FloatPointer(Protocol):
    """Floats in a row, with no length."""

    def __getitem__(self, index: int, /) -> float: ...
    def __setitem__(self, index: int, value: float, /) -> None: ...


# These say how a field is stored. Inside a kernel, each reads as an integer or a float of 64 bits.
F32 = Annotated[float, ctypes.c_float]
F64 = Annotated[float, ctypes.c_double]
U8 = Annotated[int, ctypes.c_uint8]
I32 = Annotated[int, ctypes.c_int32]
U32 = Annotated[int, ctypes.c_uint32]
I64 = Annotated[int, ctypes.c_int64]
Bits256 = Annotated[Pointer, ctypes.c_int64 * 4]
Words = Annotated[Pointer, ctypes.POINTER(ctypes.c_int32)]
Halfwords = Annotated[Pointer, ctypes.POINTER(ctypes.c_int16)]


class Table(ctypes.Structure, Generic[T]):
    """An array inside a record. `wanted` exceeds `capacity` once a kernel has run out of room."""

    _fields_ = (
        ("data", ctypes.c_int64),
        ("capacity", ctypes.c_int64),
        ("size", ctypes.c_int64),
        ("wanted", ctypes.c_int64),
    )
    data: int
    capacity: int
    size: int
    wanted: int

    def next_capacity(self) -> int:
        return max(self.capacity * (4 if self.capacity < 1 << 16 else 2), 256)

    if TYPE_CHECKING:  # Only kernels index a table.

        def __getitem__(self, index: int) -> T: ...
        def __setitem__(self, index: int, value: T) -> None: ...


class Record(ctypes.Structure):
    """The base of every struct. A field is a number, a `Table`, or a link to another record."""

    layout: ClassVar[dict[str, Any]]
    table_dtypes: ClassVar[dict[str, np.dtype[Any]]]

    def __init__(self, **capacities: int) -> None:
        self.arrays: dict[str, NDArray[Any]] = {}
        self.links: dict[str, Record] = {}
        for name, capacity in capacities.items():
            self.attach(name, np.empty(capacity, self.table_dtypes[name]))

    def attach(self, name: str, array: NDArray[Any]) -> None:
        """Make `array` the storage of a table, leaving its size as it is."""
        table = getattr(self, name)
        table.data = address_of(array) if len(array) else 0
        table.capacity = len(array)
        self.arrays[name] = array

    def borrow(self, name: str, values: "ArrayType[int]") -> None:
        """Make `values` the content of a table. The caller keeps it alive, and at its length."""
        table = getattr(self, name)
        table.data, table.capacity = values.buffer_info()
        table.size = len(values)

    def store(self, name: str, values: Any) -> None:
        """Fill a table with exactly these values."""
        array = np.ascontiguousarray(values, self.table_dtypes[name])
        if not array.flags.writeable:
            array = array.copy()
        self.attach(name, array)
        getattr(self, name).size = len(array)

    def store_records(self, name: str, rows: Sequence[tuple[int, ...]]) -> None:
        """The same for records whose fields are all 64-bit integers or addresses."""
        self.store(name, np.array(rows, np.int64).view(self.table_dtypes[name]).ravel())

    def link(self, name: str, other: "Record") -> None:
        """Point a field at another record.

        Kernels follow it, and Python finds the record in `links`.
        """
        setattr(self, name, ctypes.addressof(other))
        self.links[name] = other

    def __reduce__(self) -> NoReturn:
        raise TypeError("a record holds addresses, so it cannot be pickled or copied like this")

    def shallow_copy(self) -> Self:
        """A record with the same fields, which shares this one's tables and links."""
        twin = type(self).from_buffer_copy(self)
        twin.arrays = self.arrays.copy()
        twin.links = self.links.copy()
        return twin

    def grow(self) -> None:
        """Enlarge each table that a kernel found too small."""
        for name in self.table_dtypes:
            table = getattr(self, name)
            if table.wanted > table.capacity:
                self.resize(name, max(table.wanted, table.next_capacity()))
                table.wanted = 0

    def resize(self, name: str, capacity: int) -> None:
        array = np.empty(capacity, self.table_dtypes[name])
        if (table := getattr(self, name)).size:
            ctypes.memmove(address_of(array), table.data, table.size * array.itemsize)
        self.attach(name, array)

    @property
    def nbytes(self) -> int:
        return sum(map(_nbytes, self.arrays.values()))


def record(cls: R) -> R:
    """Lay out a `Record` subclass from its annotations."""
    cls.layout = dict(cls.__annotations__)
    cls._fields_ = [(name, _storage(field)) for name, field in cls.layout.items()]
    cls.table_dtypes = {
        name: _dtype(get_args(field)[0])
        for name, field in cls.layout.items()
        if get_origin(field) is Table
    }
    return cls


def address_of(array: NDArray[Any]) -> int:
    """The address of a writable, contiguous array; several times quicker than `.ctypes.data`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type, unused-ignore]


def _storage(field: Any) -> Any:
    if get_origin(field) is Annotated:
        return get_args(field)[1]
    return Table if get_origin(field) is Table else ctypes.c_int64


def _dtype(element: Any) -> np.dtype[Any]:
    # numpy copies opaque items with memcpy, but structured ones field by field.
    is_number = get_origin(element) is Annotated
    return np.dtype(get_args(element)[1] if is_number else f"V{ctypes.sizeof(element)}")


@record
class ArrayObject(Record):
    """An `np.ndarray` as an argument, with the fields that numpy's C interface fixes.

    numba's own conversion of an array takes a third of a warm step.
    """

    address: I64
    dimensions: I32
    shape: I64  # The address of a 64-bit length for each dimension.
    strides: I64
    base: I64
    dtype: I64
    flags: I32
