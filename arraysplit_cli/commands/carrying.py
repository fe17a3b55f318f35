"""What a job with one output carries over besides the arrays."""

from dataclasses import replace

from arraysplit_cli.commands.outputs import Laid
from arraysplit_cli.dataset import attachments
from arraysplit_cli.errors import Refusal, list_text
from arraysplit_cli.model.contents import Contents


def with_carried_attachments(laid: Laid, format: str) -> Laid:
    """Refuse to lose data for which the format has no place."""
    dataset = laid.dataset
    is_changed = attachments.changes_arrays(dataset.recipe) or laid.padding is not None
    contents = attachments.still_true(dataset.contents, is_changed)
    if lost := [each for each in contents.attachments if each.format != format and each.is_data]:
        fact = f"{format} has no place for {list_text([each.label for each in lost], 3)}"
        raise attachments.refusal(lost, fact, f", or else keep it with --format {lost[0].format}")
    contents = attachments.keeping(contents, lambda each: each.format == format)
    return laid._replace(dataset=replace(dataset, contents=contents))


def check_other_members(contents: Contents, is_chosen: bool, format: str) -> None:
    """The members of an archive that are no arrays pass only to another archive."""
    if contents.format == "npz" != format and contents.extras and not is_chosen:
        raise Refusal(
            f"{format} has no place for {list_text(contents.extras, 3)}. To take only the arrays, "
            "give --dataset '*'."
        )
