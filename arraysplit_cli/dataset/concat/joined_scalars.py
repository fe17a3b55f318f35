"""The starting times and counts that lie beside the arrays of a listed join."""

from typing import Any

from arraysplit_cli.conventions.attributes import scalar_statements
from arraysplit_cli.conventions.attributes.edits import AxisChange
from arraysplit_cli.conventions.attributes.joined import out_of_place
from arraysplit_cli.conventions.attributes.table import Meaning
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.errors import Refusal


def joined_scalars(survey: Survey, change: Change) -> dict[str, Any]:
    """Return the value for the whole of each scalar that speaks of the joined dimension."""
    (dimension,), values = change.dimensions, {}
    assert change.read is not None
    for variable, found in scalar_statements(change.before, change.read):
        on_it = [(n, a) for own in found.axes for n, a in own if dimension.axis(n) == a]
        if not (on_it and survey.paths[1:]):
            continue
        lengths, name = survey.advances(survey.lengths_of(*on_it[0])), variable.name
        values[name] = found.after([AxisChange(lengths[0], sum(lengths), range(sum(lengths)))])
        if found.row.role is Meaning.ORIGIN and not survey.choice.attributes:
            each = [
                next(survey.blocks(n, survey.numbers[name])).item() for n in range(len(lengths))
            ]
            if len(set(each)) > 1 and (stray := out_of_place(found, each, {on_it[0]: lengths})):
                raise Refusal(
                    f"{survey.paths[stray]} has the {name} {each[stray]}, and so does not begin "
                    "where the inputs before it end. To join them all the same, give "
                    "--attributes first."
                )
    return values
