"""What the parts of a split are called, and the format that their suffix chooses."""

import os
import re
from collections.abc import Sequence
from itertools import product
from typing import Any

from arraysplit_cli import formats, manifest
from arraysplit_cli.commands import suffixes
from arraysplit_cli.commands.split.split_options import Naming, SplitOptions
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.errors import UsageError, about, count_text
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.contents import Warn
from arraysplit_cli.partition import Partition, names
from arraysplit_cli.storage import locate


def format_and_suffix(
    dataset: Dataset, options: SplitOptions, first: str, warn: Warn
) -> tuple[str, str]:
    """`first` is the name of the first part, to which the suffix is added if it lacks that."""
    contents, target, choice = dataset.contents, options.settings.target, dataset.recipe.choice
    own, ending = stem_and_suffix(dataset)[1], _typed_ending(options.naming, first)
    typed = os.path.splitext(f"_{ending}")[1]
    format = target.format_for(contents.format, typed)
    row = formats.FORMATS[format]
    if format == contents.format == "raw" and typed == own:  # The user vouches for it.
        return format, typed
    if typed:
        suffixes.check_suffix(ending, format, bool(target.format), dataset, warn)
    if typed.lower() in row.suffixes or suffixes.promises_anything(typed):
        return format, typed
    if format != contents.format and not _is_shared(own, format, contents.format):
        return format, contents.schema.suffixes.get(format, row.suffixes[0])
    if formats.OME_SUFFIX.search(own):
        from arraysplit_cli.formats.tiff import microscopy

        return format, own if microscopy.is_wanted(contents.arrays, "") else row.suffixes[0]
    is_broken = not choice.is_everything and suffixes.broken_promise(own, format, contents)
    return format, row.suffixes[0] if is_broken or suffixes.lacks_header(contents) else own


def _typed_ending(naming: Naming, first: str) -> str:
    """Return the end of the first part's name as the user typed it, and not as a field gave it."""
    template = naming.template or ("{name}" if naming.names else "{index}")
    return first if template.endswith("{name}") else template.rpartition("}")[2]


def check_folder_name(folder: str, format: str) -> None:
    """Whoever types the name of a file after -o expects such a file."""
    hoped = formats.by_suffix(folder, format)
    is_file_name = suffixes.promises_anything(os.path.splitext(folder)[1])
    if is_file_name and (locate(folder).kind() != "folder" or formats.is_store_folder(folder)):
        advice = f"give --format {hoped}" if hoped not in (None, format) else "use convert"
        want = "such parts" if hoped not in (None, format) else "one file"
        raise UsageError(
            f"-o {folder} would be a folder of {format} parts. For {want}, {advice}. For a folder "
            "of that name, end it with a slash."
        )


def _is_shared(suffix: str, *names: str) -> bool:
    return all(suffix.lower() in formats.FORMATS[name].suffixes for name in names)


def stem_and_suffix(dataset: Dataset) -> tuple[str, str]:
    """Files that are taken as one lend what their stems begin with, without its numbering."""
    format = dataset.contents.format
    if parts := dataset.parts:
        stem = os.path.basename(parts.path).removesuffix(manifest.SUFFIX)
        if format == parts.manifest.parts_format:
            return stem, _split_name(parts.path_of(0), format)[1]
        # The parts get the source's format again, and its suffix says who reads them.
        suffix = _split_name(parts.manifest.source, format)[1]
        return stem, suffix if _is_shared(suffix, format) else formats.FORMATS[format].suffixes[0]
    named = [_split_name(path, format) for path in dataset.paths or ["array"]]
    stem = os.path.commonprefix([stem for stem, _ in named])  # noqa: RUF071
    if len({stem for stem, _ in named}) > 1:
        stem = re.sub(r"(^\d*)?([-_. ]\d*)+$|\d+$", "", stem) or "joined"
    return stem, named[0][1]


def _split_name(path: str, format: str) -> tuple[str, str]:
    """Return a source's stem, and the suffix that its parts keep."""
    name = os.path.basename(os.path.abspath(path))
    usual = formats.FORMATS[format].suffixes[0]
    if index := formats.INDEX_NAME.fullmatch(name):
        return index[1] + (index[2] or ""), usual
    if formats.FORMATS[format].is_folder:
        return name.removesuffix(".zip").removesuffix(usual) or name, usual
    if format == "tiff" and (ome := formats.OME_SUFFIX.search(name, 1)):
        return name[: ome.start()], ome[0]
    stem, suffix = os.path.splitext(name)
    return stem, suffix or usual


def bare_names(
    dataset: Dataset, options: SplitOptions, dimensions: Sequence[Dimension], partition: Partition
) -> Sequence[str]:
    naming, listed = options.naming, dict[str, Sequence[Sequence[Any]]]()
    stem, template = stem_and_suffix(dataset)[0], names.DEFAULT_TEMPLATE
    if naming.periods:
        template, listed["period"] = "{stem}-{period}", list(zip(naming.periods))
    if len(naming.labels):
        template, listed["value"] = "{stem}-{value}", list(zip(map(names.of_label, naming.labels)))
    if naming.names is not None:
        if len(naming.names) != partition.count:
            given = count_text(len(naming.names), "name")
            needed = count_text(partition.count, "part")
            raise UsageError(f"--names has {given}, and the rule makes {needed}.")
        template, listed["name"] = "{name}", list(zip(naming.names))
    template, contents = naming.template or template, dataset.contents
    row = formats.FORMATS[options.settings.target.format_for(contents.format, "")]
    if row.has_index and contents.schema.members and not (naming.template or listed):
        return names.of_shards(stem, partition.count)
    if "{value" in template and "value" not in listed:
        from arraysplit_cli.commands.split.labels import first_coordinates

        pairs = zip(dimensions, partition.cuts, strict=True)
        with about(dataset.label):
            firsts = [
                first_coordinates(dataset, d, cut.spans.starts if cut.windows else cut.edges[:-1])
                for d, cut in pairs
            ]
        listed["value"] = list(product(*firsts))
    return names.from_template(template, stem, partition.spans, listed)
