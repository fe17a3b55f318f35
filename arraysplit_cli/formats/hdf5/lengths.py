"""The lengths of variable-length elements, which a dataset stores beside their addresses."""

import os
from math import prod

import numpy as np
from h5py import h5d, h5f, h5i

from arraysplit_cli.formats.chunked import Chunks, CodedArray
from arraysplit_cli.formats.codecs import Pipeline
from arraysplit_cli.formats.flat import SerialArray
from arraysplit_cli.formats.hdf5 import filters
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import LOCK
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.elements import is_string, marks
from arraysplit_cli.model.layout import Layout, Values
from arraysplit_cli.storage import locate

_LEAST_CHUNK = 16
"""With fewer elements in a chunk, finding their lengths would take longer than copying them."""


def stored_lengths(dataset: Dataset, chunks: Chunks, box: Box) -> Values | None:
    """Return the bytes of each element in `box`, or None if only reading the values would tell."""
    item = np.dtype("u1" if is_string(dataset.dtype) else marks(dataset.dtype).get("vlen", "O"))
    if item.hasobject:
        return None
    with LOCK:
        address_bytes = h5i.get_file_id(dataset.id).get_create_plist().get_sizes()[0]
        is_contiguous = dataset.creation.get_layout() == h5d.CONTIGUOUS
        offset = (
            dataset.id.get_offset() if is_contiguous and dataset.id.get_storage_size() else None
        )
        path = h5f.get_name(dataset.id)
    record = np.dtype([("length", "<u4"), ("address", f"V{address_bytes + 4}")])
    records, chunk = np.empty(box.shape, record), dataset.chunk
    steps = filters.steps_for(dataset.filters, record.itemsize)
    if offset is not None and not dataset.creation.get_external_count():
        with locate(os.fsdecode(path)).open() as file:
            SerialArray(file, offset, dataset.shape, Layout(record)).read(box, records)
    elif chunk and prod(chunk) >= _LEAST_CHUNK and steps is not None:
        layout, codec = Layout(record, chunk=chunk), Pipeline(record, chunk, steps)
        blank = np.zeros((), record)
        CodedArray(dataset.shape, layout, chunks, codec, blank, False).read(box, records)
    else:
        return None
    return np.asarray(records["length"].astype("i8") * item.itemsize)
