"""All that a file holds, as its own library sees it, in a form that compares with `==`."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import numpy as np
import zarr
from h5py import h5a, h5r, h5t

_ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_HEADER_BYTES = 10**7
_SETTINGS = {6: slice(5), 32026: slice(1, None)} | dict.fromkeys(
    [32000, 32001, 32008], slice(2, None)
)
"""Plugins begin a filter's values with their own release, and old scale-offset ends in junk."""


def format_of(path):
    if Path(path).is_dir() or str(path).endswith(".zarr.zip"):
        return "zarr"
    with open(path, "rb") as file:
        if file.read(3) == b"CDF":
            return "netcdf3"
    return {".npy": "npy", ".npz": "npz"}.get(Path(path).suffix, "hdf5")


def _is_bare_dimension(dataset):
    return b"not a netCDF variable" in np.asarray(dataset.attrs.get("NAME", b"")).tobytes()


def arrays_of(path):
    """The values of every array, by path. A lone array is called ''."""
    match format_of(path):
        case "npy":
            return {"": np.load(path, max_header_size=_HEADER_BYTES)}
        case "npz":
            with np.load(path, max_header_size=_HEADER_BYTES) as members:
                return dict(members)
        case "netcdf3":
            with open_netcdf(path) as file:
                return {name: np.asarray(array[...]) for name, array in file.variables.items()}
        case "zarr":
            nodes = zarr_nodes(path).items()
            return {n: np.asarray(a[...]) for n, a in nodes if isinstance(a, zarr.Array)}
    with h5py.File(path) as file:
        return {
            name: _dereferenced(node[...], file)
            for name, node in _hdf5_nodes(file).items()
            if isinstance(node, h5py.Dataset)
            and node.shape is not None
            and not _is_bare_dimension(node)
        }


def facts_of(path, only=None):
    """Values, types, attributes and storage, by (path, aspect); of `only` one array if given."""
    facts = {"npy": _npy_facts, "npz": _npz_facts, "hdf5": _hdf5_facts, "zarr": _zarr_facts}
    found = (facts | {"netcdf3": _netcdf3_facts})[format_of(path)](path)
    return {key: fact for key, fact in found.items() if only in (None, key[0])}


def assert_same_file(found, expected, but=()):
    """`but` names aspects that may differ."""
    ours, theirs = (
        {key: fact for key, fact in facts_of(path).items() if key[1] not in but}
        for path in (found, expected)
    )
    assert_same_facts(ours, theirs)


def assert_same_facts(ours, theirs):
    differences = {
        key: (repr(ours.get(key))[:300], repr(theirs.get(key))[:300])
        for key in ours | theirs
        if ours.get(key) != theirs.get(key)
    }
    assert not differences, differences


def h5diff(first, second):
    """What h5diff finds to differ, but for what needs a plugin; nothing if it is not installed."""
    if not shutil.which("h5diff"):
        return ""
    command = ["h5diff"]
    with h5py.File(second) as file:
        for name, node in _hdf5_nodes(file).items():
            if isinstance(node, h5py.Dataset) and any(f[0] > 6 for f in _filters(node)):
                command += ["--exclude-path", f"/{name}"]
    done = subprocess.run([*command, first, second], capture_output=True, text=True)
    return (done.stdout + done.stderr or "an error") if done.returncode else ""


def plain(values):
    """Bytes where elements have a fixed size, else nested lists."""
    if isinstance(values, np.ndarray | np.generic):
        if values.dtype.names:
            return [plain(values[name]) for name in values.dtype.names]
        if values.dtype.kind in "OT":
            return values.shape, [plain(item) for item in values.flat]
        return values.shape, values.tobytes()
    return values.encode(errors="surrogateescape") if isinstance(values, str) else values


def _npy_facts(path):
    return {("", "bytes"): Path(path).read_bytes()}


def open_netcdf(path):
    """With no masking, unpacking or joining of characters."""
    import netCDF4

    file = netCDF4.Dataset(path)
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    return file


