"""Which of a source's headers, trailers and other files go along with its arrays."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from arraysplit_cli.conventions.array_choice import ArrayChoice, is_named
from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.attachments import are_equal
from arraysplit_cli.manifest.recipe import Recipe
from arraysplit_cli.model.contents import Attachment, Contents


def keeping(contents: Contents, is_kept: Callable[[Attachment], object]) -> Contents:
    """Return the contents with only some attachments, and with the others named as unread."""
    kept = tuple(filter(is_kept, contents.attachments))
    lost = (each.label for each in contents.attachments if not is_kept(each))
    return replace(contents, attachments=kept, unread=(*contents.unread, *dict.fromkeys(lost)))


def chosen(contents: Contents, choice: ArrayChoice, has_all_arrays: bool) -> Contents:
    """Whoever chose what to keep is not asked again where a format has no place for the rest."""
    if not (choice.datasets or choice.excludes):
        return contents

    def is_chosen(each: Attachment) -> bool:
        is_wanted = not choice.datasets or is_named(each.name, (*choice.datasets, *choice.copies))
        is_true = has_all_arrays or not each.describes_arrays
        return is_wanted and is_true and not is_named(each.name, choice.excludes)

    contents = keeping(contents, is_chosen)
    optional = (each._replace(is_data=False) for each in contents.attachments)
    return replace(contents, attachments=tuple(optional))


def still_true(contents: Contents, are_arrays_changed: bool) -> Contents:
    """Leave out what describes arrays that have changed, and the files of groups that are gone."""
    return keeping(
        contents,
        lambda each: (
            not (are_arrays_changed and each.describes_arrays)
            and (not each.group or each.group in contents.groups)
        ),
    )


def picks_rows(recipe: Recipe) -> bool:
    return any(rows.window != range(dimension.length) for dimension, rows in recipe.picks)


def changes_arrays(recipe: Recipe) -> bool:
    is_recoded = recipe.subset.casts or recipe.subset.unpack
    return bool(picks_rows(recipe) or is_recoded or recipe.subset.transpose or recipe.choice.dims)


def of_several_inputs(contents: Contents, renumbers: bool) -> Contents:
    """Files of one name are kept once. What lies around one input's array has no place left."""
    firsts: dict[str, Attachment] = {}
    for each in contents.attachments:
        if each.format != "zarr" and each.is_data:
            raise refusal([each], f"a join has no place for {each.label} in {each.path}")
        if each.format != "zarr" or each.describes_arrays:
            continue
        if each.group and renumbers:
            raise refusal([each], f"--renumber cannot move {each.label} of {each.path}")
        if (first := firsts.setdefault(each.name, each)) != each and not are_equal(first, each):
            raise refusal([each], f"{first.path} and {each.path} differ in {each.label}")
    repeated = {each for each in contents.attachments if firsts.get(each.name, each) != each}
    kept = tuple(each for each in dict.fromkeys(contents.attachments) if each not in repeated)
    return keeping(replace(contents, attachments=kept), lambda each: each.name in firsts)


def refusal(attachments: Sequence[Attachment], fact: str, other_way: str = "") -> Refusal:
    from shlex import quote

    option = f"--exclude {quote(attachments[0].name)}"
    return Refusal(f"{fact}. To go on without that, give {option}{other_way}.")
