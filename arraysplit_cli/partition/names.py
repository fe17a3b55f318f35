"""The file names of parts."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import product, repeat
from math import prod
from typing import Any

from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.model.tiling import Spans

DEFAULT_TEMPLATE = "{stem}-{index}"
SHARD_NUMBER = re.compile(r"-(\d+)-of-(\d+)\.safetensors$")
_INDEX_DIGITS = 5
_MAX_NAME_BYTES = 255


class _Field:
    """Values that print joined by underscores, in the template's own format if it gives one."""

    def __init__(self, values: Sequence[Any], spec: str = "") -> None:
        self.values, self.spec = values, spec

    def __format__(self, spec: str) -> str:
        if spec := spec or self.spec:
            return "_".join(map(format, self.values, repeat(spec)))
        return "_".join(map(str, self.values))


def from_template(
    template: str,
    stem: str,
    cuts: Sequence[Spans],
    listed: Mapping[str, Sequence[Sequence[Any]]] = {},
) -> list[str]:
    """`listed` has further fields, such as `{period}`, with the values of each part."""
    starts, stops = product(*(cut.starts for cut in cuts)), product(*(cut.stops for cut in cuts))
    total = prod(map(len, cuts))
    digits = f"0{max(_INDEX_DIGITS, len(str(total - 1)))}d"
    index, start, stop = _Field((), digits), _Field(()), _Field(())
    more = {name: _Field(()) for name in listed}
    fields = {"stem": stem, "total": _Field([total], digits)}
    fields |= {"index": index, "start": start, "stop": stop, **more}
    if "," in template and "{" not in template and total > 1:
        raise UsageError(f"--name takes one template. To list the names, use --names {template}.")
    names = []
    try:
        for number, bounds in enumerate(zip(starts, stops, strict=True)):
            index.values, (start.values, stop.values) = [number], bounds
            for name, field in more.items():
                field.values = listed[name][number]
            names.append(template.format_map(fields))
    except (AttributeError, LookupError, TypeError, ValueError):
        known = ", ".join(f"{{{field}}}" for field in fields)
        raise UsageError(f"--name {template} is no template. It may use {known}.") from None
    return names


def of_label(label: Any) -> Any:
    """Return a label without what no file name can have. A number stays one, for its format."""
    return re.sub("[/\0-\x1f]", "_", label) if isinstance(label, str) else label


def of_shards(stem: str, count: int) -> list[str]:
    return [f"{stem}-{number:05}-of-{count:05}" for number in range(1, count + 1)]


def first_number(names: Sequence[str]) -> int:
    """The names of shards count from 1, and all others from 0."""
    return int(names[0].endswith(of_shards("", len(names))[0]))


def of_index(stem: str) -> str:
    """Hugging Face's loaders look for the index of a variant, such as model.fp16, by this name."""
    base, variant = os.path.splitext(stem)
    if re.fullmatch(r"\.((bf|fp)\d+|(non_)?ema)", variant):
        return f"{base}.safetensors.index{variant}.json"
    return f"{stem}.safetensors.index.json"


def with_suffix(names: Sequence[str], suffix: str, labels: Sequence[Any] = ()) -> list[str]:
    """Add the suffix where it is missing, and refuse names that collide or leave the folder.

    `labels` are those that the names were made from, if any.
    """
    files = [name if name.endswith(suffix) else name + suffix for name in names]
    # Names are compared without their case, which the folder's file system may ignore.
    seen: set[str] = set()
    for number, (name, file) in enumerate(zip(names, files, strict=True)):
        if not is_plain(name) or not is_plain(file):
            if len(labels) and not is_plain(f"{of_label(labels[number])}{suffix}"):
                raise Refusal(
                    f"the label {str(labels[number])[:60]!r} cannot be part of a file name. "
                    "Number the parts with --name '{stem}-{index}'."
                )
            raise UsageError(
                f"{name!r} is no plain file name of up to {_MAX_NAME_BYTES} bytes. "
                "Parts lie in one folder, which -o chooses."
            )
        if (folded := file.casefold()) in seen:
            first = [other.casefold() for other in files].index(folded)
            if len(labels):
                raise Refusal(
                    f"the labels {str(labels[first])!r} and {str(labels[number])!r} would both "
                    f"give the file {file}. Put {{index}} in --name."
                )
            raise UsageError(
                f"parts {first} and {number} would both be called {file}. "
                "Give different --names, or put {index} in --name."
            )
        seen.add(file if file == folded else folded)  # A million copies would take 70 MiB.
    return files


def by_number(path: str) -> list[tuple[int, str]]:
    """Return a sort key that puts part-2 before part-10."""
    return [(int(t), "") if t.isdecimal() else (-1, t) for t in re.split(r"(\d+)", path)]


def is_plain(name: str) -> bool:
    """Whether `name` is an entry of the folder that it is joined to."""
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        return False
    try:
        return len(name.encode(errors="surrogateescape")) <= _MAX_NAME_BYTES
    except UnicodeError:  # JSON can spell half of a character, which no file's name has.
        return False
