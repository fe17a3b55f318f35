"""The options that commands share, in the groups in which the help shows them."""

from collections.abc import Callable, Mapping
from typing import Any

import click

from arraysplit_cli import room
from arraysplit_cli.cli import completion, hints, values
from arraysplit_cli.cli.command import Option
from arraysplit_cli.cli.completion import offering
from arraysplit_cli.cli.values import Choice, at_least
from arraysplit_cli.formats import ARRAY_FORMATS
from arraysplit_cli.model.selections import selections
from arraysplit_cli.storage import locate, resolved, session

Given = Mapping[str, Any]
"""This has the value of each option of a command, by click's name for it."""


class _Path(click.Path):
    """A path or a URL. A file that cannot be read is no wrong call, so none is looked at."""

    def __init__(self, is_written: bool = False) -> None:
        super().__init__(readable=False)
        self._is_written = is_written

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        name = session.public_name(value)
        if self._is_written and name.startswith(("http://", "https://")):
            self.fail(f"{name} can only be read. Give a path, or the URL of a bucket", param, ctx)
        return name


def expand_patterns(
    context: click.Context, parameter: click.Parameter, paths: tuple[str, ...]
) -> tuple[str, ...]:
    """No shell can expand a * in the URL of a bucket, and none expands one in quotes."""

    def matches(path: str) -> list[str]:
        if "*" not in path or context.resilient_parsing:
            return [path]
        return locate(path).matches()

    return tuple(found for path in paths for found in matches(path))


def paths(metavar: str, required: bool = False) -> Callable[[Any], Callable[..., Any]]:
    """Add the argument that takes any number of paths."""
    return click.argument(
        "paths", nargs=-1, required=required, metavar=metavar, type=PATH, callback=expand_patterns
    )


def no_dash(context: click.Context, parameter: click.Parameter, output: str | None) -> str | None:
    if output == "-":
        raise click.UsageError("-o cannot be standard output. For a name that is a dash, give ./-")
    return output


def _none_for_zero(context: click.Context, parameter: click.Parameter, number: Any) -> Any:
    """A script may always give the default, which asks for nothing and so goes with anything."""
    return number or None


def _sign_nothing(context: click.Context, parameter: click.Parameter, is_given: bool) -> None:
    session.current().is_anonymous = is_given


def _cap(context: click.Context, parameter: click.Parameter, nbytes: int | None) -> int | None:
    room.current().cap = nbytes
    return nbytes


def _follow(context: click.Context, parameter: click.Parameter, folders: tuple[str, ...]) -> None:
    session.current().followed = tuple(map(resolved, folders))


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def exactly_one(given: Given, *names: str) -> str:
    """Return the one of these options that was given."""
    chosen = [name for name in names if given[name] is not None]
    if not chosen:
        raise click.UsageError(f"Give one of {', '.join(map(flag, names))}.")
    if len(flags := list(map(flag, chosen))) > 1:
        hint = hints.for_clash(*flags)
        raise click.UsageError(f"{' and '.join(flags)} exclude each other.{hint}")
    return chosen[0]


def axis(help: str) -> Option:
    return Option("-a, --axis AXIS", help, values.axes, once=True, shell_complete=_DIMENSIONS)


def _pattern(usage: str, help: str) -> Option:
    return Option(usage, help, multiple=True, shell_complete=offering(completion.arrays))


def _grid(usage: str, help: str) -> Option:
    words = offering("auto none", completion.dimensions)
    return Option(usage, help, values.grid, once=True, shell_complete=words)


PATH, WRITTEN_PATH = _Path(), _Path(is_written=True)
_DIMENSIONS = offering(completion.dimensions)
_DTYPES = offering(
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 bfloat16 float16 float32 float64"
)
PAD_MODES = Choice(
    *("constant", "edge", "wrap", "reflect", "symmetric"),
    *("minimum", "maximum", "mean", "median", "linear_ramp", "empty", "fill"),
)

OUTPUT_FILE = Option(
    "-o, --output FILE", "The file to write.", WRITTEN_PATH, required=True, callback=no_dash
)

DATASET = _pattern("-d, --dataset PATTERN", "Keep only these arrays, with their coordinates.")
ARRAYS = [
    DATASET,
    _pattern("--exclude PATTERN", "Leave these arrays out."),
    _pattern(
        "--copy PATTERN", "Keep these arrays whole. All three take globs, and may be repeated."
    ),
]
RENUMBER = Option("--renumber", "Number the joined --members from 0.", needs="--members")


