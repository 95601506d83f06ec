"""The operations on tables and raw memory that only kernels can call."""

import functools
from collections.abc import Callable, Sequence

from llvmlite import ir
from numba import types
from numba.core import base, cgutils, typing
from numba.extending import intrinsic

from fastguide.native.lowering import INT64, RecordType, RecordValue
from fastguide.native.records import FULL, FloatPointer, Halfwords, Pointer, Record, T, Table, Words

_INT = types.int64
_WORDS = types.CPointer(types.int32)
_AS_GIVEN = None  # For a parameter that takes records, tables or pointers of several types.
_LANE = ir.IntType(32)


def define_intrinsic(
    emit: Callable[..., ir.Value | None], result: types.Type, *parameters: types.Type | None
) -> types.Callable:
    """A function for kernels, whose code `emit(builder, *arguments)` writes at each call."""

    @functools.wraps(emit)  # numba reads the count of the arguments from the signature.
    def resolve(context: typing.Context, *given: types.Type) -> tuple[typing.Signature, object]:
        def generate(
            context: base.BaseContext,
            builder: ir.IRBuilder,
            signature: typing.Signature,
            values: Sequence[ir.Value],
        ) -> ir.Value | None:
            arguments = [
                RecordValue(builder, kind, value) if isinstance(kind, RecordType) else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *arguments)

        pairs = zip(parameters, given, strict=True)
        return result(
            *(kind if wanted is _AS_GIVEN else wanted for wanted, kind in pairs)
        ), generate

    return intrinsic(resolve)


def _reserve(
    builder: ir.IRBuilder, owner: RecordValue, table: RecordValue, count: ir.Value
) -> ir.Value:
    """Whether `count` more items fit. If not, ask for the room and set `owner.status`."""
    wanted = builder.add(table.read("size"), count)
    fits = builder.icmp_signed("<=", wanted, table.read("capacity"))
    with cgutils.if_unlikely(builder, builder.not_(fits)):
        table.write("wanted", wanted)
        owner.write("status", INT64(FULL))
    return fits


def _append(builder: ir.IRBuilder, table: RecordValue) -> ir.Value:
    """Add one item, for which there is room, and return its index."""
    size = table.read("size")
    table.write("size", builder.add(size, INT64(1)))
    return size


def _place(
    builder: ir.IRBuilder, table: RecordValue, address: ir.Value, capacity: ir.Value
) -> ir.Value:
    """Give a table the memory at an address, and return the address after it."""
    table.write("data", address)
    table.write("capacity", capacity)
    return builder.ptrtoint(table.item_address(capacity), INT64)


def _span(builder: ir.IRBuilder, table: RecordValue, start: ir.Value) -> ir.Value:
    """A pointer into a table, as 32-bit words. Loops over a pointer can be vectorised."""
    return builder.bitcast(table.item_address(start), _LANE.as_pointer())


