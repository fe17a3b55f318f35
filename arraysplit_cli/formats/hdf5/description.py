"""What an HDF5 file holds, from its metadata alone."""

import os
from dataclasses import replace

import numpy as np
from h5py import h5a, h5d, h5f

from arraysplit_cli.errors import Refusal, count_text
from arraysplit_cli.formats.hdf5 import types
from arraysplit_cli.formats.hdf5.attributes import read_attributes
from arraysplit_cli.formats.hdf5.dataset import Dataset
from arraysplit_cli.formats.hdf5.external import NOT_FROM_A_URL, has_other_files, value_files
from arraysplit_cli.formats.hdf5.library import H5, Damage, decoded, encoded, node_at, translated
from arraysplit_cli.formats.hdf5.scales import read_scales, role_of, with_dimension_names
from arraysplit_cli.formats.hdf5.tree import LinkType, Tree
from arraysplit_cli.model.contents import Contents, Role, Variable
from arraysplit_cli.model.layout import Layout
from arraysplit_cli.storage import is_url

_NO_TYPE = np.dtype("V1")
_EXTRAS = {
    LinkType.SOFT: "soft link",
    LinkType.EXTERNAL: "external link",
    LinkType.ALIAS: "second hard link",
    LinkType.TYPE: "named type",
}


def describe(path: str, file: H5) -> Contents:
    tree = Tree(file)
    reader = _Reader(path, tree)
    variables = _with_aliases(list(map(reader.variable, tree.paths(LinkType.DATASET))), tree)
    # One message serves all, so that following its advice once is enough.
    if link_problem := tree.bounds.problem([*tree.barred.values(), *reader.depends]):
        variables = [
            replace(v, problem=link_problem) if v.name in reader.barred else v for v in variables
        ]
    warnings, unusable = [], [_unusable(name, link_problem, True) for name in tree.barred]
    for name in (name for name in tree.paths(LinkType.EXTERNAL) if name not in tree.barred):
        remote = f"is a link to another file, {NOT_FROM_A_URL}" if is_url(path) else None
        if problem := remote or _unreadable(tree, name):
            unusable.append(_unusable(name, problem, is_linked=True))
        else:
            other, member = map(decoded, tree.links[name].target)
            warnings.append(
                f"the link {name} in {path} leads to {member} in {other}, which is missing."
            )
    attributes, forms = {}, {}
    for name in tree.paths(LinkType.GROUP):
        attributes[name], forms[name] = read_attributes(node_at(file, name), reader.netcdf)
    for name in tree.paths(LinkType.TYPE):
        types.check_type(node_at(file, name).id)
    extras = [count_text(n, noun) for type, noun in _EXTRAS.items() if (n := len(tree.paths(type)))]
    if file.userblock_size:
        extras.append("the user block")
    # The file that a link names may hold only a further link.
    named = (tree.linked_files[name] for name in tree.followed if name in tree.linked_files)
    linked = [*map(os.path.realpath, named), *tree.holders.values()]
    links = {"followed": tree.followed, "unusable": [variable.name for variable in unusable]}
    return Contents(
        "hdf5",
        tuple(with_dimension_names([*variables, *unusable])),
        attributes,
        template=path,
        extras=tuple(extras),
        links={name: (tree.links[name].target, True) for name in tree.paths(LinkType.ALIAS)}
        | {name: (decoded(tree.links[name].target), False) for name in tree.paths(LinkType.SOFT)},
        native={"text_attributes": forms} | {key: own for key, own in links.items() if own},
        depends=tuple(dict.fromkeys([*reader.depends, *linked])),
        warnings=tuple(warnings),
    )


def _unusable(name: str, problem: str | None, is_linked: bool) -> Variable:
    return Variable(name, (), Layout(_NO_TYPE), is_linked=is_linked, problem=problem)


def _unreadable(tree: Tree, link: str) -> str | None:
    """Say what is wrong with the file that an external link names, if that file exists."""
    if (other := tree.linked_files.get(link)) is None:
        return None
    try:
        with translated(f"cannot read {other}"):
            h5f.open(os.fsencode(other), h5f.ACC_RDONLY, tree.file.id.get_access_plist())
    except (OSError, Refusal) as error:
        return f"lies behind a link: {error}".rstrip(".") + "."
    return None


class _Reader:
    def __init__(self, path: str, tree: Tree) -> None:
        self.path, self.tree = path, tree
        self.netcdf = "_NCProperties" in tree.file.attrs or any(
            h5a.exists(tree.file.id, b"_Netcdf4Dimid", obj_name=encoded(name))
            for name in tree.paths(LinkType.DATASET)
        )
        self.depends: list[str] = []
        self.barred: set[str] = set()
        """These datasets keep values in files that lie out of bounds."""
        self._last: Dataset | None = None

    def variable(self, name: str) -> Variable:
        node, is_linked = node_at(self.tree.file, name), name in self.tree.holders
        try:
            dataset = self._last = Dataset(node.id, self._last, is_linked)
        except Damage as error:
            return _unusable(name, f"is damaged: {error}.", is_linked)
        except (TypeError, ValueError) as error:
            return _unusable(name, f"has a type that NumPy lacks: {error}.", is_linked)
        has_no_attributes = not h5a.get_num_attrs(node.id)
        attributes, forms = ({}, {}) if has_no_attributes else read_attributes(node, self.netcdf)
        native = ({} if has_no_attributes else read_scales(node, self.tree)) | {
            "format": "hdf5",
            "netcdf": self.netcdf,
            "text": types.text_form(dataset.type),
            "text_attributes": forms,
            "filters": [list(filter) for filter in dataset.filters],
            "filtered": dataset.dtype.str,
            "compact": dataset.layout_class == h5d.COMPACT,
            "fill_time": dataset.creation.get_fill_time(),
        }
        return Variable(
            name,
            dataset.shape,
            dataset.layout,
            dataset.storage,
            attributes=attributes,
            fill=dataset.fill,
            role=Role.NULL if dataset.id.shape is None else role_of(native),
            native=native,
            is_linked=is_linked,
            problem=self._add_value_files(name, dataset),
        )

    def _add_value_files(self, name: str, dataset: Dataset) -> str | None:
        """Add the other files that hold values to `depends`, or return what is wrong with them."""
        try:
            if has_other_files(dataset.creation):
                self.depends += (paths := value_files(dataset.id).paths)
                self.barred |= set() if all(map(self.tree.bounds.allows, paths)) else {name}
        except Refusal as refusal:
            return str(refusal)
        return None


def _with_aliases(variables: list[Variable], tree: Tree) -> list[Variable]:
    aliases: dict[str, list[str]] = {}
    for path in tree.paths(LinkType.ALIAS):
        aliases.setdefault(tree.links[path].target, []).append(path)
    return [
        replace(v, aliases=tuple(aliases[v.name])) if v.name in aliases else v for v in variables
    ]
