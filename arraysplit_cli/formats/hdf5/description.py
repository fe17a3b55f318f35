"""What an HDF5 file holds, from its metadata alone."""

from dataclasses import replace

import numpy as np
from h5py import h5a, h5d

from arraysplit_cli.errors import Refusal, count_text
from arraysplit_cli.formats.hdf5 import types
from arraysplit_cli.formats.hdf5.attributes import read_attributes, text_forms
from arraysplit_cli.formats.hdf5.borrowed import has_other_files, value_files
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.library import H5, encoded, node_at
from arraysplit_cli.formats.hdf5.scales import read_scales, role_of, with_dimension_names
from arraysplit_cli.formats.hdf5.tree import Kind, Tree
from arraysplit_cli.model.contents import Contents, Role, Variable
from arraysplit_cli.model.layout import Layout

_EXTRAS = {
    Kind.SOFT: "soft link",
    Kind.EXTERNAL: "external link",
    Kind.ALIAS: "second hard link",
    Kind.TYPE: "named type",
}


def describe(path: str, file: H5) -> Contents:
    tree = Tree(file)
    reader = _Reader(path, tree)
    variables = _with_aliases(list(map(reader.variable, tree.paths(Kind.DATASET))), tree)
    groups = {name: node_at(file, name) for name in tree.paths(Kind.GROUP)}
    extras = [count_text(n, noun) for kind, noun in _EXTRAS.items() if (n := len(tree.paths(kind)))]
    return Contents(
        "hdf5",
        tuple(with_dimension_names(variables)),
        {name: read_attributes(group, False, reader.netcdf) for name, group in groups.items()},
        template=path,
        extras=(*extras, *["the user block"] * bool(file.userblock_size)),
        native={"text_attributes": {name: text_forms(group) for name, group in groups.items()}},
        depends=tuple(dict.fromkeys(reader.depends)),
    )


class _Reader:
    def __init__(self, path: str, tree: Tree) -> None:
        self.path, self.tree = path, tree
        self.netcdf = "_NCProperties" in tree.file.attrs or any(
            h5a.exists(tree.file.id, b"_Netcdf4Dimid", obj_name=encoded(name))
            for name in tree.paths(Kind.DATASET)
        )
        self.depends: list[str] = []
        self._last: Dataset | None = None

    def variable(self, name: str) -> Variable:
        node = node_at(self.tree.file, name)
        try:
            dataset = self._last = Dataset(node.id, self._last)
        except TypeError as error:
            problem = f"has a type that NumPy lacks: {error}."
            return Variable(name, (), Layout(np.dtype("V1")), problem=problem)
        bare = not h5a.get_num_attrs(node.id)
        native = ({} if bare else read_scales(node, self.tree)) | {
            "format": "hdf5",
            "netcdf": self.netcdf,
            "text": types.text_form(dataset.type),
            "text_attributes": {} if bare else text_forms(node),
            "filters": [list(filter) for filter in dataset.filters],
            "filtered": dataset.dtype.str,
            "compact": dataset.kind == h5d.COMPACT,
            "fill_time": dataset.creation.get_fill_time(),
        }
        return Variable(
            name,
            dataset.shape,
            dataset.layout,
            dataset.storage,
            attributes={} if bare else read_attributes(node, "scale" in native, self.netcdf),
            fill=dataset.fill,
            role=Role.NULL if dataset.id.shape is None else role_of(native),
            native=native,
            problem=self._note_lenders(dataset),
        )

    def _note_lenders(self, dataset: Dataset) -> str | None:
        """Returns what is wrong with them."""
        try:
            if has_other_files(dataset.creation):
                self.depends += value_files(dataset.id).paths
        except Refusal as refusal:
            return str(refusal)
        return None


def _with_aliases(variables: list[Variable], tree: Tree) -> list[Variable]:
    aliases: dict[str, list[str]] = {}
    for path in tree.paths(Kind.ALIAS):
        aliases.setdefault(tree.links[path].target, []).append(path)
    return [
        replace(v, aliases=tuple(aliases[v.name])) if v.name in aliases else v for v in variables
    ]
