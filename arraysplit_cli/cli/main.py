"""The entry point: commands, signals, errors and exit codes."""

import gc
import os
import sys
from collections import UserDict
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

import click

from arraysplit_cli import room
from arraysplit_cli.cli import hints, options, signals, terminal
from arraysplit_cli.errors import Refusal
from arraysplit_cli.storage import session

INTERRUPTED = 130
_RECYCLED_BYTES = 4 * 2**20


class _Commands(UserDict[str, Any]):
    """A command is imported only when it is asked for, since making its options takes time."""

    def __getitem__(self, name: str) -> click.Command:
        if name not in self:
            raise KeyError(name)
        command: click.Command = import_module(f"{__package__}.{name}").command
        return command


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if (words := hints.JOBS_WITHOUT_A_COMMAND.get(args[0])) and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. For that job, run '{ctx.info_name} {words}'.")
        return super().resolve_command(ctx, args)


@click.group(
    cls=_Program,
    params=[options.DEBUG],
    commands=_Commands(dict.fromkeys(("info", "split", "join", "convert", "pad", "verify"))),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="""\b
Examples:
  arraysplit info climate.nc
  arraysplit split readings.npy --sections 8
  arraysplit verify readings-parts
  arraysplit join readings-parts -o again.npy

'arraysplit COMMAND -h' shows a command's common options, and --help shows all.

Exit codes: 0 done, 1 the data or the system said no, 2 a wrong call, 130 interrupted.""",
)
@click.version_option(package_name="arraysplit", message="%(prog)s %(version)s")
def arraysplit() -> None:
    """Split, join and pad .npy, .npz, HDF5, netCDF, Zarr, TIFF and safetensors arrays that are too
    large for memory, by NumPy's rules. They may be files, or objects in a bucket."""


def main(arguments: Sequence[str]) -> int:
    notes: Sequence[str] = ()
    session.begin(session.Session())
    room.begin()
    try:
        return arraysplit.main(arguments, "arraysplit", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
        if not message.endswith((".", "?", "?)")):
            message += "."
        if context := getattr(error, "ctx", None):
            message += f" See '{context.command_path} --help'."
    except (click.Abort, KeyboardInterrupt):
        message, status = "interrupted.", INTERRUPTED
        if any(name in arguments for name in ("split", "join", "convert", "pad")):
            message += " Run the same command with --resume to finish."
    except Exception as error:
        if "--debug" in arguments:
            import traceback

            traceback.print_exc()
        message, notes = _explained(error), getattr(error, "__notes__", ())
        status = error.exit_code if isinstance(error, Refusal) else 1
    if "--json" in arguments:  # The options may be what could not be parsed.
        terminal.emit_json({}, " ".join([message, *notes]))
    terminal.error(message)
    for note in notes:
        terminal.say(note)
    return status


def _explained(error: Exception) -> str:
    if isinstance(error, Refusal | OSError | room.NoRoom):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory. Try a lower --max-memory, or fewer --jobs."
    return (
        f"unexpected {type(error).__name__}: {error}. Please report it, with the output of --debug."
    )


def run() -> NoReturn:
    # NumPy's BLAS would start a thread for each core, and is never used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)  # Boxes and pieces come by the million, and make no cycles.
    # Once glibc has freed a block this large, it keeps smaller ones for reuse. Otherwise every
    # chunk's buffers would go back to the system, and be faulted in again.
    bytes(_RECYCLED_BYTES)
    signals.handle_signals()
    status = main(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    # There is no teardown, as it takes time, and HDF5's can crash after a failed write.
    os._exit(status)
