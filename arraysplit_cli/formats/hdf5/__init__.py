"""HDF5, and so netCDF-4 and MATLAB 7.3.

h5py runs one call at a time, so values avoid it where they can: contiguous data is a flat file,
and chunks with common filters are fetched raw and decoded on the calling thread.
"""

from dataclasses import replace

from arraysplit_cli.formats.base import Access, Format, NewFile, Store
from arraysplit_cli.formats.hdf5 import adapting, creation
from arraysplit_cli.formats.hdf5.description import describe
from arraysplit_cli.formats.hdf5.library import OPEN_FILE_BYTES, open_file, translated
from arraysplit_cli.formats.hdf5.store import Hdf5Store
from arraysplit_cli.model.contents import Contents, LeaveOut, no_warning
from arraysplit_cli.storage import AnyPath, is_url, locate


class Hdf5(Format):
    footprint = OPEN_FILE_BYTES

    def open(self, path: AnyPath) -> Store:
        return Hdf5Store(_name(path), Access.READ)

    def describe(self, path: AnyPath) -> Contents:
        path = _name(path)
        with translated(f"cannot read {path}"), open_file(path) as file:
            return describe(path, file)

    def adapt(self, wanted: Contents, suffix: str, leave_out: LeaveOut) -> Contents:
        return adapting.adapt(wanted, suffix, leave_out)

    def create(self, new: NewFile, sparse: bool) -> None:
        creation.create(new.location, new.contents, tuple(new.shapes), sparse)

    def create_skeleton(self, path: AnyPath, contents: Contents) -> None:
        """Only a flat dataset has its space set aside before it is written."""
        variables = (replace(variable, is_retyped=False) for variable in contents.variables)
        adapted = self.adapt(replace(contents, variables=tuple(variables)), "", no_warning)
        hollow = tuple(replace(v, layout=v.layout._replace(flat=False)) for v in adapted.variables)
        shapes = [variable.shape for variable in hollow]
        self.create(NewFile(locate(path), replace(adapted, variables=hollow), shapes), True)

    def open_output(self, new: NewFile, access: Access) -> Store:
        offsets = creation.known_offsets(new.location, new.contents)
        return Hdf5Store(_name(new.location), access, offsets, new.contents.exact_levels)

    def needs_sole_writer(self, contents: Contents) -> bool:
        return any(array.nbytes and not array.layout.flat for array in contents.arrays)


FORMAT = Hdf5()


def _name(path: AnyPath) -> str:
    return str(path) if is_url(path) else locate(path).path
