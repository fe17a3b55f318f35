"""Does a split's sidecar hold what its source does?"""

from collections.abc import Iterator

from arraysplit_cli.commands.comparing import value_difference
from arraysplit_cli.commands.outputs import as_one_file
from arraysplit_cli.dataset import Dataset
from arraysplit_cli.dataset.files import describe
from arraysplit_cli.dataset.parts import Parts
from arraysplit_cli.engine.driver import Driver
from arraysplit_cli.formats.attachments import checksum
from arraysplit_cli.manifest.sidecar import KeptFile


def differences(parts: Parts, source: Dataset, driver: Driver) -> Iterator[tuple[KeptFile, str]]:
    """`source` is what the split's recipe makes of its source."""
    sidecar = parts.manifest.sidecar
    theirs = {attachment.name: attachment for attachment in source.contents.attachments}
    for file, ours in sidecar.attachments:
        if ours.name not in theirs or checksum(theirs[ours.name]) != file.checksum:
            yield file, f"{parts.path_to(file)} differs from {ours.label} of the source."
    if sidecar.arrays:
        whole = as_one_file(source).dataset
        kept = describe(path := parts.path_to(sidecar.arrays))
        found = {variable.name: variable for variable in kept.variables}
        pairs = [(whole.variables[name], found[own]) for name, own in sidecar.names.items()]
        if resized := [ours.name for ours, own in pairs if ours.shape != own.shape]:
            yield sidecar.arrays, f"{path}: {resized[0]} has another shape than in the source."
        elif problem := value_difference(path, kept.format, pairs, whole, driver):
            yield sidecar.arrays, problem
