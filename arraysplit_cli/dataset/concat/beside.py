"""What lies beside the arrays of a listed join: shared edges, starting times and counts."""

from typing import Any

from arraysplit_cli.conventions.attributes import scalar_statements
from arraysplit_cli.conventions.attributes.edits import Move
from arraysplit_cli.conventions.attributes.joined import out_of_place
from arraysplit_cli.conventions.attributes.table import Role
from arraysplit_cli.conventions.cf.agreement import are_close
from arraysplit_cli.conventions.interface import Change
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.engine.copy.open_files import OpenFiles
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.bindings import Dimension
from arraysplit_cli.model.box import Box, halved_to, replaced

_BLOCK = 2**18


def joined_scalars(survey: Survey, change: Change) -> dict[str, Any]:
    """Return the value for the whole of each scalar that speaks of the joined dimension."""
    (dimension,), values = change.dimensions, {}
    assert change.read is not None
    for variable, found in scalar_statements(change.before, change.read):
        on_it = [(n, a) for own in found.axes for n, a in own if dimension.axis(n) == a]
        if not (on_it and survey.paths[1:]):
            continue
        lengths, name = survey.advances(survey.lengths_of(*on_it[0])), variable.name
        values[name] = found.after([Move(lengths[0], sum(lengths), range(sum(lengths)))])
        if found.row.role is Role.ORIGIN and not survey.choice.attributes:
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


def check_shared_edges(dataset: Dataset, dimension: Dimension) -> None:
    """An edge of a staggered grid that two inputs hold is kept once, so they must agree in it."""
    with OpenFiles(dataset.files) as files:
        for variable in dataset.contents.arrays:
            if not ((own := dimension.bindings.get(variable.name)) and own.is_staggered):
                continue
            array = dataset.arrays[variable.name]
            tiling = array.tiling.side_by_side()
            if tiling.extent.shape == array.shape or (
                dataset.grid and any(dataset.grid.cuts[0].overlap)
            ):
                continue
            apart, plane = array.with_tiles(tiling=tiling), replaced(array.shape, own.axis, 1)
            for file, edge in enumerate(tiling.spans[own.axis].edges[1:-1]):
                for box in Box.of(plane).tiles(halved_to(plane, _BLOCK)):
                    both = apart.read_box(files, box.with_range(own.axis, edge - 1, edge + 1))
                    if not are_close(both.take(0, own.axis), both.take(1, own.axis), 0).all():
                        raise Refusal(
                            f"{' and '.join(dataset.files.paths[file : file + 2])} differ in the "
                            f"edge of {variable.name} that they share, so they are no neighbours."
                        )
