"""The options that commands share, with their headings in the help."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import click

from arraysplit_cli import room
from arraysplit_cli.cli import completion, values
from arraysplit_cli.cli.completion import offering
from arraysplit_cli.cli.help import Option
from arraysplit_cli.cli.values import Parsed
from arraysplit_cli.formats import ARRAY_FORMATS
from arraysplit_cli.model.selections import selections
from arraysplit_cli.storage import locate, resolved, session

F = TypeVar("F", bound=Callable[..., Any])
Given = Mapping[str, Any]
Decorator = Callable[[Any], Any]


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


def paths(metavar: str, required: bool = False) -> Decorator:
    """Return the argument that takes any number of paths."""
    return click.argument(
        "paths", nargs=-1, required=required, metavar=metavar, type=PATH, callback=expand_patterns
    )


def _only_one(context: click.Context, parameter: click.Parameter, given: tuple[Any, ...]) -> Any:
    """Other options add up when they are repeated, so a user may expect that of this one."""
    if any(value != given[-1] for value in given) and not context.resilient_parsing:
        how = "" if parameter.type is PATH else " Several values go in one list, with commas."
        raise click.UsageError(f"{parameter.opts[-1]} is given more than once.{how}")
    return given[-1] if given else None


ONCE: Given = {"multiple": True, "callback": _only_one}


def _sign_nothing(context: click.Context, parameter: click.Parameter, is_given: bool) -> None:
    session.current().is_anonymous = is_given


def _cap(context: click.Context, parameter: click.Parameter, nbytes: int | None) -> int | None:
    room.current().cap = nbytes
    return nbytes


def _follow(context: click.Context, parameter: click.Parameter, folders: tuple[str, ...]) -> None:
    session.current().followed = tuple(map(resolved, folders))


PATH, WRITTEN_PATH = _Path(), _Path(is_written=True)
PAD_MODES = values.choice(
    "constant",
    "edge",
    "wrap",
    "reflect",
    "symmetric",
    "minimum",
    "maximum",
    "mean",
    "median",
    "linear_ramp",
    "empty",
    "fill",
)


def under(heading: str) -> Callable[..., Decorator]:
    return partial(click.option, cls=Option, heading=heading)


def together(*decorators: Decorator) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def numbers(least: int | None = None, empty: bool = False) -> Parsed:
    return Parsed("list", partial(values.integers, least=least, empty=empty))


def axis(option: Callable[..., Decorator], help: str) -> Decorator:
    """Return --axis. `option` comes from `under`, and so chooses its heading."""
    axes, names = Parsed("axis", values.axes), offering(completion.dimensions)
    return option("-a", "--axis", type=axes, shell_complete=names, help=help, **ONCE)


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def exactly_one(given: Given, *names: str) -> str:
    """Return the one of these options that was given."""
    chosen = [name for name in names if given[name] is not None]
    if len(chosen) != 1:
        flags = list(map(flag, chosen or names))
        message = (
            f"{' and '.join(flags)} exclude each other."
            if chosen
            else f"Give one of {', '.join(flags)}."
        )
        raise click.UsageError(message)
    return chosen[0]


_arrays = partial(
    under("Files with several arrays"),
    multiple=True,
    metavar="PATTERN",
    shell_complete=offering(completion.arrays),
)
_tied = under("Ragged arrays and episodes")
dataset = _arrays("-d", "--dataset", help="Keep only these arrays, with their coordinates.")
arrays = together(
    dataset,
    _arrays("--exclude", help="Leave these arrays out."),
    _arrays("--copy", help="Keep these arrays whole. All three take globs, and may be repeated."),
)


def bindings(hidden: bool = False) -> Decorator:
    return together(
        _tied(
            "--offsets",
            type=Parsed("offsets:values", values.pair),
            multiple=True,
            hidden=hidden,
            help="The first array holds the starts, ends, lengths or intervals of the rows in "
            "the second.",
        ),
        _tied(
            "--members",
            metavar="PATTERN",
            hidden=hidden,
            help="Treat each of these groups or arrays as one row, as in 'data/demo_*'.",
        ),
    )


renumber = _tied("--renumber", is_flag=True, help="Number the joined --members from 0.")

_subset = under("Which array (in this order)")
_picking = together(
    _subset(
        "--dims",
        type=Parsed("names", values.dims),
        **ONCE,
        help="Name the axes, as in z,y,x. For listed files, one name more makes a stack.",
    ),
    _subset(
        "--slice",
        type=Parsed("slices", values.slices),
        multiple=True,
        help="Keep a Python slice: 1000:5000 or ::10 on the --axis, or time=0:24,2=5: on others.",
    ),
    _subset(
        "--select",
        type=Parsed("name=values", selections),
        multiple=True,
        shell_complete=offering(completion.dimensions),
        help="Keep by coordinate: lat=30..60,time.month=12,1,2.",
    ),
    _subset("--nearest", is_flag=True, help="Let a single value of --select choose the nearest."),
    _subset(
        "--use-bounds/--no-use-bounds",
        default=None,
        help="Date a record by the middle of its time bounds. Default: do, if it has any.",
    ),
    _subset(
        "--take",
        type=PATH,
        metavar="LIST|FILE",
        **ONCE,
        help="Keep these indices, as in 0,5,7, or those or the mask in a .npy or a text file.",
    ),
)
_recoding = together(
    _subset(
        "--unpack/--no-unpack",
        default=None,
        help="Apply scale_factor and add_offset. Default: only for .npy, .npz and raw.",
    ),
    _subset(
        "--cast",
        type=Parsed("[name=]dtype", values.casts),
        multiple=True,
        help="Convert the data, or one array. A value that does not fit fails the job.",
    ),
    _subset(
        "--transpose",
        type=Parsed("axes", values.order),
        shell_complete=offering(completion.dimensions),
        **ONCE,
        help="Reorder the axes, as in 0,3,1,2 or lat,lon,time. Cuts and pads count the new order.",
    ),
)
subset = together(_picking, _recoding)
subset_and_shuffle = together(
    _picking,
    _subset("--shuffle", is_flag=True, help="Put the rows in a random order, as split would."),
    _subset("--seed", type=Parsed("n", values.seed), help="Seed the shuffle. Default: 0."),
    _recoding,
)

_raw = under("Files with no header")
raw = together(
    _raw(
        "--dtype",
        type=Parsed("dtype", values.dtype),
        help="The type of the elements, such as uint16.",
    ),
    _raw(
        "--shape",
        type=numbers(-1, empty=True),
        help="The shape, such as -1,768. Default: one axis.",
    ),
    _raw(
        "--offset",
        type=Parsed("bytes", partial(values.size, least=0)),
        help="Skip this many bytes at the start.",
    ),
)


def files_from(option: Callable[..., Decorator]) -> Decorator:
    help = "Read file names from the lines of LIST, or of stdin if it is -."
    return option("--files-from", type=PATH, metavar="LIST", help=help, **ONCE)


def sort(option: Callable[..., Decorator]) -> Decorator:
    help = "Order the files by the numbers in their names, or as listed. Default: by coordinate."
    return option("--sort/--no-sort", default=None, help=help)


def check(option: Callable[..., Decorator]) -> Decorator:
    help = "Demand checksums of the parts, or ignore them. Default: they must match any they have."
    return option("--check/--no-check", default=None, help=help)


OF_LISTED_FILES = "by_coords", "duplicates", "tolerance", "attributes"


def coordinates(option: Callable[..., Decorator]) -> Decorator:
    """These options say how listed files are taken as one."""
    return together(
        option("--by-coords", is_flag=True, help="Order and place the files by their coordinates."),
        option(
            "--duplicates",
            type=values.choice("first", "last"),
            help="Choose which file wins where coordinates repeat.",
        ),
        option(
            "--tolerance",
            type=Parsed("x", values.tolerance),
            help="Let arrays that are kept once differ by this fraction.",
        ),
        option(
            "--attributes",
            type=values.choice("first", "drop"),
            help="Where attributes differ, keep the first file's, or leave them out.",
        ),
    )


_tiles = under("Tiles and predictions")
stitching = together(
    _tiles(
        "--from",
        "predictions",
        type=PATH,
        metavar="DIR",
        help="Take the values from DIR's files that are named as the parts, such as a model's.",
        **ONCE,
    ),
    _tiles(
        "--blend",
        type=values.choice("mean", "linear"),
        help="Where tiles overlap, average them, or fade from one to the next.",
    ),
    _tiles(
        "--trim",
        type=click.IntRange(0),
        metavar="K",
        help="Drop K elements from each side of an input that faces another.",
    ),
)


def exclude_each_other(given: Given, *pairs: tuple[str, str], why: str = "") -> None:
    for pair in pairs:
        if all(given[name] is not None and given[name] is not False for name in pair):
            raise click.UsageError(f"{flag(pair[0])} and {flag(pair[1])} exclude each other{why}.")


def no_dash(context: click.Context, parameter: click.Parameter, output: str | None) -> str | None:
    if output == "-":
        raise click.UsageError("-o cannot be standard output. For a name that is a dash, give ./-")
    return output


output_file = under("Output")(
    "-o",
    "--output",
    required=True,
    type=WRITTEN_PATH,
    metavar="FILE",
    callback=no_dash,
    help="The file to write.",
)

_storage = under("Storage of the output (default: as the source)")
storage = together(
    _storage(
        "-f",
        "--format",
        type=values.choice(*ARRAY_FORMATS, note="For netCDF-4, give hdf5."),
        metavar="FORMAT",
        help=f"{', '.join(ARRAY_FORMATS)}. netCDF-4 is hdf5.",
    ),
    _storage("--zarr-format", type=values.choice("2", "3"), help="The version of Zarr."),
    _storage(
        "--chunks",
        type=Parsed("shape", values.grid),
        help="As in 64,64 or time=-1,lat=10, where -1 is the whole axis. Or auto, or none.",
        **ONCE,
    ),
    _storage(
        "--shards",
        type=Parsed("shape", values.grid),
        help="The same, for Zarr 3's shards.",
        **ONCE,
    ),
    _storage(
        "--compression",
        type=Parsed("name[:level]", values.compression),
        shell_complete=offering(lambda context: values.LEVELS),
        help="none, gzip, zstd, lz4, lzf, bzip2, blosc or blosc-zstd, as in gzip:4.",
    ),
)

_running = under("Running")
limits = together(
    _running(
        "--max-memory",
        type=Parsed("size", values.size),
        callback=_cap,
        help="Cap the memory of the process. Default: 128MiB a core, and at least 512MiB.",
    ),
    _running(
        "-j",
        "--jobs",
        type=Parsed("n", partial(values.integer, least=1)),
        help="Use N threads. Default: one for each usable core.",
    ),
    _running(
        "--temp-dir",
        type=WRITTEN_PATH,
        metavar="DIR",
        help="Keep temporary files here. Default: beside a local output.",
    ),
)
fsync = _running(
    "--fsync/--no-fsync",
    default=True,
    help="Have the outputs on disk, so that they outlast a power cut. Default: do.",
)
running = together(
    _running("--dry-run", is_flag=True, help="Show the plan and write nothing."),
    _running("--force", is_flag=True, help="Replace earlier output."),
    _running(
        "--resume", is_flag=True, help="Finish an interrupted job. It is always safe to give."
    ),
    fsync,
    limits,
    _running(
        "--backend",
        type=values.choice("cpu", "gpu"),
        default="cpu",
        help="Rearrange the values there. Default: cpu.",
    ),
    _running(
        "--device",
        type=Parsed("n", partial(values.integer, least=0)),
        help="Use this GPU. Default: 0.",
    ),
    _running(
        "--scheduler",
        metavar="ADDRESS",
        help="Run on Dask: a scheduler's address or file, or local.",
    ),
)

debug = click.option(
    "--debug", is_flag=True, expose_value=False, help="Show a traceback with an error."
)
reporting = together(
    under("Links")(
        "--follow",
        type=click.Path(exists=True, file_okay=False),
        metavar="DIR",
        multiple=True,
        expose_value=False,
        callback=_follow,
        help="Let a source's links lead into DIR too. Default: only within the source's folder.",
    ),
    under("URLs (s3://, gs://, az:// and http(s)://)")(
        "--anonymous",
        is_flag=True,
        expose_value=False,
        is_eager=True,
        callback=_sign_nothing,
        help="Sign no request, as for a public bucket.",
    ),
    click.option("--json", is_flag=True, help="Print the report as JSON."),
    click.option("-q", "--quiet", is_flag=True, help="Print only errors and warnings."),
    debug,
)
writing = together(raw, storage, running, reporting)

_pad = under("Padding")
pad_details = together(
    _pad(
        "--value",
        metavar="VALUE",
        **ONCE,
        help="The constant in physical units, or BEFORE:AFTER, or one for each axis.",
    ),
    _pad("--stat-length", metavar="N", help="Take a statistic of only N elements at each edge."),
    _pad("--end-values", metavar="VALUE", help="End a linear_ramp here. Default: 0."),
    _pad(
        "--reflect-type",
        type=values.choice("even", "odd"),
        help="odd subtracts the reflection from twice the edge.",
    ),
)
