"""Zarr 2 and 3, in a folder or, as a source, in a zip archive.

Metadata and the common codecs are handled here, since the zarr library takes half a second to
import and a millisecond for each chunk. It decodes the rest.
"""

from arraysplit_cli.formats.zarr.format import Zarr

FORMAT = Zarr()
