"""What the name of an output promises its readers, and whether the output keeps that promise."""

import os
import re
from collections.abc import Callable, Mapping

from arraysplit_cli import formats
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import UsageError
from arraysplit_cli.model.contents import Contents, Warn

_OTHER_FORMATS = re.compile(
    r"\.(7z|arrow|avro|b2nd|bmp|bz2|[bfi]vecs|cdf|ckpt|cool|[ct]sv|czi|db|dcm|dta|exr|feather"
    r"|fits?|f(16)?bin|flac|gguf|gif|gri?b[12]?|gz|h4|h5mu|hdf4|[iu]8?bin|joblib|jp2|jpe?g|jsonl?"
    r"|keras|lmdb|mp[34]|mrc|mtx|n5|nc3|nd2|nii|nrrd|onnx|orc|parquet|pdf|pickle|pkl|ply|png|pq"
    r"|pth?|rdata|rds|sav|se?gy|sqlite|svs|tar|tfrecords?|tgz|txt|vtk|wav|webp"
    r"|xlsx?|xml|xz|ya?ml|zip|zst)"
)
"""These suffixes promise formats that arraysplit does not write."""
_OME_KEYS = {"multiscales", "plate", "well", "bioformats2raw.layout"}


def _is_ome(contents: Contents) -> bool:
    root = contents.groups.get("", {})
    nested = root.get("ome")
    is_marked = not _OME_KEYS.isdisjoint(nested if isinstance(nested, dict) else root)
    return is_marked and not contents.schema.problem


def _is_anndata(contents: Contents) -> bool:
    paths = {*contents.groups, *(variable.name for variable in contents.variables)}
    is_marked = bool(contents.schema) or "_index" in contents.groups.get("obs", {})
    return {"obs", "var"} <= paths and is_marked


def _is_matlab(contents: Contents) -> bool:
    has_classes = any("MATLAB_class" in variable.attributes for variable in contents.variables)
    return has_classes and "the user block" in contents.extras


_LAYOUTS: Mapping[str, tuple[str, str, Callable[[Contents], bool]]] = {
    ".ome.zarr": ("OME-Zarr", "zarr", _is_ome),
    ".h5ad": ("AnnData", "hdf5", _is_anndata),
    ".mat": ("a MATLAB file", "hdf5", _is_matlab),
    ".nxs": ("NeXus", "hdf5", lambda c: any("NX_class" in own for own in c.groups.values())),
    ".he5": ("HDF-EOS", "hdf5", lambda c: "HDFEOS" in c.groups),
    ".loom": ("loom", "hdf5", lambda c: {"row_attrs", "col_attrs"} <= c.groups.keys()),
    ".nwb": ("NWB", "hdf5", lambda c: "nwb_version" in c.groups.get("", {})),
}
"""These suffixes promise a layout within a format, which an output has only if its source does."""


def check_suffix(
    name: str, format: str, is_typed: bool, dataset: Dataset, warn: Warn, has_header: bool = False
) -> None:
    """Refuse a name that its readers could not open, unless the format `is_typed` with it."""
    suffix = os.path.splitext(f"_{name}")[1].lower()
    if form := dataset.table_form:
        _check_table_suffix(suffix, format, form.get("separator"), dataset.files.paths[0])
        return
    if is_typed:
        if formats.by_suffix(suffix, format) not in (None, format) or _is_foreign(suffix):
            warn(f"the output is {format}, though its name ends in {suffix}.")
        return
    usual = formats.FORMATS[format].suffixes[0]
    advice = f"End the name in {usual}, or give --format {format} to keep it all the same."
    if not dataset.recipe.for_ome and (promise := broken_promise(name, format, dataset.contents)):
        raise UsageError(f"{promise}, which the output would not be. {advice}")
    # What has a source's own suffix and format is of its kind, unless its header is left out.
    source = dataset.parts.manifest.source if dataset.parts and has_header else None
    source = (source or dataset.files.paths[0]).rstrip("/")
    is_own = source.lower().endswith(suffix)
    is_own &= format == dataset.contents.format and not formats.is_index(source)
    is_own &= has_header or not lacks_header(dataset.contents)
    if _is_foreign(suffix) and not is_own:
        if any(row.is_table and suffix in row.suffixes for row in formats.FORMATS.values()):
            raise UsageError(
                f"{suffix} promises a table, and an array is not written as one. {advice}"
            )
        raise UsageError(f"{suffix} promises a format that arraysplit does not write. {advice}")


def _check_table_suffix(suffix: str, format: str, separator: str | None, source: str) -> None:
    """Text has no signature, so only its suffix lets it be read again."""
    fitting = formats.FORMATS[format].suffixes if separator in (None, "\t") else (".csv", ".txt")
    is_free = format == "parquet" and not promises_anything(suffix)
    if not (suffix in fitting or is_free or (suffix and source.lower().endswith(suffix))):
        raise UsageError(f"a table keeps its format, so end its name in {fitting[0]}.")


def broken_promise(name: str, format: str, contents: Contents) -> str | None:
    """Say which layout a name promises, if an output of these contents would not have it."""
    for suffix, (layout, own_format, has_layout) in _LAYOUTS.items():
        if name.lower().endswith(suffix) and not (format == own_format and has_layout(contents)):
            return f"{suffix} promises {layout}"
    return None


def promises_anything(suffix: str) -> bool:
    return bool(formats.by_suffix(suffix)) or suffix.lower() in _LAYOUTS or _is_foreign(suffix)


def _is_foreign(suffix: str) -> bool:
    return bool(_OTHER_FORMATS.fullmatch(suffix.lower()))


def lacks_header(contents: Contents) -> bool:
    """Whether these are the values of a raw file after its --offset."""
    return contents.format == "raw" and bool(contents.unread or contents.attachments)
