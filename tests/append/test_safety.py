"""No kill, failure or second append loses a record."""

import errno
import os
import random
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest
import xarray

from arraysplit_cli.commands import append as command
from arraysplit_cli.engine.commit.folder import staging
from tests.append.days import KINDS, days, days_in, hidden, opened, path_of
from tests.engine.test_kills import victim
from tests.support import COMMAND, attempt, quick_only, run

pytestmark = pytest.mark.filterwarnings("ignore")


def kill_appends(kind, kills, seed):
    """Each call but the first follows a kill, or a call that had other inputs."""
    line, path, choose = f"join --append {KINDS[kind]}", path_of(kind), random.Random(seed)
    run(line, days(0, 1, 2))
    held, day = [0, 1, 2], 3
    while kills:
        options = choose.choice(["", "", "--select lon=0..40"])
        steps = int(victim(f"{line} {options} {days(day)}", 0).out)
        held.append(day)
        # Most steps delete the old archive, and the delicate ones come before those.
        step = choose.randint(1, steps * 2 // 3 if choose.random() < 0.7 else steps)
        status = victim(f"{line} {options} {days(day + 1)}", step).status
        assert status in (-9, 0)
        kills -= status == -9
        if os.path.exists(path) or "VICTIM_CANNOT_SWAP" not in os.environ:
            assert days_in(path) in (held, [*held, day + 1])
        run(line, days(day + 2))
        assert days_in(path) in ([*held, day + 2], [*held, day + 1, day + 2])
        run(line, days(day + 1))
        held, day = [*held, day + 1, day + 2], day + 3
        assert days_in(path) == held and not hidden()


def test_a_few_kills_lose_nothing():
    kill_appends("zarr2", 2, seed=0)


@pytest.mark.heavy
@pytest.mark.parametrize("kind", KINDS)
def test_fifty_kills_lose_nothing(kind):
    kill_appends(kind, 10, seed=kind)


@pytest.mark.parametrize("swaps", quick_only([True, False]))
def test_kills_at_the_renames(swaps, monkeypatch):
    if not swaps:
        monkeypatch.setenv("VICTIM_CANNOT_SWAP", "1")
    line = f"join --append {KINDS['zarr2']}"
    run(line, days(0, 1))
    shutil.move("archive.zarr", "first.zarr")

    def is_old_after_kill(step):
        shutil.rmtree("archive.zarr", ignore_errors=True)
        shutil.copytree("first.zarr", "archive.zarr")
        victim(f"{line} {days(2)}", step)
        found = days_in("archive.zarr") if os.path.exists("archive.zarr") else None
        seen.append(found)
        run(line, days(3))
        assert days_in("archive.zarr") == [*(found or [0, 1, 2]), 3] and not hidden()
        return found == [0, 1]

    seen, low, high = [], 0, 128
    while high - low > 1:  # This ends at the two kills on either side of the change.
        middle = (low + high) // 2
        low, high = (middle, high) if is_old_after_kill(middle) else (low, middle)
    assert [0, 1] in seen and [0, 1, 2] in seen and (None in seen) != swaps


def test_a_failure_between_two_renames_still_leaves_an_archive():
    run(line := f"join --append {KINDS['zarr3']}", days(0))
    rename, failures = os.rename, [OSError(errno.EIO, "failed")] * 2

    def failing(old, new):
        if os.path.basename(new) == "archive.zarr" and failures:
            raise failures.pop()
        rename(old, new)

    with mock.patch.object(staging, "_exchange", return_value=False):
        with mock.patch("os.rename", failing):
            assert attempt(line, days(1)).status == 1
        assert "--append" in attempt(f"{line} --dry-run", days(2)).err
        run(line, days(2))
    assert days_in("archive.zarr") == [0, 1, 2] and not hidden()


@pytest.mark.parametrize("kind", quick_only(KINDS, "zarr3"))
def test_appends_at_once_take_turns(kind):
    lines = [[*COMMAND, "join", "--append", *KINDS[kind].split(), days(n)] for n in range(4)]
    processes = [subprocess.Popen(line, stderr=subprocess.PIPE, text=True) for line in lines]
    for process in processes:
        assert (process.communicate(timeout=120)[1], process.returncode) == (mock.ANY, 0)
    assert days_in(path_of(kind)) == [0, 1, 2, 3] and not hidden()


def test_an_append_that_comes_while_the_archive_is_read_waits():
    run(line := f"join --append {KINDS['zarr3']}", days(0))
    joined_to, others = command.joined_to, []

    def with_a_rival(*arguments):
        others.append(subprocess.Popen([*COMMAND, *line.split(), days(2)], stderr=subprocess.PIPE))
        assert b"so this one waits" in others[0].stderr.readline()
        return joined_to(*arguments)

    with mock.patch.object(command, "joined_to", with_a_rival):
        run(line, days(1))
    others[0].communicate(timeout=120)
    assert others[0].returncode == 0 and days_in("archive.zarr") == [0, 1, 2]


@pytest.mark.parametrize("moment", ["joined_to", "write_file"])
def test_what_another_program_adds_meanwhile_is_not_lost(moment):
    run(line := f"join --append {KINDS['zarr2']}", days(0))
    step = getattr(command, moment)

    def with_xarray(*arguments):
        result = step(*arguments) if moment == "joined_to" else None
        xarray.Dataset.to_zarr(opened(days(1)), "archive.zarr", append_dim="time")
        return result or step(*arguments)

    with mock.patch.object(command, moment, with_xarray):
        assert "changed while" in attempt(line, days(2)).err
    assert opened("archive.zarr").sizes["time"] == 4


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anything")
def test_a_write_protected_archive_is_refused():
    run(line := f"join --append {KINDS['netcdf4']}", days(0))
    Path("archive.nc").chmod(0o444)
    assert "write-protected" in attempt(line, days(1)).err
