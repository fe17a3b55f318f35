"""How the inputs of a join lie."""

from collections.abc import Sequence
from typing import NamedTuple

from arraysplit_cli.jobs.inputs import Inputs
from arraysplit_cli.model.contents import Contents
from arraysplit_cli.plan.division import Division


class Assembly(NamedTuple):
    contents: Contents
    """Of the joined file."""
    division: Division
    inputs: Inputs
    depends: Sequence[str] = ()
