"""The attributes that speak of an axis, or of what values mean. A new field is a few rows."""

import re
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from arraysplit_cli.conventions import calibration
from arraysplit_cli.conventions.attributes import axes, edits
from arraysplit_cli.conventions.attributes.axes import counting, numbered, of_grid, of_kind
from arraysplit_cli.conventions.georeference import GCPS, GDAL_TRANSFORM, OF_PLACE, RPC
from arraysplit_cli.model.contents import Attributes


class Meaning(Enum):
    """It tells what a join does where its inputs differ in an attribute."""

    ORIGIN = auto()
    """Each input must lie where the one before it ends."""
    START = auto()
    """The first input's holds, since nothing tells where an input ends."""
    STEP = auto()
    """The inputs must agree."""
    COUNT = auto()
    """It is set anew."""
    EXTENT = auto()
    """The widest holds, or else it is left out."""
    IDENTITY = auto()
    """It is left out."""
    LABELS = auto()
    """It has an entry for each index, so those of the inputs follow each other."""


class Row(NamedTuple):
    keys: str
    """This pattern matches the attribute's name."""
    role: Meaning
    axes: axes.Finder
    edit: Callable[[Any, edits.Moves, Attributes], Any] = edits.left_out
    fits_scalars: bool = False
    """Whether an array of one number may stand for the attribute."""

    def knows(self, key: str) -> bool:
        """To compile a pattern for each plain name would slow the start of every job."""
        return key == self.keys if self.keys.isidentifier() else bool(re.fullmatch(self.keys, key))


ORIGIN, START, STEP, COUNT, EXTENT, IDENTITY, LABELS = Meaning
_RATE = "(?i:sampl(e|ing)_?(rate|freq(uency)?)|fs|sfreq|srate)"
_START = "(?i:start(ing)?_?time|time_?start|t_?start|t_?0|first_?time(stamp)?)"
_TIME, _LAT, _LON, _VERTICAL = (of_kind(kind) for kind in ("time", "lat", "lon", "vertical"))
_WEST_EAST, _SOUTH_NORTH = "dimension west_east", "dimension south_north"
_WRF_SIZE = "(GRID_DIMENSION|PATCH_END_(UN)?STAG)"


def _series(start: str, step: str, axis: int) -> tuple[Row, Row]:
    edit = partial(edits.start_by, step=step)
    return (
        Row(start, ORIGIN, numbered(axis, step), edit),
        Row(step, STEP, numbered(axis, start), edits.signed_step),
    )


def _calibrated(letter: str, keys: calibration.AxisKeys) -> tuple[Row, ...]:
    finder = axes.of_image(letter)
    return (
        Row(keys.step, STEP, finder, edits.pixel_size),
        Row(keys.unit, STEP, finder, edits.unit),
        Row(keys.origin, START if letter == "t" else ORIGIN, finder, partial(edits.position, keys)),
    )