def _netcdf3_facts(path):
    def attributes(owner):
        values = {key: np.asarray(owner.getncattr(key)) for key in owner.ncattrs()}
        return [(key, value.dtype, value.tobytes()) for key, value in values.items()]

    with open_netcdf(path) as file:
        facts = {
            ("", "variant"): file.data_model,
            ("", "dimensions"): [(n, len(d), d.isunlimited()) for n, d in file.dimensions.items()],
            ("", "members"): list(file.variables),
            ("", "attributes"): attributes(file),
        }
        for name, array in file.variables.items():
            facts[name, "type"] = array.dtype, array.dimensions
            facts[name, "attributes"] = attributes(array)
            facts[name, "values"] = plain(np.asarray(array[...]))
    return facts


def _npz_facts(path):
    with zipfile.ZipFile(path) as archive:
        facts = {("", "members"): archive.namelist()}
        for info in archive.infolist():
            name = info.filename.removesuffix(".npy")
            facts[name, "method"] = info.compress_type
            facts[name, "bytes"] = archive.read(info)
    return facts


def zarr_nodes(path):
    store, root = str(path), ""
    if not Path(path).is_dir():
        with zipfile.ZipFile(path) as archive:
            markers = [Path(n) for n in archive.namelist() if Path(n).name in _ZARR_MARKERS]
        store = zarr.storage.ZipStore(path, mode="r")
        root = "/".join(min(markers, key=lambda marker: len(marker.parts)).parts[:-1])
    node = zarr.open(store, path=root, mode="r")
    if isinstance(node, zarr.Array):
        return {"": node}
    node = zarr.open_group(store, path=root, mode="r", use_consolidated=False)
    return {"": node} | dict(node.members(None, use_consolidated_for_children=False))


def _zarr_facts(path):
    facts = {}
    for name, node in zarr_nodes(path).items():
        document = node.metadata.to_dict()
        document.pop("consolidated_metadata", None)
        for key, value in document.items():
            facts[name, key] = json.dumps(value, sort_keys=True, default=repr)
        if isinstance(node, zarr.Array):
            facts[name, "values"] = plain(np.asarray(node[...]))
    return facts


def _is_linked(group, key):
    """An array behind an external link counts as one of the file's own."""
    is_external = isinstance(group.get(key, getlink=True), h5py.ExternalLink)
    return is_external and isinstance(group.get(key), h5py.Dataset)


def _hdf5_nodes(file):
    nodes = {"": file["/"]}
    file.visititems(nodes.__setitem__)
    for name, group in [item for item in nodes.items() if isinstance(item[1], h5py.Group)]:
        nodes |= {
            f"{name}/{key}".lstrip("/"): group[key] for key in group if _is_linked(group, key)
        }
    return nodes


def _hdf5_facts(path):
    with h5py.File(path) as file:
        nodes = _hdf5_nodes(file)
        names = {node.id: name for name, node in nodes.items()}
        facts = {("", "user block"): Path(path).read_bytes()[: file.userblock_size]}
        for name, node in nodes.items():
            aspects = {"attributes": list(node.attrs)}
            aspects |= {f"@{key}": _attribute(node, key, file, names) for key in node.attrs}
            if isinstance(node, h5py.Group):
                aspects["links"] = [(key, _link(node, key, names)) for key in node]
            elif isinstance(node, h5py.Dataset):
                aspects |= _dataset(node, file, names)
            else:
                aspects["type"] = _type(node.id, {})
            if "@REFERENCE_LIST" in aspects:  # It is a set, in the order of attachment.
                pairs = _dereferenced(node.attrs["REFERENCE_LIST"], file).tolist()
                aspects["@REFERENCE_LIST"] = sorted(pairs)
            linking = ("DIMENSION_LIST", "REFERENCE_LIST")
            aspects["attributes"] = [key for key in aspects["attributes"] if key not in linking]
            facts |= {(name, aspect): fact for aspect, fact in aspects.items()}
    return facts


