"""No output can be read by more people than its sources, or than the file that it replaces."""

import errno
import os
import stat
import struct
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.engine.spread import during_writing
from tests.engine.victim import in_stages
from tests.support import numbered, run, save, snapshot

VALUES = numbered(8, 4)
OTHER_GROUP = 4242
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root may give files to any group")


@pytest.fixture(autouse=True)
def source(in_own_folder):
    earlier = os.umask(0o022)
    save("in.npy", VALUES)
    yield
    os.umask(earlier)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def modes(path):
    """Return the modes of the files and of the folders, at and below a path."""
    paths = [path, *snapshot(path)]
    return tuple({mode(p) for p in paths if os.path.isdir(p) == kind} for kind in (False, True))


@pytest.mark.parametrize(
    ("own", "files", "folders"),
    [(0o600, 0o600, 0o700), (0o640, 0o640, 0o750), (0o604, 0o600, 0o700), (0o444, 0o644, 0o755)],
)
def test_outputs_are_as_private_as_their_source(own, files, folders):
    os.chmod("in.npy", own)
    run("split in.npy -n 2 --shuffle -f zarr -o out")
    assert modes("out") == ({files}, {folders})
    run("pad in.npy --width 1 -o padded.h5")
    run("join out -o again.npy")
    assert mode("padded.h5") == mode("again.npy") == files


def test_the_umask_still_counts():
    os.umask(0o077)
    run("join in.npy -o out.npy")
    assert mode("out.npy") == 0o600


@pytest.mark.parametrize("private", ["b.npy", "rows.npy", "c.zarr/c/1/0", "c.zarr"])
def test_the_most_private_of_all_that_is_read_counts(private):
    save("b.npy", VALUES), save("c.zarr", VALUES, chunks=(4, 4)), save("rows.npy", numbered(3))
    os.chmod(private, mode(private) & 0o700)
    run("join in.npy b.npy c.zarr --take rows.npy -o out.npy")
    assert mode("out.npy") == 0o600


def test_labels_of_one_source_make_the_parts_of_all_private():
    os.chmod(save("labels.h5", np.arange(8) % 2), 0o600)
    run("split in.npy labels.h5 --together --by data -o out")
    assert modes("out") == ({0o600}, {0o700})
    run("split in.npy labels.h5 --together -n 2 -o plain")
    assert mode("plain/in-00000.npy") == 0o644


def test_a_private_folder_counts_unless_the_output_lies_in_it_too():
    os.mkdir("home", 0o700)
    os.symlink(save("home/in.npy", VALUES), "link.npy")
    for source, output, expected in (
        ("home/in.npy", "home/out.npy", 0o644),
        ("home/in.npy", "out.npy", 0o600),
        ("link.npy", "linked.npy", 0o600),
    ):
        run(f"join {source} -o {output}")
        assert mode(output) == expected


def test_what_is_replaced_counts():
    run("split in.npy -n 3 -o out")
    os.chmod("out/in-00002.npy", 0o600)
    run("split in.npy -n 2 -o out --force")
    assert modes("out") == ({0o600}, {0o755})
    os.chmod(save("old.npy", VALUES), 0o640)
    run("join in.npy -o old.npy --force")
    assert mode("old.npy") == 0o640


@as_root
def test_another_group_gets_nothing():
    os.chown("in.npy", -1, OTHER_GROUP)
    os.chmod("in.npy", 0o640)
    run("join in.npy -o out.npy")
    assert mode("out.npy") == 0o600
    os.mkdir("team")
    os.chown("team", -1, OTHER_GROUP)
    os.chmod("team", 0o2775)
    run("split in.npy -n 2 -o team/out")
    assert modes("team/out") == ({0o640}, {0o2750})


def set_acl(path, name, group, others, named_group):
    """The entries are the owner, the file's group, a named group, the mask and the others."""
    entries = [
        (1, 7, -1),
        (4, group, -1),
        (8, named_group, OTHER_GROUP),
        (16, 7, -1),
        (32, others, -1),
    ]
    packed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{name}", packed)
    except (AttributeError, OSError):
        pytest.skip("the file system has no access control lists")


def test_the_mask_of_an_access_control_list_is_not_taken_for_the_group():
    set_acl("in.npy", "access", group=0, others=0, named_group=4)
    run("join in.npy -o out.npy")
    assert mode("out.npy") == 0o600


def test_a_default_list_opens_outputs_only_to_those_who_read_the_source():
    os.mkdir("team")
    set_acl("team", "default", group=5, others=0, named_group=5)
    os.chmod("in.npy", 0o640)
    run("join in.npy -o team/private.npy")
    assert mode("team/private.npy") == 0o600
    run(f"join {save('team/in.npy', VALUES)} -o team/shared.npy")
    assert mode("team/shared.npy") == mode("team/in.npy") == 0o660


@pytest.mark.parametrize("options", ["", "--temp-dir scratch", "--task 0/1"])
def test_unfinished_work_is_as_private(options):
    os.chmod(save("in.zarr", VALUES, chunks=(1, 4)), 0o700)
    seen = []
    look = during_writing(lambda: seen.extend(map(mode, Path().rglob(".arraysplit*"))))
    with in_stages(2), look:
        run(f"split in.zarr -n 1 --chunks 8,1 -o . {options}")
    assert set(seen) == {0o700} and len(seen) > ("scratch" in options)


def test_a_file_system_without_permissions_draws_a_warning():
    os.chmod("in.npy", 0o600)
    with mock.patch("os.chmod", side_effect=OSError(errno.EPERM, "Operation not permitted")):
        (warning,) = run("join in.npy -o out.npy --json").json["warnings"]
    assert "permissions cannot be set" in warning
