"""Teaches numba to read and write records and tables."""

import ctypes
import operator
from typing import Annotated, Any, get_args, get_origin

from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
    type_callable,
    unbox,
)

from fastguide.native.records import I64, ArrayObject, Table

INT64 = ir.IntType(64)
_TABLE_LAYOUT = dict.fromkeys(("data", "capacity", "size", "wanted"), I64)


class RecordType(types.Type):
    """A pointer to a record."""

    def __init__(self, struct: Any, name: str | None = None) -> None:
        self.struct = struct
        super().__init__(name or struct.__name__)

    @property
    def layout(self) -> dict[str, Any]:
        return dict(self.struct.layout)


class TableType(RecordType):
    """A pointer to a table of integers or of records."""

    def __init__(self, element: Any) -> None:
        self.holds_records = get_origin(element) is not Annotated
        self.element = element if self.holds_records else get_args(element)[1]
        super().__init__(Table, f"Table[{self.element.__name__}]")

    @property
    def layout(self) -> dict[str, Any]:
        return _TABLE_LAYOUT

    @property
    def item_type(self) -> Any:
        return RecordType(self.element) if self.holds_records else types.int64


def numba_type(annotation: Any) -> Any:
    """The type that a kernel sees for an annotated field, argument or result."""
    if annotation in (int, bool, None):
        return {int: types.int64, bool: types.boolean, None: types.void}[annotation]
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is tuple:
        return types.Tuple([numba_type(argument) for argument in arguments])
    if origin is Table:
        return TableType(arguments[0])
    if origin is not Annotated:
        return RecordType(annotation)
    if arguments[0] is int:
        return types.int64
    return types.CPointer(types.Integer.from_bitwidth(8 * ctypes.sizeof(arguments[1]._type_)))


def field_address(builder: Any, record_type: RecordType, record: Any, name: str) -> Any:
    return builder.gep(record, [INT64(getattr(record_type.struct, name).offset)], inbounds=True)


def read_field(builder: Any, record_type: RecordType, record: Any, name: str) -> Any:
    address = field_address(builder, record_type, record, name)
    return _load(builder, address, get_args(record_type.layout[name])[1])


def write_field(builder: Any, record_type: RecordType, record: Any, name: str, value: Any) -> None:
    address = field_address(builder, record_type, record, name)
    _store(builder, address, get_args(record_type.layout[name])[1], value)


def check_index(context: Any, builder: Any, table_type: TableType, table: Any, index: Any) -> None:
    """Honour `NUMBA_BOUNDSCHECK`, as numba's own arrays do."""
    if config.BOUNDSCHECK:
        capacity = read_field(builder, table_type, table, "capacity")
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, capacity)):
            context.call_conv.return_user_exc(builder, IndexError, (table_type.name,))


def item_address(builder: Any, table_type: TableType, table: Any, index: Any) -> Any:
    data = _load_pointer(builder, field_address(builder, table_type, table, "data"))
    offset = builder.mul(index, INT64(ctypes.sizeof(table_type.element)))
    return builder.gep(data, [offset], inbounds=True)


def _load_pointer(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, cgutils.voidptr_t.as_pointer()))


def _load(builder: Any, address: Any, ctype: Any) -> Any:
    stored = ir.IntType(8 * ctypes.sizeof(ctype))
    value = builder.load(builder.bitcast(address, stored.as_pointer()))
    is_signed = ctype(-1).value < 0
    return builder.sext(value, INT64) if is_signed else builder.zext(value, INT64)


def _store(builder: Any, address: Any, ctype: Any, value: Any) -> None:
    stored = ir.IntType(8 * ctypes.sizeof(ctype))
    builder.store(builder.trunc(value, stored), builder.bitcast(address, stored.as_pointer()))


@register_model(RecordType)
@register_model(TableType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, record_type: RecordType) -> None:
        super().__init__(manager, record_type, cgutils.voidptr_t)


@unbox(RecordType)
def _unbox_record(record_type: RecordType, value: Any, unboxer: Any) -> Any:
    if record_type.struct is ArrayObject:
        start = unboxer.builder.bitcast(value, cgutils.voidptr_t)
        return NativeValue(unboxer.builder.gep(start, [INT64(object.__basicsize__)]))
    view = unboxer.pyapi.alloca_buffer()
    failure = unboxer.pyapi.get_buffer(value, view)
    return NativeValue(
        _load_pointer(unboxer.builder, view),  # A Py_buffer starts with its address.
        is_error=cgutils.is_not_null(unboxer.builder, failure),
        cleanup=lambda: unboxer.pyapi.release_buffer(view),
    )


@infer_getattr
class _Fields(AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record_type: RecordType, name: str) -> Any:
        layout = record_type.layout
        return numba_type(layout[name]) if name in layout else None


@lower_getattr_generic(RecordType)
def _get_field(context: Any, builder: Any, record_type: RecordType, record: Any, name: str) -> Any:
    field_type = numba_type(record_type.layout[name])
    if field_type == types.int64:
        return read_field(builder, record_type, record, name)
    address = field_address(builder, record_type, record, name)
    if type(field_type) is RecordType:
        return _load_pointer(builder, address)
    return builder.bitcast(address, context.get_value_type(field_type))


@lower_setattr_generic(RecordType)
def _set_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    value = context.cast(builder, arguments[1], signature.args[1], types.int64)
    write_field(builder, signature.args[0], arguments[0], name, value)


@type_callable(operator.getitem)
def _type_get_item(context: Any) -> Any:
    def typer(table: Any, index: Any) -> Any:
        if isinstance(table, TableType):
            return table.item_type(table, types.int64)
        return None

    return typer


@type_callable(operator.setitem)
def _type_set_item(context: Any) -> Any:
    def typer(table: Any, index: Any, value: Any) -> Any:
        if isinstance(table, TableType) and not table.holds_records:
            return types.void(table, types.int64, types.int64)
        return None

    return typer


@lower_builtin(operator.getitem, TableType, types.int64)
def _get_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    table_type = signature.args[0]
    check_index(context, builder, table_type, *arguments)
    address = item_address(builder, table_type, *arguments)
    return address if table_type.holds_records else _load(builder, address, table_type.element)


@lower_builtin(operator.setitem, TableType, types.int64, types.int64)
def _set_item(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    table_type = signature.args[0]
    table, index, value = arguments
    check_index(context, builder, table_type, table, index)
    _store(builder, item_address(builder, table_type, table, index), table_type.element, value)
    return context.get_dummy_value()
