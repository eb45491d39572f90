"""State that Python and kernels share: a kernel gets one pointer, and reads and writes the fields in place.

The class-level annotations of a `@struct` are its fields: `int`, `float`, `bool`, an array or another struct.
Python keeps the arrays and structs that it assigns alive, so only Python may assign those. Attributes that are
not annotated on the class are Python's alone. A `@record` is the element of an array, and has only scalars.
"""

import ctypes
from annotationlib import get_annotations
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, TypeAliasType, get_args, get_origin

import numpy as np
from numba import types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, intrinsic, lower_cast, models, register_model, unbox

from footfall_server.native.arrays import (
    BYTE,
    WORD,
    ArrayType,
    load_value,
    pack_array,
    store_value,
    unbox_buffer,
    widen_type,
)

type Int32 = int

if TYPE_CHECKING:
    _Structure = object  # the stubs of ctypes.Structure allow any attribute
else:
    _Structure = ctypes.Structure

_SCALAR_TYPES: dict[object, Any] = {
    int: types.int64,
    Int32: types.int32,
    float: types.float64,
    bool: types.boolean,
    np.uint8: types.uint8,
    None: types.void,
}
_CTYPES = {types.int64: ctypes.c_int64, types.float64: ctypes.c_double, types.boolean: ctypes.c_bool}
# The data pointer is the first field of numpy's PyArrayObject. Reading it takes a tenth of the time of `ctypes.data`.
_ARRAY_DATA_OFFSET, _read_word = object.__basicsize__, ctypes.c_int64.from_address


class _Field(NamedTuple):
    offset: int
    numba_type: Any


class Struct(_Structure):
    FIELDS: ClassVar[dict[str, _Field]] = {}
    __hash__ = object.__hash__

    @property
    def address(self) -> int:
        return ctypes.addressof(self)  # type: ignore[arg-type]


class Record:
    FIELDS: ClassVar[dict[str, _Field]]
    DTYPE: ClassVar[np.dtype[Any]]


class PointerType(types.Type):  # type: ignore[misc]
    def __init__(self, target: type[Any]) -> None:
        self.target = target
        super().__init__(f"{target.__module__}.{target.__qualname__}")

    def can_convert_to(self, context: Any, other: Any) -> Any:
        return (
            Conversion.safe
            if isinstance(other, PointerType) and issubclass(self.target, other.target)
            else None
        )


register_model(PointerType)(models.OpaqueModel)
lower_cast(PointerType, PointerType)(lambda context, builder, source, target, pointer: pointer)


def get_numba_type(annotation: Any) -> Any:
    if annotation in _SCALAR_TYPES:
        return _SCALAR_TYPES[annotation]
    if isinstance(annotation, TypeAliasType):
        return get_numba_type(annotation.__value__)
    if get_origin(annotation) is tuple:
        return types.BaseTuple.from_types([get_numba_type(member) for member in get_args(annotation)])
    if get_origin(annotation) is not Annotated:
        return PointerType(annotation)
    element = annotation.__metadata__[0]
    if issubclass(element, Record):
        return ArrayType(PointerType(element), element.DTYPE.itemsize)
    return ArrayType.from_dtype(element)


class _StructReference:
    """Stores the address of what is assigned. It has no `__get__`, so a read is a plain attribute lookup."""

    def __init__(self, name: str) -> None:
        self._name, self._address_name = name, f"{name}_address"

    def __set__(self, owner: Struct, value: Any) -> None:
        setattr(owner, self._address_name, ctypes.addressof(value))
        owner.__dict__[self._name] = value


class _ArrayReference(_StructReference):
    """Also stores the length."""

    def __init__(self, name: str, numba_type: ArrayType) -> None:
        super().__init__(name)
        self._length_name, self._numba_type, self._item_bytes = (
            f"{name}_length",
            numba_type,
            numba_type.item_bytes,
        )

    def __set__(self, owner: Struct, value: Any) -> None:
        if not (
            isinstance(value, np.ndarray) and value.itemsize == self._item_bytes and value.flags.c_contiguous
        ):
            raise TypeError(f"{self._name} must be a contiguous {self._numba_type}, not {value!r:.80}")
        setattr(owner, self._address_name, _read_word(id(value) + _ARRAY_DATA_OFFSET).value)
        setattr(owner, self._length_name, len(value))
        owner.__dict__[self._name] = value


