"""`xarray.open_dataset(FOLDER, engine="arraysplit")`.

xarray imports every engine whenever it looks for one, so this module imports little of its own.
"""

import os
from typing import TYPE_CHECKING, Any

import xarray
from xarray.backends import (
    AbstractDataStore,
    BackendArray,
    BackendEntrypoint,
    StoreBackendEntrypoint,
)
from xarray.core import indexing

if TYPE_CHECKING:
    from arraysplit_cli.model.contents import Variable
    from arraysplit_cli.reading.reader import Reader


class Engine(BackendEntrypoint):
    description = "Open the parts that arraysplit wrote as one dataset"

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        is_path = isinstance(filename_or_obj, str | os.PathLike)
        return is_path and os.fspath(filename_or_obj).endswith(".manifest.json")

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: Any = None,
        mask_and_scale: Any = True,
        decode_times: Any = True,
        decode_timedelta: Any = None,
        decode_coords: Any = True,
        concat_characters: Any = True,
        use_cftime: Any = None,
        group: str | None = None,
    ) -> xarray.Dataset:
        from arraysplit_cli.reading.reader import Reader

        return StoreBackendEntrypoint().open_dataset(
            _Group(Reader(filename_or_obj), (group or "").strip("/")),
            drop_variables=drop_variables,
            mask_and_scale=mask_and_scale,
            decode_times=decode_times,
            decode_timedelta=decode_timedelta,
            decode_coords=decode_coords,
            concat_characters=concat_characters,
            use_cftime=use_cftime,
        )


class _Group(AbstractDataStore):
    def __init__(self, reader: "Reader", path: str) -> None:
        self.reader, self.path = reader, path
        names = (variable.name for variable in reader.contents.arrays)
        if path not in ("", *reader.contents.groups, *(name.rpartition("/")[0] for name in names)):
            raise OSError(f"there is no group {path}.")

    def get_attrs(self) -> dict[str, Any]:
        return dict(self.reader.contents.groups.get(self.path, {}))

    def get_variables(self) -> dict[str, xarray.Variable]:
        from arraysplit_cli.formats.conversion import named, plainly_named
        from arraysplit_cli.model.contents import base_of, parent_of

        arrays = [v for v in self.reader.contents.arrays if parent_of(v.name) == self.path]
        lengths: dict[str, int] = {}
        found = {}
        for variable, plain in zip(arrays, plainly_named(list(map(named, arrays))), strict=True):
            name, dims = base_of(plain.name), []
            for axis, length in enumerate(variable.shape):
                # Axes that have no names share one where they have the same place and length.
                dim = base_of(variable.dim(axis) or f"dim_{axis}")
                is_shared = variable.dim(axis) or lengths.setdefault(dim, length) == length
                dims.append(dim if is_shared else f"{name}_{dim}")
            data = indexing.LazilyIndexedArray(_Array(self.reader, variable))
            found[name] = xarray.Variable(
                dims, data, dict(variable.attributes), {"dtype": data.dtype}
            )
        return found


class _Array(BackendArray):
    def __init__(self, reader: "Reader", variable: "Variable") -> None:
        from arraysplit_cli.reading.reader import dtype_of

        self.reader, self.name = reader, variable.name
        self.shape, self.dtype = variable.shape, dtype_of(reader.contents, variable)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.OUTER, self._read
        )

    def _read(self, key: tuple[Any, ...]) -> Any:
        index = [
            range(length)[item]
            if isinstance(item, slice)
            else range(item, item + 1)
            if isinstance(item, int)
            else item
            for item, length in zip(key, self.shape, strict=True)
        ]
        dropped = tuple(axis for axis, item in enumerate(key) if isinstance(item, int))
        return self.reader.read(self.name, index).squeeze(dropped)
