"""The operations on tables and raw memory that only kernels can call."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastguide.native.lowering import INT64, item_address, read_field, write_field
from fastguide.native.records import FULL, Halfwords, Pointer, Record, Table, Words

_WORDS = types.CPointer(types.int32)


def _reserve(typing_context: Any, owner_type: Any, table_type: Any, count_type: Any) -> Any:
    """Whether `count` more items fit. If not, ask for the room and set `owner.status`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        owner, table, count = arguments
        wanted = builder.add(read_field(builder, table_type, table, "size"), count)
        fits = builder.icmp_signed("<=", wanted, read_field(builder, table_type, table, "capacity"))
        with cgutils.if_unlikely(builder, builder.not_(fits)):
            write_field(builder, table_type, table, "wanted", wanted)
            write_field(builder, owner_type, owner, "status", INT64(FULL))
        return fits

    return types.boolean(owner_type, table_type, types.int64), generate


def _append(typing_context: Any, table_type: Any) -> Any:
    """Add one item, for which there is room, and return its index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        size = read_field(builder, table_type, arguments[0], "size")
        write_field(builder, table_type, arguments[0], "size", builder.add(size, INT64(1)))
        return size

    return types.int64(table_type), generate


def _place(typing_context: Any, table_type: Any, address_type: Any, capacity_type: Any) -> Any:
    """Give a table the memory at an address, and return the address after it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table, address, capacity = arguments
        write_field(builder, table_type, table, "data", address)
        write_field(builder, table_type, table, "capacity", capacity)
        return builder.ptrtoint(item_address(builder, table_type, table, capacity), INT64)

    return types.int64(table_type, types.int64, types.int64), generate


def _span(typing_context: Any, table_type: Any, start_type: Any) -> Any:
    """A pointer into a table, as 32-bit words. Loops over a pointer can be vectorised."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = item_address(builder, table_type, *arguments)
        return builder.bitcast(address, context.get_value_type(_WORDS))

    return _WORDS(table_type, types.int64), generate


def _pointer_cast(item_type: Any) -> Any:
    def cast(typing_context: Any, address_type: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(item_type)(types.int64), generate

    return intrinsic(cast)


def _copy_words(typing_context: Any, target_type: Any, source_type: Any, count_type: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        cgutils.raw_memcpy(builder, *arguments, itemsize=4)
        return context.get_dummy_value()

    return types.void(_WORDS, _WORDS, types.int64), generate


def _clear_words(typing_context: Any, target_type: Any, count_type: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, count = arguments
        cgutils.memset(builder, target, builder.mul(count, INT64(4)), ir.IntType(8)(0))
        return context.get_dummy_value()

    return types.void(_WORDS, types.int64), generate


def _lane_selector(is_streaming: bool) -> Any:
    """Copy 32 items from `start`, but write `other` where the item's bit is 0.

    It is written as vector code, since LLVM vectorises no loop whose pointers may be equal.
    Streaming stores bypass the caches, so they need not read what they replace. Their target must
    be aligned to 64 bytes, and `finish_streaming` must follow them.
    """

    def select(context: Any, source: Any, target: Any, start: Any, bits: Any, other: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            source, target, start, bits, other = arguments
            item = context.get_value_type(signature.args[0].dtype)
            vector, lane = ir.VectorType(item, 32), ir.IntType(32)
            old, new = (
                builder.bitcast(builder.gep(row, [start]), vector.as_pointer())
                for row in (source, target)
            )
            others = _splat(builder, vector, builder.trunc(other, item))
            kept = builder.bitcast(builder.trunc(bits, lane), ir.VectorType(ir.IntType(1), 32))

            def store(items: Any) -> None:
                written = builder.store(items, new, align=64 if is_streaming else 1)
                if is_streaming:
                    written.set_metadata("nontemporal", builder.module.add_metadata([lane(1)]))

            with builder.if_else(builder.icmp_signed("==", bits, INT64(0))) as (none, some):
                with none:
                    store(others)
                with some:
                    store(builder.select(kept, builder.load(old, align=1), others))
            return context.get_dummy_value()

        return types.void(source, target, types.int64, types.int64, types.int64), generate

    return intrinsic(select)


def _prefetch_lanes(typing_context: Any, row: Any, start: Any) -> Any:
    """Start to load 32 items from `start` into the caches. They may lie past the row's end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.bitcast(builder.gep(arguments[0], [arguments[1]]), cgutils.voidptr_t)
        hint = [cgutils.int32_t(each) for each in (0, 3, 1)]  # To read, at all levels, as data.
        kind = ir.FunctionType(ir.VoidType(), [first.type, *(each.type for each in hint)])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [first.type], kind)
        for offset in range(0, 32 * row.dtype.bitwidth // 8, 64):
            builder.call(prefetch, [builder.gep(first, [INT64(offset)]), *hint])
        return context.get_dummy_value()

    return types.void(row, types.int64), generate


def _finish_streaming(typing_context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), generate


def _gather_at_least(typing_context: Any, values: Any, indices: Any, start: Any, least: Any) -> Any:
    """A bit for each of 32 indices from `start`: whether the value there is at least `least`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, indices, start, least = arguments
        lane = ir.IntType(32)
        gathered = ir.VectorType(lane, 32)(None)
        for number in range(32):
            index = builder.load(builder.gep(indices, [builder.add(start, INT64(number))]))
            value = builder.load(builder.gep(values, [builder.zext(index, INT64)]))
            gathered = builder.insert_element(gathered, value, lane(number))
        bound = _splat(builder, gathered.type, builder.trunc(least, lane))
        return builder.sext(
            builder.bitcast(builder.icmp_signed(">=", gathered, bound), lane), INT64
        )

    return types.int64(_WORDS, _WORDS, types.int64, types.int64), generate


def _splat(builder: Any, vector: Any, item: Any) -> Any:
    single = builder.insert_element(vector(None), item, ir.IntType(32)(0))
    return builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), 32)(None))


def _lowest_bit(typing_context: Any, value_type: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate


def _count_bits(typing_context: Any, value_type: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


count_bits: Callable[[int], int] = intrinsic(_count_bits)
gather_at_least: Callable[[Words, Words, int, int], int] = intrinsic(_gather_at_least)
lowest_bit: Callable[[int], int] = intrinsic(_lowest_bit)
reserve: Callable[[Record, Table[Any], int], bool] = intrinsic(_reserve)
append: Callable[[Table[Any]], int] = intrinsic(_append)
place: Callable[[Table[Any], int, int], int] = intrinsic(_place)
span: Callable[[Table[Any], int], Words] = intrinsic(_span)
words_at: Callable[[int], Words] = _pointer_cast(types.int32)
longs_at: Callable[[int], Pointer] = _pointer_cast(types.int64)
halfwords_at: Callable[[int], Halfwords] = _pointer_cast(types.int16)
copy_words: Callable[[Words, Words, int], None] = intrinsic(_copy_words)
clear_words: Callable[[Words, int], None] = intrinsic(_clear_words)
select_lanes: Callable[[Words, Words, int, int, int], None] = _lane_selector(False)
stream_lanes: Callable[[Words, Words, int, int, int], None] = _lane_selector(True)
prefetch_lanes: Callable[[Words, int], None] = intrinsic(_prefetch_lanes)
finish_streaming: Callable[[], None] = intrinsic(_finish_streaming)
