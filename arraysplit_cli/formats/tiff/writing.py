"""Making a TIFF. All its tags come first, and its tiles follow in any order."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import accumulate, chain, islice
from math import prod

import numpy as np

from arraysplit_cli.formats.base import FileStore, NewFile
from arraysplit_cli.formats.flat import FlatArray, flat_bytes
from arraysplit_cli.formats.tiff import attachments, geo, metadata, microscopy
from arraysplit_cli.formats.tiff.coding import NONE, Coding
from arraysplit_cli.formats.tiff.directories import (
    LONG,
    SHORT,
    STRIP_TABLES,
    TILE_TABLES,
    Code,
    Tag,
    Tags,
    Variant,
    front_of,
    pages_of,
)
from arraysplit_cli.formats.tiff.segments import (
    FileEnd,
    SegmentArray,
    SegmentTable,
    rows_axis,
    strip_sizes,
)
from arraysplit_cli.model.box import Shape
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.open_array import Array

_SAMPLE_FORMATS = {"b": 1, "u": 1, "i": 2, "f": 3, "c": 6}
_ALIGNMENT = 64
_CLASSIC_BYTES = 2**32 - 2**16


class NewImage:
    """An adapted array, as the pages of one output hold it."""

    def __init__(self, variable: Variable, shape: Shape) -> None:
        self.variable, self.shape, layout = variable, shape, variable.layout
        self.samples = samples = variable.native["samples"]
        self.y = y = rows_axis(shape, samples == "last")
        self.length, self.width = shape[y : y + 2]
        self.planes = shape[y - 1] if samples == "planes" else 1
        self.bands = self.planes * prod(shape[y + 2 :])
        self.page_count = prod(shape[:y]) // self.planes
        self.row_bytes = prod(shape[y + 1 :]) * layout.dtype.itemsize
        self.coding = layout.encoding if isinstance(layout.encoding, Coding) else None
        self.is_tiled = bool(self.coding and self.coding.is_tiled)
        strip = max(variable.native["strip_bytes"] // self.row_bytes, 1), self.width
        block: Shape = layout.chunk[y : y + 2] if layout.chunk else strip
        self.rows, self.columns = block
        across = -(-self.width // self.columns) if self.is_tiled else 1
        self.count = self.planes * -(-self.length // self.rows) * across
        """Each page has so many tiles or strips."""
        self.flat_bytes = 0 if self.coding else flat_bytes(shape, layout)

    @property
    def most_bytes(self) -> int:
        """LZW makes noise half as large again, and no other compression does worse."""
        block = self.rows * self.columns * self.row_bytes // self.width
        return self.flat_bytes or self.page_count * self.count * (block * 3 // 2 + 1024)

    @property
    def axes(self) -> str:
        """These are tifffile's letters."""
        names = microscopy.axis_names(self.variable)[: self.y]
        letters = [name.upper() if name in ("t", "z", "c") else "Q" for name in names]
        letters[-1:] = ["S"] if self.samples == "planes" else letters[-1:]
        return "".join(letters) + ("YXS" if self.samples == "last" else "YX")

    @property
    def needs_description(self) -> bool:
        """Whether the pages alone would be read with another shape, or with other names."""
        pages = "Q" * (self.page_count > 1)
        own = "YX" if self.bands == 1 else "SYX" if self.planes > 1 else "YXS"
        return self.axes != pages + own or bool(self._dims or self.variable.native["is_described"])

    @property
    def _dims(self) -> list[str | None]:
        """These are the names of the axes, if the letters cannot tell them."""
        names, usual = microscopy.axis_names(self.variable), microscopy.dims_of(self.axes)
        dims = [name or own for name, own in zip(names, usual, strict=True)]
        return [] if tuple(dims) == usual else dims

    def description(self, is_needed: bool) -> str:
        text = str(self.variable.attributes.get(metadata.DESCRIPTION, ""))
        if not is_needed:
            return text
        more = {"dims": self._dims, "description": text}
        own = json.loads(self.variable.attributes.get(metadata.OF_TIFFFILE, "{}"))
        return json.dumps(
            {"shape": self.shape, "axes": self.axes} | own | {k: v for k, v in more.items() if v}
        )

    def pages(self, variant: Variant, start: int, is_described: bool) -> Iterator[Tags]:
        """Flat values lie at `start`. The places of other tiles are filled in later."""
        tags = self._tags()
        sizes = np.zeros(self.count, "i8")
        if self.flat_bytes:
            sizes = strip_sizes(self.length, self.rows, self.row_bytes, self.count)
        offsets, step = np.cumsum(sizes) - sizes, int(sizes.sum())
        codes = TILE_TABLES if self.is_tiled else STRIP_TABLES
        for number in range(self.page_count):
            places = offsets + start + number * step if step else offsets
            own = tags | {codes[0]: variant.table(places), codes[1]: variant.table(sizes)}
            yield own if number else own | self._first_tags(is_described)

    def _first_tags(self, is_described: bool) -> Tags:
        tags = {
            code: Tag(type, list(bytes.fromhex(data)) if isinstance(data, str) else data)
            for code, type, data in self.variable.native["tags"]
        }
        text = self.description(is_described)
        return tags | {Code.DESCRIPTION: Tag.of_text(text)} if text else tags

    def _tags(self) -> Tags:
        variable, native, dtype = self.variable, self.variable.native, self.variable.dtype
        bits, compression, predictor = (
            self.coding[1:4] if self.coding else (8 * dtype.itemsize, NONE, 1)
        )
        tags: Tags = {
            Code.WIDTH: Tag(LONG, [self.width]),
            Code.LENGTH: Tag(LONG, [self.length]),
            Code.BITS: Tag(SHORT, [bits] * self.bands),
            Code.COMPRESSION: Tag(SHORT, [compression]),
            Code.SAMPLES: Tag(SHORT, [self.bands]),
            Code.PLANAR: Tag(SHORT, [1 + (self.planes > 1)]),
            Code.SAMPLE_FORMAT: Tag(SHORT, [_SAMPLE_FORMATS[dtype.kind]] * self.bands),
        }
        if self.is_tiled:
            tags[Code.TILE_WIDTH] = Tag(LONG, [self.columns])
            tags[Code.TILE_LENGTH] = Tag(LONG, [self.rows])
        else:
            tags[Code.STRIP_ROWS] = Tag(LONG, [min(self.rows, self.length)])
        if predictor != 1:
            tags[Code.PREDICTOR] = Tag(SHORT, [predictor])
        if native["is_mask"]:
            tags[Code.KIND] = Tag(LONG, [4])
        tags |= geo.tags_of(variable.attributes)
        tags |= metadata.tags_of(variable, self.bands, native["photometric"])
        return tags | {code: Tag(type, values) for code, type, values in native["tile_tags"]}


