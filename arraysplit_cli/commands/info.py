"""`info`: what a source holds."""

from collections.abc import Iterator
from dataclasses import replace

from arraysplit_cli.conventions.array_choice import ArrayChoice, select
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.files import describe
from arraysplit_cli.dataset.source import checkpoint_or, names_split
from arraysplit_cli.errors import about
from arraysplit_cli.manifest.recipe import Joining, Recipe
from arraysplit_cli.model.contents import Warn


def described(path: str, choice: ArrayChoice, warn: Warn) -> Iterator[Dataset]:
    """Yield a file with all its arrays, even those that cannot be copied, or a folder's splits."""
    if not names_split([path := checkpoint_or(path)]):
        contents = describe(path, choice.raw)
        with about(path):
            contents = select(contents, choice)
        yield replace(Dataset.of_file(path, contents), recipe=Recipe(choice))
        return
    from arraysplit_cli.commands.outputs import as_one_file
    from arraysplit_cli.dataset.opening import open_as_one
    from arraysplit_cli.dataset.parts import each_manifest

    recipe = Recipe(choice, Joining(trusts_parts=True)).with_rows_as_they_lie()
    for manifest in each_manifest(path):
        yield as_one_file(open_as_one([manifest], recipe, warn)).dataset