def _link(group, key, names):
    link = group.get(key, getlink=True)
    if isinstance(link, h5py.HardLink) or _is_linked(group, key):
        return names[group[key].id]
    return type(link).__name__, link.path, getattr(link, "filename", None)


def _type(identifier, names):
    """With the name of a named type. `==` on types overlooks the charset of strings."""
    is_named = identifier.committed() and names
    name = is_named and next((n for i, n in names.items() if _is_same(i, identifier)), None)
    return name, _described(identifier)


def _is_same(first, second):
    info = h5py.h5o.get_info
    return isinstance(first, h5t.TypeID) and info(first).addr == info(second).addr


def _described(kind):
    """The encoded form tells all, but a container's also has the version of its file."""
    match kind.get_class():
        case h5t.COMPOUND:
            return kind.get_size(), [
                (
                    kind.get_member_name(i),
                    kind.get_member_offset(i),
                    _described(kind.get_member_type(i)),
                )
                for i in range(kind.get_nmembers())
            ]
        case h5t.ARRAY:
            return kind.get_array_dims(), _described(kind.get_super())
        case h5t.VLEN:
            return "vlen", _described(kind.get_super())
        case h5t.ENUM:
            members = range(kind.get_nmembers())
            pairs = sorted((kind.get_member_name(i), kind.get_member_value(i)) for i in members)
            return pairs, _described(kind.get_super())
        case h5t.STRING:
            return kind.is_variable_str(), kind.get_size(), kind.get_cset(), kind.get_strpad()
    return kind.copy().encode()


def _attribute(node, key, file, names):
    attribute = h5a.open(node.id, key.encode(errors="surrogateescape"))
    return _type(attribute.get_type(), names), attribute.shape, _stored(attribute, file)


def _stored(identifier, file):
    """The bytes in the file, which h5py would convert; objects as h5py reads them."""
    if identifier.shape is None:
        return None
    kind = identifier.get_type()
    has_objects = kind.get_class() != h5t.TIME and identifier.dtype.hasobject
    values = np.zeros(identifier.shape, identifier.dtype if has_objects else f"V{kind.get_size()}")
    memory_type = h5t.py_create(identifier.dtype) if has_objects else kind
    if isinstance(identifier, h5a.AttrID):
        identifier.read(values, mtype=memory_type)
    elif values.size:
        identifier.read(h5py.h5s.ALL, h5py.h5s.ALL, values, mtype=memory_type)
    return plain(_dereferenced(values, file))


def _filters(dataset):
    creation = dataset.id.get_create_plist()
    return [creation.get_filter(i)[:3] for i in range(creation.get_nfilters())]


def _dataset(dataset, file, names):
    creation = dataset.id.get_create_plist()
    has_fill = creation.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED
    has_fill = has_fill and not h5py.check_ref_dtype(dataset.dtype)  # It can only be null.
    return {
        "type": _type(dataset.id.get_type(), names),
        "shape": dataset.shape,
        "maxshape": dataset.maxshape,
        "layout": (creation.get_layout(), dataset.chunks),
        "filters": [
            (id, flags, values[_SETTINGS.get(id, slice(None))])
            for id, flags, values in _filters(dataset)
        ],
        "fill": has_fill and plain(np.asarray(dataset.fillvalue)),
        "values": _stored(dataset.id, file),
    }


def _dereferenced(values, file):
    """References become the paths and the values that they lead to."""
    if isinstance(values, h5py.RegionReference):
        return (file[values].name, file[values][values].tolist()) if values else None
    if isinstance(values, h5py.Reference):
        return h5r.get_name(values, file.id) if values else None
    if not isinstance(values, np.ndarray) or not values.dtype.hasobject:
        return values
    result = values.copy()
    for name in values.dtype.names or ():
        result[name] = _dereferenced(values[name], file)
    for index in () if values.dtype.names else np.ndindex(values.shape):
        result[index] = _dereferenced(values[index], file)
    return result
