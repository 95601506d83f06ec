"""Teaches numba to read and write records and tables."""

import ctypes
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from llvmlite import ir
from numba import types
from numba.core import base, cgutils, config, datamodel, typing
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

from fastguide.native.records import I64, ArrayObject, Record, Table

INT64 = ir.IntType(64)
_PLAIN_TYPES: dict[object, types.Type] = {
    int: types.int64,
    float: types.float64,
    bool: types.boolean,
    None: types.void,
}
_FLOAT_TYPES = {ctypes.c_float: ir.FloatType(), ctypes.c_double: ir.DoubleType()}
_TABLE_LAYOUT = dict.fromkeys(("data", "capacity", "size", "wanted"), I64)


class RecordType(types.Type):
    """A pointer to a record."""

    def __init__(self, struct: type, name: str | None = None) -> None:
        self.struct = struct
        super().__init__(name or struct.__name__)

    @property
    def layout(self) -> Mapping[str, object]:
        """The annotation of each field."""
        return self.struct.layout if issubclass(self.struct, Record) else _TABLE_LAYOUT


class TableType(RecordType):
    """A pointer to a table of numbers or of records."""

    def __init__(self, element: type) -> None:
        self.holds_records = get_origin(element) is not Annotated
        self.element = element if self.holds_records else get_args(element)[1]
        super().__init__(Table, f"Table[{self.element.__name__}]")

    @property
    def item_type(self) -> types.Type:
        if self.holds_records:
            return RecordType(self.element)
        return types.float64 if self.element in _FLOAT_TYPES else types.int64


def numba_type(annotation: object) -> types.Type:
    """The type that a kernel sees for an annotated field, argument or result."""
    if annotation in (int, float, bool, None):
        return _PLAIN_TYPES[annotation]
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is tuple:
        return types.Tuple([numba_type(argument) for argument in arguments])
    if origin is Table:
        return TableType(arguments[0])
    if isinstance(annotation, type):
        return RecordType(annotation)
    if arguments[0] in (int, float):
        return _PLAIN_TYPES[arguments[0]]
    return types.CPointer(types.Integer.from_bitwidth(8 * ctypes.sizeof(arguments[1]._type_)))


class RecordValue(NamedTuple):
    """A record or a table in the code that `builder` is writing."""

    builder: ir.IRBuilder
    kind: RecordType
    pointer: ir.Value

    def field_address(self, name: str) -> ir.Value:
        offset = getattr(self.kind.struct, name).offset
        return self.builder.gep(self.pointer, [INT64(offset)], inbounds=True)

    def read(self, name: str) -> ir.Value:
        return _load(self.builder, self.field_address(name), get_args(self.kind.layout[name])[1])

    def write(self, name: str, value: ir.Value) -> None:
        _store(self.builder, self.field_address(name), get_args(self.kind.layout[name])[1], value)

    def item_address(self, index: ir.Value) -> ir.Value:
        data = _load_pointer(self.builder, self.field_address("data"))
        offset = self.builder.mul(index, INT64(ctypes.sizeof(self.kind.element)))
        return self.builder.gep(data, [offset], inbounds=True)


def _checked_address(context: base.BaseContext, table: RecordValue, index: ir.Value) -> ir.Value:
    """The address of an item. It honours `NUMBA_BOUNDSCHECK`, as numba's own arrays do."""
    if config.BOUNDSCHECK:
        is_outside = table.builder.icmp_unsigned(">=", index, table.read("capacity"))
        with cgutils.if_unlikely(table.builder, is_outside):
            context.call_conv.return_user_exc(table.builder, IndexError, (table.kind.name,))
    return table.item_address(index)