def bindings(hidden: bool = False) -> list[Option]:
    return [
        Option(
            "--offsets OFFSETS:VALUES",
            "The first array holds the starts, ends, lengths or intervals of the rows in the "
            "second.",
            values.pair,
            multiple=True,
            hidden=hidden,
        ),
        Option(
            "--members PATTERN",
            "Treat each of these groups or arrays as one row, as in 'data/demo_*'.",
            hidden=hidden,
        ),
    ]


PICKING = [
    Option(
        "--dims NAMES",
        "Name the axes, as in z,y,x. For listed files, one name more makes a stack.",
        values.dims,
        once=True,
    ),
    Option(
        "--slice SLICES",
        "Keep a Python slice: 1000:5000 or ::10 on the --axis, or time=0:24,2=5: on others.",
        values.slices,
        multiple=True,
        shell_complete=_DIMENSIONS,
    ),
    Option(
        "--select NAME=VALUES",
        "Keep by coordinate: lat=30..60,time.month=12,1,2.",
        selections,
        multiple=True,
        shell_complete=_DIMENSIONS,
    ),
    Option("--nearest", "Let a single value of --select choose the nearest.", needs="--select"),
    Option(
        "--use-bounds/--no-use-bounds",
        "Date a record by the middle of its time bounds. Default: do, if it has any.",
    ),
    Option(
        "--take LIST|FILE",
        "Keep these indices, as in 0,5,7, or those or the mask in a .npy or a text file.",
        PATH,
        once=True,
    ),
]
SEED = Option("--seed N", "Seed the shuffle. Default: 0.", values.seed, needs="--shuffle")
SHUFFLING = [Option("--shuffle", "Put the rows in a random order, as split would."), SEED]
RECODING = [
    Option(
        "--unpack/--no-unpack",
        "Apply scale_factor and add_offset. Default: only for .npy, .npz and raw.",
    ),
    Option(
        "--cast [NAME=]DTYPE",
        "Convert the data, or one array. A value that does not fit fails the job.",
        values.casts,
        multiple=True,
        shell_complete=_DTYPES,
    ),
    Option(
        "--transpose AXES",
        "Reorder the axes, as in 0,3,1,2 or lat,lon,time. Cuts and pads count the new order.",
        values.order,
        once=True,
        shell_complete=_DIMENSIONS,
    ),
]

FILES_FROM = Option(
    "--files-from LIST",
    "Read file names from the lines of LIST, or of stdin if it is -.",
    PATH,
    once=True,
)
SORT = Option(
    "--sort/--no-sort",
    "Order the files by the numbers in their names, or as listed. Default: by coordinate.",
)
CHECK = Option(
    "--check/--no-check",
    "Demand checksums of the parts, or ignore them. Default: they must match any they have.",
)
LISTED_FILES = [
    Option(
        "--by-coords",
        "Order and place the files by their coordinates.",
        needs="--concat",
        excludes="--stack",
    ),
    Option(
        "--duplicates first|last",
        "Choose which file wins where coordinates repeat.",
        Choice("first", "last"),
        needs="--concat",
        excludes="--stack --blend --trim",
    ),
    Option(
        "--tolerance X",
        "Let arrays that are kept once differ by this fraction.",
        values.tolerance,
        callback=_none_for_zero,
        needs="--concat",
    ),
    Option(
        "--attributes first|drop",
        "Where attributes differ, keep the first file's, or leave them out.",
        Choice("first", "drop"),
        needs="--concat",
    ),
]
COMBINING = {
    "Inputs that differ": [
        Option(
            "--merge",
            "Put the inputs' different arrays into one file.",
            excludes="--axis --stack --by-coords --duplicates --blend --trim --label --match "
            "--members",
        ),
        Option(
            "--label NAME[=A,B,...]",
            "Record each input's label as NAME. Default: what differs in the files' names.",
            values.label,
            once=True,
            excludes="--blend",
        ),
        Option(
            "--match HOW",
            "Keep the union or intersection of AnnData's genes.",
            Choice("union", "intersection"),
        ),
    ],
    "Tiles and predictions": [
        Option(
            "--from DIR",
            "Take the values from DIR's files that are named as the parts, such as a model's.",
            PATH,
            once=True,
        ),
        Option(
            "--blend mean|linear",
            "Where tiles overlap, average them or cross-fade.",
            Choice("mean", "linear"),
            excludes="--stack",
        ),
        Option(
            "--trim K",
            "Drop K elements from each side of an input that faces another.",
            at_least(0, values.integer),
            callback=_none_for_zero,
            excludes="--stack",
        ),
    ],
}

