"""Coordinates for tiles that have only a transform: the numbers of their pixels on one grid."""

import numpy as np

from arraysplit_cli.conventions.georeference import CRS, TRANSFORM, affine_in
from arraysplit_cli.dataset.concat.survey import Survey
from arraysplit_cli.errors import Refusal
from arraysplit_cli.model.layout import Values

_SLACK = 0.01
"""A tile may be off the grid by this share of a pixel."""


def raster_tiles(survey: Survey) -> dict[str, list[Values]]:
    """Return each input's rows as y and its columns as x, and give the join its transform."""
    image, paths, attributes = survey.contents.arrays[0], survey.paths, survey.attributes
    if not {"y", "x"} <= set(image.dims) or {"y", "x"} & survey.numbers.keys():
        return {}
    if not (attributes and (stated := attributes.origins(image.name, TRANSFORM))):
        return {}
    for path in (path for path, own in zip(paths, stated, strict=True) if own is None):
        raise Refusal(f"{path} has no transform, as {paths[0]} does, so it cannot be placed.")
    if (other := attributes.other_than_first(image.name, CRS)) and not survey.choice.attributes:
        raise Refusal(f"{other} has another CRS than {paths[0]}, so it needs reprojecting first.")
    transforms = np.array([affine_in(own)[:6] for own in stated]).reshape(-1, 2, 3)
    sizes = np.array([survey.lengths_of(image.name, image.dims.index(dim)) for dim in "xy"]).T
    steps = transforms[0, :, :2]
    in_pixels = np.linalg.pinv(steps) @ (transforms - transforms[0])
    starts = np.rint(in_pixels[..., 2])
    drifts = abs(in_pixels[..., :2] @ sizes[..., None])[..., 0]
    for errors, fact in (
        (drifts, "has pixels of another size or direction than"),
        (abs(in_pixels[..., 2] - starts), "lies between the pixels of"),
    ):
        for number in np.flatnonzero(~(errors <= _SLACK).all(axis=1)):
            raise Refusal(f"{paths[number]} {fact} {paths[0]}, so it needs resampling first.")
    # The input that is nearest to the corner loses the fewest digits.
    starts -= starts.min(axis=0)
    whole = transforms[nearest := starts.sum(axis=1).argmin()].copy()
    whole[:, 2] -= whole[:, :2] @ starts[nearest]
    attributes.settle(image.name, TRANSFORM, whole.ravel().tolist())
    values = {dim: list[Values]() for dim in "yx"}
    for dim, firsts, lengths in zip("xy", starts.T.astype(int), sizes.T, strict=True):
        spans = list(zip(firsts.tolist(), lengths.tolist(), strict=True))
        shared = {(first, n): np.arange(first, first + n) for first, n in set(spans)}
        values[dim] = [shared[span] for span in spans]
    return values