TABLE = (
    # Rasters: GDAL, GeoZarr and STAC.
    Row(GDAL_TRANSFORM, ORIGIN, axes.of_affine, edits.gdal_affine),
    Row("(spatial|proj):transform", ORIGIN, axes.of_affine, edits.affine),
    Row("(spatial|proj):shape", COUNT, counting(axes.of_map), edits.lengths),
    Row("(spatial|proj):(bbox|geometry|centroid)", EXTENT, axes.of_map),
    Row(GCPS, ORIGIN, axes.of_map, edits.control_points),
    Row(RPC, ORIGIN, axes.of_map, edits.polynomials),
    Row("TILING_SCHEME::.*", EXTENT, axes.of_map),
    # TIFF's own tags, and what GDAL says of each band.
    Row("TIFFTAG_XRESOLUTION", STEP, axes.of_map_axis(1), edits.fraction_per_unit),
    Row("TIFFTAG_YRESOLUTION", STEP, axes.of_map_axis(0), edits.fraction_per_unit),
    Row("band:STATISTICS_.*", EXTENT, axes.of_array),
    Row("band:.*", LABELS, axes.of_bands, edits.picked),
    # Microscopy: OME and ImageJ.
    *(row for letter, keys in calibration.KEYS.items() for row in _calibrated(letter, keys)),
    Row(f"{calibration.WHOLE_XML}|imagej:(labels|roi|overlays)", EXTENT, of_kind("any")),
    # Volumes: funlib, CellMap and Fiji.
    Row("offset", ORIGIN, axes.of_voxels, edits.offsets),
    Row("resolution|voxel_size|element_size_um", STEP, axes.of_voxels, edits.steps),
    # The meshes of openPMD, and the range of CfRadial.
    Row("gridGlobalOffset", ORIGIN, axes.of_mesh, edits.offsets),
    Row("gridSpacing", STEP, axes.of_mesh, edits.steps),
    *_series("meters_to_center_of_first_gate", "meters_between_gates", 0),
    # Recordings: NWB, filterbanks, LIGO and GWpy, and then any other.
    Row("starting_time", ORIGIN, axes.of_time_series, edits.start_by_rate, fits_scalars=True),
    Row("rate", STEP, axes.of_time_series, edits.rate),
    *_series("fch1", "foff", -1),
    Row("tstart", ORIGIN, numbered(0, "tsamp"), edits.start_in_days),
    Row("tsamp", STEP, numbered(0), edits.steps),
    Row("nchans", COUNT, counting(numbered(-1)), edits.lengths),
    Row("nifs", COUNT, counting(numbered(-2)), edits.lengths),
    *_series("Xstart", "Xspacing", 0),
    *_series("x0", "dx", 0),
    Row(_START, START, axes.of_sampled(_RATE), edits.kept_from_the_start),
    Row(_RATE, STEP, axes.of_recording, edits.even_rate),
    # Climate: ACDD, GHRSST, MERRA-2, GRIB and WRF.
    Row("actual_(range|min|max)", EXTENT, axes.of_array),
    Row("time_coverage_(start|end|duration)|(start|stop)_time|TemporalRange", EXTENT, _TIME),
    Row("Range(Beginning|Ending)(Date|Time)", EXTENT, _TIME),
    Row("geospatial_lat_(min|max)|(?i:(north|south)ernmost_?(latitude|northing))", EXTENT, _LAT),
    Row("geospatial_lon_(min|max)|(?i:(east|west)ernmost_?(longitude|easting))", EXTENT, _LON),
    Row("geospatial_vertical_(min|max)", EXTENT, _VERTICAL),
    Row(r"geospatial_bounds|GRIB_\w+GridPointInDegrees", EXTENT, of_kind("lat", "lon")),
    Row("time_coverage_resolution", EXTENT, _TIME, edits.kept_without_steps),
    Row("geospatial_lat_resolution|LatitudeResolution", EXTENT, _LAT, edits.kept_without_steps),
    Row("geospatial_lon_resolution|LongitudeResolution", EXTENT, _LON, edits.kept_without_steps),
    Row("geospatial_vertical_resolution", EXTENT, _VERTICAL, edits.kept_without_steps),
    Row("GRIB_Nx", COUNT, counting(of_grid(1)), edits.lengths),
    Row("GRIB_Ny", COUNT, counting(of_grid(0)), edits.lengths),
    Row("GRIB_numberOfPoints", COUNT, axes.of_points, edits.product),
    Row("GRIB_(N[xy]|numberOfPoints)", EXTENT, of_kind("lat", "lon")),
    Row("GRIB_iDirectionIncrementInDegrees", STEP, of_grid(1), edits.steps),
    Row("GRIB_jDirectionIncrementInDegrees", STEP, of_grid(0), edits.steps),
    *(
        Row(f"{name.upper().replace('_', '-')}_{_WRF_SIZE}", role, finder, edit)
        for name in ("west_east", "south_north", "bottom_top")
        for role, finder, edit in (
            (COUNT, counting(of_kind(f"dimension {name}"), 1), edits.lengths),
            (EXTENT, of_kind(f"dimension {name}"), edits.left_out),
        )
    ),
    Row("CEN_L(AT|ON)", EXTENT, of_kind(_WEST_EAST, _SOUTH_NORTH)),
    # Any field. PyTables' NROWS is its format's to keep true.
    Row("shape", COUNT, axes.of_shape, edits.lengths),
    Row(f"(?!NROWS)(?i:{axes.ANY_COUNT})", COUNT, axes.counted, edits.lengths, fits_scalars=True),
    Row("tracking_id|uuid", IDENTITY, of_kind("any")),
)
"""Of the rows that know a name, the first whose axes are found holds."""

_CRS = "crs|crs_wkt|spatial_ref|proj4(text|_?string)?|epsg(_code)?|proj:(code|epsg|wkt2|projjson)"
PLACE = re.compile("|".join([_CRS, *OF_PLACE, "spatial:dimensions|grid_mapping|coordinates"]), re.I)
"""Besides the origins and steps of the table, these say where values lie and not what they are."""

MEANING = (
    rf"(?i)units?|standard_name|flag_(values|masks|meanings)|gain|conversion|rate|{_RATE}"
    rf"|{_CRS}"
    r"|grid_mapping_name|MAP_PROJ|(channel|class|label|feature|column)_?names|ch_names|ordered"
    r"|colormap|band:(scale|offset|unittype)|spatial:registration|imagej:(cf|c\d|vunit)"
)
"""These say what values mean, so the inputs of a join that have one must agree in it."""

_MADE, _WHEN = "(creat|modif|produc|issu|process)", "(date|time)"
OF_THE_FIRST = (
    r"(?i)_.*|NROWS|object_id|.*history.*|(last_)?(created|modified)(_at|_on)?|column-order"
    r"|na-value|geotiff:keys"
    rf"|{_WHEN}_?{_MADE}.*|.*{_MADE}[a-z]*_?{_WHEN}.*"
    r"|coordinates|bounds|grid_mapping|ancillary_variables|cell_measures|formula_terms"
)
"""These say how and when a file was made, or how its arrays are laid out. A join keeps them."""
