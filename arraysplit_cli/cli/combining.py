"""The options for listed inputs that differ, which `join` and `verify` share."""

import re
from typing import TYPE_CHECKING

from arraysplit_cli.cli import options, values
from arraysplit_cli.cli.options import Given

if TYPE_CHECKING:
    from arraysplit_cli.manifest.recipe import Recipe

_NOT_WITH_MERGE = "axis stack by_coords duplicates blend trim label match members"


def _label(text: str) -> tuple[str, tuple[str, ...]]:
    """Quotes are those of CSV."""
    import csv

    name, has_values, rest = (part.strip() for part in text.partition("="))
    if not re.fullmatch(r"\w[^/,]*", name):
        raise ValueError(f"{text!r} does not begin with a name, as member or sample=a,b does")
    rows = csv.reader(rest.splitlines(), skipinitialspace=True)
    labels = tuple(item.strip() for row in rows for item in row)
    if has_values and not (labels and all(labels)):
        raise ValueError(f"{text!r} has an empty label")
    return name, labels


_option = options.under("Inputs that differ")
OPTIONS = options.together(
    _option("--merge", is_flag=True, help="Put the inputs' different arrays into one file."),
    _option(
        "--label",
        type=values.Parsed("name[=a,b,...]", _label),
        help="Record each input's label as NAME. Default: what differs in the files' names.",
        **options.ONCE,
    ),
    _option(
        "--match",
        type=values.choice("union", "intersection"),
        help="Match the genes of AnnData by name, and keep all or only those in common.",
    ),
)


def applied(recipe: "Recipe", given: Given) -> "Recipe":
    from arraysplit_cli.manifest.recipe import Joining, Label

    clashes = (("merge", name) for name in _NOT_WITH_MERGE.split())
    options.exclude_each_other(given, *clashes, ("label", "blend"))
    joining, label = recipe.joining or Joining(), given["label"] and Label(*given["label"])
    joining = joining._replace(merges=given["merge"], label=label, match=given["match"])
    return recipe._replace(joining=joining)
