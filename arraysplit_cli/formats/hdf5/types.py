"""Checking HDF5's types, and converting between them and NumPy's."""

from collections.abc import Sequence
from math import prod

import h5py
import numpy as np
from h5py import h5t

from arraysplit_cli.formats.hdf5.library import H5, Damage
from arraysplit_cli.model.elements import TEXT, is_string, marks
from arraysplit_cli.model.layout import DType

_ARRAY_FIELD = "values"


def check_type(type: H5) -> None:
    """Refuse a type whose parts lie outside it. HDF5 trusts them, and would write past a buffer."""
    type_class, size = type.get_class(), type.get_size()
    if type_class in (h5t.INTEGER, h5t.FLOAT):
        stops = [type.get_offset() + type.get_precision()]
        if type_class == h5t.FLOAT:
            sign, exponent, exponent_bits, mantissa, mantissa_bits = type.get_fields()
            stops += [sign + 1, exponent + exponent_bits, mantissa + mantissa_bits]
        if max(stops) > 8 * size:
            raise Damage(f"a number of {size} bytes is said to have {max(stops)} bits")
    elif type_class == h5t.COMPOUND:
        for number in range(type.get_nmembers()):
            check_type(member := type.get_member_type(number))
            if type.get_member_offset(number) + member.get_size() > size:
                raise Damage(f"a field lies outside its record of {size} bytes")
    elif type_class in (h5t.ARRAY, h5t.ENUM, h5t.VLEN):
        check_type(base := type.get_super())
        count = prod(type.get_array_dims()) if type_class == h5t.ARRAY else 1
        if type_class != h5t.VLEN and count * base.get_size() != size:
            raise Damage(f"a type of {size} bytes is said to hold {count * base.get_size()}")
    if type_class == h5t.ENUM:
        for name in map(type.get_member_name, range(type.get_nmembers())):
            if name.decode(errors="replace").encode() != name:
                raise Damage(f"an enum's member is called {name!r}, which is not UTF-8")


def element_dtype(dtype: DType) -> DType:
    """An array type becomes a struct of one field, as NumPy would turn it into further axes."""
    if dtype.subdtype is None:
        return dtype
    return np.dtype([(_ARRAY_FIELD, dtype)], metadata={"array": True})


def stored_dtype(dtype: DType) -> DType:
    """Return the nearest dtype that HDF5 holds. Text becomes UTF-8, and times tagged bytes."""
    return TEXT if dtype.kind == "U" else _tagged(dtype)


def _tagged(dtype: DType) -> DType:
    if dtype.subdtype:
        return np.dtype((_tagged(dtype.subdtype[0]), dtype.subdtype[1]))
    if dtype.names is None or dtype.fields is None:
        return h5py.opaque_dtype(dtype) if dtype.kind in "MmU" else dtype
    if marks(dtype).get("array"):
        return dtype
    fields = dtype.fields
    return np.dtype(
        {
            "names": list(dtype.names),
            "formats": [_tagged(fields[name][0]) for name in dtype.names],
            "offsets": [fields[name][1] for name in dtype.names],
            "itemsize": dtype.itemsize,
        }
    )


def is_netcdf(dtype: DType) -> bool:
    """netCDF's library reads structs, and complex numbers as structs of two fields."""
    return (
        bool(dtype.names)
        or dtype.kind in "iuSUOc"
        or (dtype.kind == "f" and dtype.itemsize in (4, 8))
    )


def new_type(dtype: DType) -> H5:
    is_array = marks(dtype).get("array")
    return h5t.py_create(dtype[_ARRAY_FIELD] if is_array else dtype, logical=True)


def text_form(file_type: H5) -> list[int] | None:
    """Return a string type as JSON: its size (0 if that varies), charset and padding."""
    if file_type.get_class() != h5t.STRING:
        return None
    return [
        0 if file_type.is_variable_str() else file_type.get_size(),
        file_type.get_cset(),
        file_type.get_strpad(),
    ]


def text_type(form: Sequence[int], least_size: int) -> H5:
    size, charset, padding = form
    file_type = h5t.C_S1.copy()
    file_type.set_size(max(size, least_size) if size else h5t.VARIABLE)
    file_type.set_cset(charset)
    file_type.set_strpad(padding)
    return file_type


def same_dtype(first: DType, second: DType) -> bool:
    return first == second and is_string(first) == is_string(second)


def memory_type(file_type: H5, dtype: DType, writing: bool = False) -> H5:
    """Return the memory type that h5py would use, without conversions that fail or lose data."""
    type_class = file_type.get_class()
    if (
        type_class in (h5t.OPAQUE, h5t.BITFIELD, h5t.ENUM)
        and file_type.get_size() == dtype.itemsize
    ):
        return file_type
    if type_class == h5t.STRING and dtype.kind == "S":
        # To make room for a terminator, the library would cut off the last character.
        terminated = file_type.get_strpad() == h5t.STR_NULLTERM
        return (
            file_type if terminated and (writing or dtype.itemsize == 1) else h5t.py_create(dtype)
        )
    if type_class == h5t.ARRAY and dtype.subdtype:
        base, shape = dtype.subdtype
        return h5t.array_create(memory_type(file_type.get_super(), base, writing), shape)
    if type_class == h5t.COMPOUND and dtype.names and dtype.fields:
        compound = h5t.create(h5t.COMPOUND, dtype.itemsize)
        for number, name in enumerate(dtype.names):
            member = memory_type(file_type.get_member_type(number), dtype[name], writing)
            compound.insert(file_type.get_member_name(number), dtype.fields[name][1], member)
        return compound
    return h5t.py_create(dtype)


def is_plain(file_type: H5, dtype: DType) -> bool:
    """Return whether the stored bytes are NumPy's. Those of a 12-bit integer, say, are not."""
    return not dtype.hasobject and bool(memory_type(file_type, dtype) == file_type)