def create(new: NewFile, sparse: bool) -> None:
    """The file is a classic TIFF if it surely fits, since some readers know no BigTIFF."""
    location, contents, shapes = new
    wide = [v.dtype.str[0] for v in contents.variables if v.dtype.itemsize > 1]
    order = (*wide, contents.variables[0].native["order"])[0]
    variables, own_tags = microscopy.first_page(contents.variables, shapes, order)
    images = list(map(NewImage, variables, shapes))
    unmasked = [image for image in images if not image.variable.native["is_mask"]]
    is_described = bool(unmasked[1:]) or any(image.needs_description for image in images)
    is_described &= not own_tags
    with ExitStack() as stack:
        file, others = stack.enter_context(location.open("create")), []
        for attachment in contents.attachments:
            if attachment.name == attachments.TAGS:
                own_tags = attachments.read_tags(attachment) | own_tags
            else:
                others.append(stack.enter_context(attachments.opened_pages(attachment)))
        attached = sum(own.nbytes for own in others)

        def front(variant: Variant, start: int) -> bytearray:
            *starts, end = accumulate((image.flat_bytes for image in images), initial=start)
            each = zip(images, starts, strict=True)
            pages = (page for image, at in each for page in image.pages(variant, at, is_described))
            placed = (page for own in others for page in own.placed(variant, end))
            return front_of(variant, chain([{**next(pages), **own_tags}], pages), placed)

        most = attached + sum(image.most_bytes for image in images)
        data = front(variant := Variant(order, most > _CLASSIC_BYTES), 0)
        if not variant.is_big and most + len(data) > _CLASSIC_BYTES:
            data = front(variant := Variant(order, True), 0)
        end = start = len(data) + -len(data) % _ALIGNMENT
        end += sum(image.flat_bytes for image in images)
        file.grow(end, sparse)
        file.write(front(variant, start) if others or end > start else data, 0)
        file.write_blocks((block for own in others for block in own.blocks()), end)


class Unfinished(FileStore):
    """What `create` made. The places of the new tiles are written as it is closed."""

    def __init__(self, new: NewFile) -> None:
        arrays: dict[str, Array] = {}
        super().__init__(file := new.location.open("update"), arrays)
        end = FileEnd(file)
        pages = (page for page, parent in pages_of(file) if parent is None)
        self._tables: list[tuple[Values, list[int]]] = []
        """Each table has a stretch for each page, which belongs at such a place."""
        for variable, shape in new.shaped:
            stretches, places = (list[Values](), list[Values]()), (list[int](), list[int]())
            for page in islice(pages, NewImage(variable, shape).page_count):
                for side, code in enumerate(page.tables):
                    stretches[side].append(page.tag(code).values)
                    places[side].append(page.entries[code][2])
            tables = SegmentTable(*(np.concatenate(own, dtype=own[0].dtype) for own in stretches))
            if (layout := variable.layout).flat:
                arrays[variable.name] = FlatArray(file, tables.offsets.item(0), shape, layout)
                continue
            level, is_exact = variable.storage.compression.level, new.contents.exact_levels
            elide = variable.native["is_sparse"]
            arrays[variable.name] = SegmentArray(
                file, shape, layout, tables, end, elide, level=level, exact_level=is_exact
            )
            self._tables += zip(tables, places, strict=True)

    def close(self) -> None:
        with self.file:
            for table, places in self._tables:
                for stretch, place in zip(table.reshape(len(places), -1), places, strict=True):
                    self.file.write(stretch.tobytes(), place)