def _get_field_types(cls: type) -> dict[str, Any]:
    annotations = get_annotations(cls)
    origins: dict[str, object] = {name: get_origin(value) for name, value in annotations.items()}
    return {name: get_numba_type(annotations[name]) for name in origins if origins[name] is not ClassVar}


def struct[T: Struct](cls: type[T]) -> type[T]:
    """Lays out the annotated fields of `cls` after those of its base class."""
    members: list[tuple[str, Any]] = []
    first_members = {}
    for name, numba_type in (field_types := _get_field_types(cls)).items():
        first_members[name] = name if numba_type in _CTYPES else f"{name}_address"
        members.append((first_members[name], _CTYPES.get(numba_type, ctypes.c_int64)))
        if isinstance(numba_type, ArrayType):
            members.append((f"{name}_length", ctypes.c_int64))
            setattr(cls, name, _ArrayReference(name, numba_type))
        elif numba_type not in _CTYPES:
            setattr(cls, name, _StructReference(name))
    cls._fields_ = members  # type: ignore[attr-defined]
    offsets = {name: getattr(cls, member).offset for name, member in first_members.items()}
    cls.FIELDS = cls.FIELDS | {name: _Field(offsets[name], field_types[name]) for name in field_types}
    return cls


def record[T: Record](cls: type[T]) -> type[T]:
    """Gives `cls` the numpy dtype of its annotated fields."""
    field_types = _get_field_types(cls)
    cls.DTYPE = np.dtype([(name, numba_type.name) for name, numba_type in field_types.items()], align=True)
    offsets: Any = cls.DTYPE.fields
    cls.FIELDS = {name: _Field(offsets[name][1], numba_type) for name, numba_type in field_types.items()}
    return cls


@infer_getattr
class _FieldTemplate(AttributeTemplate):  # type: ignore[misc]
    key = PointerType

    def generic_resolve(self, pointer_type: PointerType, name: str) -> Any:
        field = pointer_type.target.FIELDS.get(name)
        return field and widen_type(field.numba_type)


def _locate_field(builder: Any, pointer_type: PointerType, pointer: Any, offset: int) -> tuple[Any, str]:
    """Returns the pointer to the field at `offset`, and its alias class. A record may overlay array elements."""
    alias_class = "element" if issubclass(pointer_type.target, Record) else f"field {offset}"
    return builder.gep(pointer, [WORD(offset)]), alias_class


@lower_getattr_generic(PointerType)  # type: ignore[untyped-decorator]
def _lower_get_field(context: Any, builder: Any, pointer_type: PointerType, pointer: Any, name: str) -> Any:
    def load(offset: int, stored_type: Any) -> Any:
        location, alias_class = _locate_field(builder, pointer_type, pointer, offset)
        value = load_value(context, builder, location, stored_type, alias_class)
        if isinstance(field_type, ArrayType | PointerType):  # only Python assigns those, between calls
            value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    offset, field_type = pointer_type.target.FIELDS[name]
    if isinstance(field_type, ArrayType):
        return pack_array(builder, load(offset, types.voidptr), load(offset + 8, types.int64))
    return load(offset, field_type)


@lower_setattr_generic(PointerType)  # type: ignore[untyped-decorator]
def _lower_set_field(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    offset, field_type = signature.args[0].target.FIELDS[name]
    location, alias_class = _locate_field(builder, signature.args[0], args[0], offset)
    value = context.cast(builder, args[1], signature.args[1], widen_type(field_type))
    store_value(context, builder, location, field_type, alias_class, value)


@unbox(PointerType)  # type: ignore[untyped-decorator]
def _unbox_pointer(pointer_type: PointerType, value: Any, unboxer: Any) -> Any:
    (pointer, _, _), has_failed = unbox_buffer(unboxer, value)
    return NativeValue(pointer, is_error=has_failed)


def define_cast[T: Struct | Record](target: type[T]) -> Callable[[object], T]:
    """Returns a function for kernels that views a struct, an address or the start of an array as `target`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if isinstance(signature.args[0], ArrayType):
            return builder.extract_value(args[0], 0)
        return builder.inttoptr(args[0], BYTE.as_pointer()) if args[0].type == WORD else args[0]

    function: Callable[[object], T] = intrinsic(lambda _, source: (PointerType(target)(source), generate))
    return function
