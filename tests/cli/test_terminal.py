import os
import pty
import subprocess
import sys
from pathlib import Path
from unittest import mock

import h5py
import pytest

from arraysplit_cli.engine.commit.output_files import SoleWriterFiles
from arraysplit_cli.engine.copy.transfer import Transfer
from arraysplit_cli.formats.chunked import CodedArray
from tests.support import COMMAND, ROOT, assert_same, load, numbered, refused, run, save, spawn

HOSTILE = "[red]a\x1b[31m\nb:smile:"
SPELLED = r"[red]a\x1b[31m\nb:smile:"


def test_users_text_stays_text():
    path = save(f"{HOSTILE}.h5", numbered(4))
    with h5py.File(path, "r+") as file:
        file["data"].attrs[HOSTILE] = HOSTILE
    assert run("info", path).out.count(SPELLED) == 3
    assert f"{SPELLED}-00001.h5" in run("split -n 2 --dry-run", path).out
    assert run("split -n 2", path).err.startswith(f"Split {SPELLED}.h5 into")
    assert SPELLED in refused("split -n 2", path)
    (described,) = run("info --json", path).json["files"]
    assert (described["path"], described["arrays"][0]["attributes"]) == (path, {HOSTILE: HOSTILE})
    run("join -o out.npy", f"{HOSTILE}-parts")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8():
    path = save(os.fsdecode(b"caf\xe9.npy"), numbered(4))
    assert spawn("split -n 2 -f hdf5 -o out", path).status == 0
    assert spawn("verify out").status == spawn("info", path).status == 0


def test_info_shows_the_storage_and_goes_on_past_a_bad_file():
    result = spawn("info missing.npy", ROOT / "sample_data/climate.nc")
    assert result.status == 1
    assert "tas  (time=36, lat=6, lon=12)  float32  10.1 KiB" in result.out
    assert "chunks (12, 6, 12), shuffle+gzip:4" in result.out


def test_a_closed_pipe_is_no_error():
    command = [*COMMAND, "split", "--shape", "20000", "--size", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def on_a_terminal(line, **environment):
    code = (
        "from arraysplit_cli.cli import main, terminal; terminal._BAR_DELAY_SECONDS = 0; main.run()"
    )
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | environment
    subprocess.run([sys.executable, "-c", code, *line.split()], stderr=theirs, env=environment)
    text = os.read(ours, 2**16).decode()
    os.close(ours), os.close(theirs)
    return text


def test_the_bar_and_colour_show_only_on_a_terminal():
    save("in.npy", numbered(1000, 1000))
    assert "/3.8 MiB" in on_a_terminal("split in.npy -n 2")
    assert "\x1b[" in on_a_terminal("split in.npy -n 2")
    assert "\x1b[" not in on_a_terminal("split in.npy -n 2", NO_COLOR="1")
    assert "\x1b" not in spawn("split in.npy -n 2 --force").err


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("split --help", {"numpy", "rich"}),
        ("split in.npy -n 2", {"h5py", "zarr", "rich", "dask", "fractions", "tempfile"}),
    ],
)
def test_only_what_a_job_needs_is_imported(line, unwanted):
    save("in.npy", numbered(4))
    imports = spawn(line, command=[sys.executable, "-X", "importtime", *COMMAND[1:]]).err
    imported = {text.rpartition("|")[2].strip() for text in imports.splitlines()}
    assert "click" in imported
    assert not imported & unwanted


def test_version():
    assert run("--version").out.startswith("arraysplit 0.")


def test_a_list_of_files_is_read_in_any_locale(monkeypatch):
    Path("list.txt").write_text(save("café.npy", numbered(4)), "utf-8-sig")
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    assert spawn("join --files-from list.txt -o out.npy").status == 0
    assert_same(load("out.npy"), numbered(4))


@pytest.mark.parametrize("output", ["out.h5", "out.zarr"])
def test_progress_counts_each_chunk_that_is_compressed(output):
    """The job is one task, so a count of finished tasks would stay at 0."""
    counts, transfers, start, encode = [], [], Transfer.__init__, CodedArray._encode

    def begin(self, *arguments):
        transfers.append(self)
        start(self, *arguments)

    def note(*arguments):
        counts.append(sum(transfer.routes.total() for transfer in transfers))
        return encode(*arguments)

    save("in.npy", values := numbered(60, 32))
    with (
        mock.patch.object(Transfer, "__init__", begin),
        mock.patch.object(CodedArray, "_encode", note),
    ):
        report = run(f"convert in.npy -o {output} --chunks 16,16 --compression gzip:6 -j 1 --json")
    assert counts[-7:] == [16 * 16 * 4 * n for n in range(1, 8)]
    assert sum(report.json["routes"].values()) == values.nbytes
    assert_same(load(output), values)


def test_progress_follows_the_compression_of_an_archive():
    """That begins only when all the values of a .npz are written."""
    counts, real = [], SoleWriterFiles._count_packed

    def note(self, nbytes):
        real(self, nbytes)
        counts.append(self.progress(values.nbytes))

    save("in.npy", values := numbered(64, 16))
    with (
        mock.patch.object(SoleWriterFiles, "_count_packed", note),
        mock.patch("arraysplit_cli.storage.base.File.block_bytes", 1024),
    ):
        run("convert in.npy -o out.npz --compression gzip")
    assert counts == [1024, 2048, 3072, 4096]
    assert_same(load("out.npz"), values)


@pytest.mark.parametrize("format", ["npz", "safetensors"])
def test_an_arrays_name_that_is_not_utf8(format):
    with h5py.File("in.h5", "w") as file:
        file[b"caf\xe9"] = numbered(4)
    assert "no UTF-8. Use --format hdf5." in refused(f"split in.h5 -n 2 -f {format}")
    run("split in.h5 -n 2 -f hdf5")
    assert_same(load("in-parts/in-00001.h5", b"caf\xe9"), numbered(4)[2:])
