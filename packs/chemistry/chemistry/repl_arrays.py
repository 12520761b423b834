"""Pickles a NumPy view as a view. NumPy itself pickles a copy, which no longer follows the array that it came from.

NumPy and pandas are looked up among the loaded modules, since a call that uses neither should not pay for them.
"""

import mmap
import sys
from typing import Any


class ArrayReducer:
    """Serves one pickler, and records whose memory each array uses, so that a lost link can be reported."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        # By the id of what owns some memory, the ids of the arrays on it, and of what was saved as a copy of it.
        self.arrays_on: dict[int, set[int]] = {}
        self.copies_of: dict[int, set[int]] = {}
        # Keeps those ids in use.
        self._held: list[object] = []

    def reduce(self, value: Any) -> Any:
        """As `reducer_override`."""
        numpy = sys.modules.get("numpy")
        pandas = sys.modules.get("pandas")
        if numpy and issubclass(type(value), numpy.ndarray):
            return self._reduce_array(numpy, value)
        if pandas and issubclass(type(value), pandas.DataFrame | pandas.Series):
            return self._reduce_table(value)
        return NotImplemented

    def _reduce_array(self, numpy: Any, array: Any) -> Any:
        chain = _bases(array)
        owner = chain[-1]
        if isinstance(owner, mmap.mmap):
            raise TypeError("a memory-mapped file lasts for one call")
        self._record(self.arrays_on, owner, array)
        if type(array) is numpy.ndarray and array is owner:
            return _reduce_owner(array)
        if not isinstance(owner, bytearray):
            owner = [base for base in chain if isinstance(base, numpy.ndarray)][-1]
        if array is not owner and self._can_be_view(numpy, array, owner):
            offset = _address(array) - _address(_flat(owner))
            return _view, (owner, offset, array.shape, array.strides, array.dtype, array.flags.writeable)
        # An array on bytes, which cannot change, has no link to lose.
        if not isinstance(chain[-1], bytes):
            self._record(self.copies_of, chain[-1], array)
        return NotImplemented

    def _record(self, users: dict[int, set[int]], owner: object, user: object) -> None:
        users.setdefault(id(owner), set()).add(id(user))
        self._held += [owner, user]

    def _can_be_view(self, numpy: Any, array: Any, owner: Any) -> bool:
        if type(array) is not numpy.ndarray or not array.size:
            return False
        if isinstance(owner, bytearray):
            return len(owner) <= self._max_bytes
        if type(owner) is not numpy.ndarray or owner.nbytes > self._max_bytes:
            return False
        if owner.dtype.hasobject and not (owner.dtype == array.dtype == object):
            return False
        if owner.base is not None:
            return bool(owner.flags.forc)
        return bool(owner.transpose(_axes_in_memory(owner)).flags.c_contiguous)

    def _reduce_table(self, table: Any) -> Any:
        """Tables share memory only until one is written to, by bookkeeping that no pickle keeps. So each is copied."""
        for column in [table] if table.ndim == 1 else (column for _, column in table.items()):
            self._record(self.copies_of, _bases(column.values)[-1], table)
        return table.copy(deep=True).__reduce_ex__(5)


def _bases(array: Any) -> list[Any]:
    """The array, what it is a view of, and so on to what owns the memory."""
    chain = [array]
    while True:
        last = chain[-1]
        base = last.obj if isinstance(last, memoryview) else getattr(last, "base", None)
        if base is None:
            return chain
        chain.append(base)


def _reduce_owner(array: Any) -> Any:
    """Views are found by their offsets, so the order of the axes in memory must be kept. NumPy keeps only two."""
    if array.flags.forc:
        return NotImplemented
    axes = _axes_in_memory(array)
    return _transposed, (array.transpose(axes).copy(), [axes.index(axis) for axis in range(array.ndim)])


def _axes_in_memory(array: Any) -> list[int]:
    return sorted(range(array.ndim), key=lambda axis: -array.strides[axis])


def _flat(owner: Any) -> Any:
    """A view of all its memory, in order."""
    import numpy

    if isinstance(owner, bytearray):
        return numpy.frombuffer(owner, numpy.uint8)
    return owner.transpose(_axes_in_memory(owner)).reshape(-1)


def _address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _transposed(array: Any, axes: list[int]) -> Any:
    return array.transpose(axes)


def _view(owner: Any, offset: int, shape: Any, strides: Any, dtype: Any, writeable: bool) -> Any:
    import numpy

    memory = _flat(owner)
    if dtype.hasobject:
        view = numpy.lib.stride_tricks.as_strided(memory[offset // dtype.itemsize :], shape, strides)
    else:
        view = numpy.ndarray(shape, dtype, memory, offset, strides)
    if not writeable:
        view.flags.writeable = False
    return view