def _load_pointer(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
    return builder.load(builder.bitcast(address, cgutils.voidptr_t.as_pointer()))


def _load(builder: ir.IRBuilder, address: ir.Value, ctype: type[Any]) -> ir.Value:
    if ctype in _FLOAT_TYPES:
        value = builder.load(builder.bitcast(address, _FLOAT_TYPES[ctype].as_pointer()))
        return builder.fpext(value, ir.DoubleType())
    stored = ir.IntType(8 * ctypes.sizeof(ctype))
    value = builder.load(builder.bitcast(address, stored.as_pointer()))
    is_signed = ctype(-1).value < 0
    return builder.sext(value, INT64) if is_signed else builder.zext(value, INT64)


def _store(builder: ir.IRBuilder, address: ir.Value, ctype: type[Any], value: ir.Value) -> None:
    if ctype in _FLOAT_TYPES:
        stored = builder.fptrunc(value, _FLOAT_TYPES[ctype])
    else:
        stored = builder.trunc(value, ir.IntType(8 * ctypes.sizeof(ctype)))
    builder.store(stored, builder.bitcast(address, stored.type.as_pointer()))


@register_model(RecordType)
@register_model(TableType)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: datamodel.DataModelManager, record_type: RecordType) -> None:
        super().__init__(manager, record_type, cgutils.voidptr_t)


@unbox(RecordType)
def _unbox_record(record_type: RecordType, value: ir.Value, unboxer: Any) -> NativeValue:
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
class _Fields(typing.templates.AttributeTemplate):
    key = RecordType

    def generic_resolve(self, record_type: RecordType, name: str) -> types.Type | None:
        layout = record_type.layout
        return numba_type(layout[name]) if name in layout else None


@lower_getattr_generic(RecordType)
def _get_field(
    context: base.BaseContext,
    builder: ir.IRBuilder,
    record_type: RecordType,
    pointer: ir.Value,
    name: str,
) -> ir.Value:
    field_type = numba_type(record_type.layout[name])
    record = RecordValue(builder, record_type, pointer)
    if field_type in (types.int64, types.float64):
        return record.read(name)
    address = record.field_address(name)
    if type(field_type) is RecordType:
        return _load_pointer(builder, address)
    return builder.bitcast(address, context.get_value_type(field_type))


@lower_setattr_generic(RecordType)
def _set_field(
    context: base.BaseContext,
    builder: ir.IRBuilder,
    signature: typing.Signature,
    arguments: Sequence[ir.Value],
    name: str,
) -> None:
    is_float = numba_type(signature.args[0].layout[name]) == types.float64
    field_type = types.float64 if is_float else types.int64
    value = context.cast(builder, arguments[1], signature.args[1], field_type)
    RecordValue(builder, signature.args[0], arguments[0]).write(name, value)


@type_callable(operator.getitem)
def _type_get_item(context: typing.Context) -> Callable[..., typing.Signature | None]:
    def typer(table: types.Type, index: types.Type) -> typing.Signature | None:
        return table.item_type(table, types.int64) if isinstance(table, TableType) else None

    return typer


@type_callable(operator.setitem)
def _type_set_item(context: typing.Context) -> Callable[..., typing.Signature | None]:
    def typer(table: types.Type, index: types.Type, value: types.Type) -> typing.Signature | None:
        holds_numbers = isinstance(table, TableType) and not table.holds_records
        return types.void(table, types.int64, table.item_type) if holds_numbers else None

    return typer


@lower_builtin(operator.getitem, TableType, types.int64)
def _get_item(
    context: base.BaseContext,
    builder: ir.IRBuilder,
    signature: typing.Signature,
    arguments: Sequence[ir.Value],
) -> ir.Value:
    table = RecordValue(builder, signature.args[0], arguments[0])
    address = _checked_address(context, table, arguments[1])
    return address if table.kind.holds_records else _load(builder, address, table.kind.element)


@lower_builtin(operator.setitem, TableType, types.int64, types.int64)
@lower_builtin(operator.setitem, TableType, types.int64, types.float64)
def _set_item(
    context: base.BaseContext,
    builder: ir.IRBuilder,
    signature: typing.Signature,
    arguments: Sequence[ir.Value],
) -> None:
    table = RecordValue(builder, signature.args[0], arguments[0])
    _store(
        builder, _checked_address(context, table, arguments[1]), table.kind.element, arguments[2]
    )