def _pointer_cast(item: types.Number, stored: ir.Type) -> types.Callable:
    def cast(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        return builder.inttoptr(address, stored.as_pointer())

    return define_intrinsic(cast, types.CPointer(item), _INT)


def _copy_words(builder: ir.IRBuilder, target: ir.Value, source: ir.Value, count: ir.Value) -> None:
    cgutils.raw_memcpy(builder, target, source, count, itemsize=4)


def _clear_words(builder: ir.IRBuilder, target: ir.Value, count: ir.Value) -> None:
    cgutils.memset(builder, target, builder.mul(count, INT64(4)), ir.IntType(8)(0))


def _lane_selector(is_streaming: bool) -> types.Callable:
    """Copy 32 items from `start`, but write `other` where the item's bit is 0.

    It is written as vector code, since LLVM vectorises no loop whose pointers may be equal.
    Streaming stores bypass the caches, so they need not read what they replace. Their target must
    be aligned to 64 bytes, and `finish_streaming` must follow them.
    """

    def select(
        builder: ir.IRBuilder,
        source: ir.Value,
        target: ir.Value,
        start: ir.Value,
        bits: ir.Value,
        other: ir.Value,
    ) -> None:
        vector = ir.VectorType(source.type.pointee, 32)
        old, new = (
            builder.bitcast(builder.gep(row, [start]), vector.as_pointer())
            for row in (source, target)
        )
        others = splat(builder, vector, builder.trunc(other, vector.element))
        kept = builder.bitcast(builder.trunc(bits, _LANE), ir.VectorType(ir.IntType(1), 32))

        def store(items: ir.Value) -> None:
            written = builder.store(items, new, align=64 if is_streaming else 1)
            if is_streaming:
                written.set_metadata("nontemporal", builder.module.add_metadata([_LANE(1)]))

        with builder.if_else(builder.icmp_signed("==", bits, INT64(0))) as (none, some):
            with none:
                store(others)
            with some:
                store(builder.select(kept, builder.load(old, align=1), others))

    return define_intrinsic(select, types.void, _AS_GIVEN, _AS_GIVEN, _INT, _INT, _INT)


def _prefetch_lanes(builder: ir.IRBuilder, row: ir.Value, start: ir.Value) -> None:
    """Start to load 32 items from `start` into the caches. They may lie past the row's end."""
    first = builder.bitcast(builder.gep(row, [start]), cgutils.voidptr_t)
    hint = [cgutils.int32_t(each) for each in (0, 3, 1)]  # To read, at all levels, as data.
    kind = ir.FunctionType(ir.VoidType(), [first.type, *(each.type for each in hint)])
    prefetch = builder.module.declare_intrinsic("llvm.prefetch", [first.type], kind)
    for offset in range(0, 32 * row.type.pointee.width // 8, 64):
        builder.call(prefetch, [builder.gep(first, [INT64(offset)]), *hint])


def _finish_streaming(builder: ir.IRBuilder) -> None:
    builder.fence("seq_cst")


def _gather_at_least(
    builder: ir.IRBuilder, values: ir.Value, indices: ir.Value, start: ir.Value, least: ir.Value
) -> ir.Value:
    """A bit for each of 32 indices from `start`: whether the value there is at least `least`."""
    gathered = ir.VectorType(_LANE, 32)(None)
    for number in range(32):
        index = builder.load(builder.gep(indices, [builder.add(start, INT64(number))]))
        value = builder.load(builder.gep(values, [builder.zext(index, INT64)]))
        gathered = builder.insert_element(gathered, value, _LANE(number))
    bound = splat(builder, gathered.type, builder.trunc(least, _LANE))
    return builder.sext(builder.bitcast(builder.icmp_signed(">=", gathered, bound), _LANE), INT64)


def splat(builder: ir.IRBuilder, vector: ir.VectorType, item: ir.Value) -> ir.Value:
    single = builder.insert_element(vector(None), item, _LANE(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_LANE, 32)(None))


def _lowest_bit(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.cttz(value, ir.IntType(1)(0))


def _count_bits(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return builder.ctpop(value)


def _wrapping_product(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    """Multiply for a hash. With numba's own `*`, LLVM may assume that nothing overflows."""
    return builder.mul(first, second)


wrapping_product: Callable[[int, int], int] = define_intrinsic(_wrapping_product, _INT, _INT, _INT)
count_bits: Callable[[int], int] = define_intrinsic(_count_bits, _INT, _INT)
gather_at_least: Callable[[Words, Words, int, int], int] = define_intrinsic(
    _gather_at_least, _INT, _WORDS, _WORDS, _INT, _INT
)
lowest_bit: Callable[[int], int] = define_intrinsic(_lowest_bit, _INT, _INT)
reserve: Callable[[Record, Table[T], int], bool] = define_intrinsic(
    _reserve, types.boolean, _AS_GIVEN, _AS_GIVEN, _INT
)
append: Callable[[Table[T]], int] = define_intrinsic(_append, _INT, _AS_GIVEN)
place: Callable[[Table[T], int, int], int] = define_intrinsic(_place, _INT, _AS_GIVEN, _INT, _INT)
span: Callable[[Table[T], int], Words] = define_intrinsic(_span, _WORDS, _AS_GIVEN, _INT)
words_at: Callable[[int], Words] = _pointer_cast(types.int32, _LANE)
longs_at: Callable[[int], Pointer] = _pointer_cast(types.int64, INT64)
halfwords_at: Callable[[int], Halfwords] = _pointer_cast(types.int16, ir.IntType(16))
floats_at: Callable[[int], FloatPointer] = _pointer_cast(types.float32, ir.FloatType())
copy_words: Callable[[Words, Words, int], None] = define_intrinsic(
    _copy_words, types.void, _WORDS, _WORDS, _INT
)
clear_words: Callable[[Words, int], None] = define_intrinsic(_clear_words, types.void, _WORDS, _INT)
select_lanes: Callable[[Words, Words, int, int, int], None] = _lane_selector(False)
stream_lanes: Callable[[Words, Words, int, int, int], None] = _lane_selector(True)
prefetch_lanes: Callable[[Words, int], None] = define_intrinsic(
    _prefetch_lanes, types.void, _AS_GIVEN, _INT
)
finish_streaming: Callable[[], None] = define_intrinsic(_finish_streaming, types.void)