PAD_DETAILS = [
    Option(
        "--value VALUE",
        "The constant in physical units, or BEFORE:AFTER, or one for each axis.",
        once=True,
    ),
    Option("--stat-length N", "Take a statistic of only N elements at each edge."),
    Option("--end-values VALUE", "End a linear_ramp here. Default: 0."),
    Option(
        "--reflect-type even|odd",
        "odd subtracts the reflection from twice the edge.",
        Choice("even", "odd"),
    ),
]

RAW = {
    "Files with no header": [
        Option(
            "--dtype DTYPE",
            "The type of the elements, such as uint16.",
            values.dtype,
            shell_complete=_DTYPES,
        ),
        Option("--shape LIST", "The shape, such as -1,768. Default: one axis.", values.shape),
        Option("--offset BYTES", "Skip this many bytes at the start.", at_least(0, values.size)),
    ]
}
STORAGE = {
    "Storage of the output (default: as the source)": [
        Option(
            "-f, --format FORMAT",
            f"{', '.join(ARRAY_FORMATS)}. netCDF-4 is hdf5.",
            Choice(*ARRAY_FORMATS, note="For netCDF-4, give hdf5."),
        ),
        Option("--zarr-format 2|3", "The version of Zarr.", Choice("2", "3")),
        _grid(
            "--chunks SHAPE",
            "As in 64,64 or time=-1,lat=10, where -1 is the whole axis. Or auto, or none.",
        ),
        _grid("--shards SHAPE", "The same, for Zarr 3's shards."),
        Option(
            "--compression NAME[:LEVEL]",
            "none, gzip, zstd, lz4, lzf, bzip2, blosc or blosc-zstd, as in gzip:4.",
            values.compression,
            shell_complete=offering(" ".join(values.LEVELS)),
        ),
    ]
}

LIMITS = [
    Option(
        "--fsync/--no-fsync",
        "Have the outputs on disk, so that they outlast a power cut. Default: do.",
        default=True,
    ),
    Option(
        "--max-memory SIZE",
        "Cap the memory of the process. Default: 128MiB a core, and at least 512MiB.",
        values.size,
        callback=_cap,
    ),
    Option(
        "-j, --jobs N",
        "Use N threads. Default: one for each usable core.",
        at_least(1, values.integer),
    ),
    Option(
        "--temp-dir DIR", "Keep temporary files here. Default: beside a local output.", WRITTEN_PATH
    ),
]
RUNNING = [
    Option("--dry-run", "Show the plan and write nothing."),
    Option("--force", "Replace earlier output."),
    Option("--resume", "Finish an interrupted job. It is always safe."),
    *LIMITS,
    Option("--backend cpu|gpu", "Rearrange the values there. Default: cpu.", Choice("cpu", "gpu")),
    Option("--device N", "Use this GPU. Default: 0.", at_least(0, values.integer)),
    Option(
        "--scheduler ADDRESS",
        "Run on Dask: a scheduler's address or file, or local.",
        shell_complete=offering("local"),
    ),
]

DEBUG = Option("--debug", "Show a traceback with an error.", expose_value=False)
EVERYWHERE = {
    "Links": [
        Option(
            "--follow DIR",
            "Let a source's links lead into DIR too. Default: only within the source's folder.",
            click.Path(exists=True, file_okay=False),
            multiple=True,
            expose_value=False,
            callback=_follow,
        )
    ],
    "URLs (s3://, gs://, az:// and http(s)://)": [
        Option(
            "--anonymous",
            "Sign no request, as for a public bucket.",
            expose_value=False,
            is_eager=True,
            callback=_sign_nothing,
        )
    ],
    "Reporting": [
        Option("--json", "Print the report as JSON."),
        Option("-q, --quiet", "Print only errors and warnings."),
        DEBUG,
    ],
}
SUBSET = "Which array (in this order)"
SEVERAL_ARRAYS, RAGGED = "Files with several arrays", "Ragged arrays and episodes"
