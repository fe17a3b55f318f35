"""The files beside a TIFF that GDAL reads with it: a world file, .aux.xml, a mask and RPCs."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree

from arraysplit_cli.conventions.georeference import (
    CRS,
    REGISTRATION,
    RPC,
    TRANSFORM,
    affine_in,
    from_corner,
    from_gdal,
    is_placed,
)
from arraysplit_cli.formats.base import MAX_HEADER_BYTES
from arraysplit_cli.formats.tiff import metadata
from arraysplit_cli.formats.tiff.store import MASK_NAME, has_mask_file
from arraysplit_cli.model.contents import Contents, Variable
from arraysplit_cli.storage import is_url, locate


def with_side_files(contents: Contents, path: str) -> Contents:
    """Outputs get in their own tags what these say of the place and of the missing value."""
    image, stem = contents.variables[0], os.path.splitext(path)[0]
    if is_url(path) and (is_placed(image.attributes) or "?" in path):  # Each look is a request.
        return contents
    found, names = dict[str, Any](), [variable.name for variable in contents.variables]
    depends, warnings, unread = [], [], []
    worlds = () if is_placed(image.attributes) else (f"{stem}.tfw", f"{stem}.TFW", f"{stem}.wld")
    for world in [own for own in worlds if locate(own).kind()][:1]:
        if len(numbers := affine_in(_text(world))) == 6:
            centred = [numbers[n] for n in (0, 2, 4, 1, 3, 5)]
            found |= {TRANSFORM: from_corner(centred, {REGISTRATION: "node"}), REGISTRATION: None}
            depends.append(world)
    if locate(aux := f"{path}.aux.xml").kind():
        own, has_more = _of_aux_xml(_text(aux), image)
        found |= own
        depends += [aux] if own else []
        unread += [f"the metadata in {aux}"] if has_more else []
    others = {} if MASK_NAME in names else {f"{path}.msk": "masks"}
    depends += [f"{path}.msk"] if MASK_NAME in names and has_mask_file(path) else []
    if RPC not in image.attributes and TRANSFORM not in {**image.attributes, **found}:
        others |= {f"{stem}.RPB": "RPCs", f"{stem}_RPC.TXT": "RPCs"}
    for other, what in others.items():
        if not is_url(path) and locate(other).kind():
            unread.append(other)
            warnings.append(f"{other} is not read, so outputs lack the {what} in it.")
    return replace(
        contents,
        variables=(replace(image.with_attributes(found), rewritten=()), *contents.variables[1:]),
        depends=(*contents.depends, *depends),
        warnings=(*contents.warnings, *warnings),
        unread=(*contents.unread, *unread),
    )


def _text(path: str) -> str:
    return bytes(locate(path).read(MAX_HEADER_BYTES) or b"").decode(errors="replace")


def _of_aux_xml(xml: str, image: Variable) -> tuple[dict[str, Any], bool]:
    """Return what overrides the tags, and whether there is more than that and statistics."""
    found: dict[str, Any] = {}
    with suppress(ElementTree.ParseError):  # GDAL ignores such a file too.
        root = ElementTree.fromstring(xml)
        if crs := root.findtext("SRS", "").strip():
            found[CRS] = crs
        if len(numbers := affine_in(root.findtext("GeoTransform", "").replace(",", " "))) == 6:
            found |= {TRANSFORM: from_gdal(numbers), REGISTRATION: None}
        nodata = root.findtext("PAMRasterBand/NoDataValue", "").strip()
        if (element := metadata.element_in(nodata, image.dtype)) is not None:
            found[metadata.FILL] = element
        keys = (item.get("key", "") for item in root.iter("MDI"))
        tags = {item.tag for item in root.iter()}
        more = tags & {"Description", "Scale", "Offset", "GCPList", "ColorTable", "Category", "Row"}
        return found, bool(more) or not all(key.startswith("STATISTICS_") for key in keys)
    return found, False
