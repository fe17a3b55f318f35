"""Where a message suggests an option, taking it gives a file that opens and holds the right values.

Those that take more than an awkward file are in test_systems.py, or in the tests of their subject.
"""

import re
from pathlib import Path

import anndata
import netCDF4
import numpy as np
import pytest
import xarray
from ome_zarr_models import open_ome_zarr
from zarr import open_group

from tests.pairs.files import arrays_in
from tests.support import attempt, load, parts_of, refused, run
from tests.ways_out.inputs import BIG_ENDIAN, BOTTOM, DATA, NESTED, TOP, make, netcdf

pytestmark = pytest.mark.filterwarnings("ignore")


def ways(line, said, *changes, gives=DATA, array="data", axis=0):
    """`line` draws a message that contains `said`. A change is words to add, or `OLD => NEW`.

    The outputs' `array`, joined on `axis`, must then equal `gives`.
    """
    return [
        pytest.param(line, said, change, array, axis, gives, id=f"{line}: {change}")
        for change in changes
    ]


def holed(values, fill):
    return np.concatenate([values, np.full_like(values, fill)])


CELLS, LEVEL = {"array": "X"}, {"array": "0"}
MASKED = np.where(DATA == 16, netCDF4.default_fillvals["i2"], DATA)
BORDERED = np.pad(DATA, 1, constant_values=-1)
CALLS = [
    *ways("split in.npy --size 1kB", "use --max-bytes", "--size => --max-bytes"),
    *ways("split in.npy -n 2,1", "name its axes", "--axis 0,1"),
    *ways("split in.npy -n 3 --exact", "Drop --exact", "--exact =>"),
    *ways("split in.npy --size 3 --exact", "Drop --exact", "--exact =>"),
    *ways(
        "split in.npy --size 5 --stride 4 --exact",
        "Drop --exact",
        "--exact =>",
        gives=[*DATA[:5], *BOTTOM],
    ),
    *ways("join in.npy --transpose x,y -o out.npy", "with --dims", "--dims y,x", gives=DATA.T),
    *ways(
        "join in.nc --dims x,time -o out.nc",
        "use --transpose",
        "--dims => --transpose",
        gives=DATA.T,
    ),
    *ways("join in.nc --dims a,b -o out.nc", "Drop --dims", "--dims a,b =>"),
    *ways("join in.npy -o out.ome.zarr", "with --dims y,x", "--dims y,x", **LEVEL),
    *ways("join in.npy -o out.ome.zarr", "leave .ome out", "out.ome.zarr => out.zarr"),
    *ways(
        "join in9.npy in10.npy --dims c,y,x --transpose y,x,c -o out.ome.zarr",
        "Drop --transpose",
        "--transpose y,x,c =>",
        gives=[TOP, BOTTOM],
        **LEVEL,
    ),
    *ways("split in.npy -n 2 --take 0:4", "give --slice", "--take => --slice", gives=TOP),
    *ways("split in.npy --lengths 2,3", "Give -1", "2,3 => 2,3,-1"),
    *ways("split in.npy --size 1,000", "as 1_000", "1,000 => 1_000"),
    *ways("split in.npy --fractions 8,2", "80%,20%", "8,2 => 80%,20%"),
    *ways("split in.npy --fractions 0.5 0.5", "with commas", "0.5 0.5 => 0.5,0.5"),
    *ways("split in.npy --indices 2 5", "with commas", "2 5 => 2,5"),
    *ways("split in.npy -n 2 -a 1 -a 0", "more than once", "-n 2 -a 1 -a 0 => -n 2,1 -a 0,1"),
    *ways("split in.npy -n 2 --squeeze", "Use --size 1", "-n 2 => --size 1", gives=DATA.ravel()),
    *ways("split in.npy --max-bytes 130", "Raise it", "130 => 200"),
    *ways("split in.npy --max-bytes 140 -a 1", "another --axis", "-a 1 => --axis 0"),
    *ways("split long.zarr --max-bytes 2kB --compression none", "smaller --chunks", "--chunks 1,4"),
    *ways("split in.npy -n 2 --name part", "{index}", "part => part{index}"),
    *ways("split in.npy -n 2 --name a,b", "use --names a,b", "--name => --names"),
    *ways("split in.npy -n 2 --names a,a", "different --names", "a,a => a,b"),
    *ways("split in.npy -n 2 --name {value}", "Use {index}", "{value} => {index}"),
    *ways("split in.npy --by long.txt", "Number the parts", "--name '{stem}-{index}'"),
    *ways("split in.npy --by nan.npy", "no value in row 7", "--take first.txt", gives=TOP),
    *ways("split in.npy --by nan.txt", "no value in row 7", "--take first.txt", gives=TOP),
    *ways("split in.npy --by cases.txt", "in --name", "--name {index}"),
    *ways("split in.npy --by years.csv", "as in years.csv:site", "years.csv => years.csv:site"),
    *ways("split in.npy --by headed.txt", "give headed.txt:site", "headed.txt => headed.txt:site"),
    *ways("split in.npy -n 2 -o out.zarr", "would be a folder", "--format zarr", "zarr => zarr/"),
    *ways(
        "split -n 1 --dry-run in.npy -o out.npy", "use convert", "split -n 1 --dry-run => convert"
    ),
    *ways("split in.npy -n 2 --chunks 2,2", "another --format", "--format zarr"),
    *ways("split in.zarr --max-bytes 9kB --task 0/1", "Use --size", "--max-bytes 9kB => --size 4"),
    *ways("split in.npy -n 2 --slice :,:", "Name the axis", "--slice :,: => --slice 0=:,1=:"),
    *ways("join in.npy --dtype f4 -o out.npy", "use --cast", "--dtype => --cast"),
    *ways("join in.npy -o in9.npy", "Use --force", "--force"),
    *ways("join in.npy -o in9.npy --dry-run", "needs --force", "--dry-run => --force"),
    *ways("join in.npy --max-memory 1MB -o out.npy", "--max-memory", "1MB => 9GB"),
    *ways("join in.zarr --temp-dir in.zarr/tmp -o out.npy", "Choose another", "in.zarr/tmp => tmp"),
    *ways("join in10.npy in9.npy -o out.npy", "as a shell sorts", "--sort"),
    *ways("join in10.npy in9.npy -o out.npy", "as a shell", "--no-sort", gives=[*BOTTOM, *TOP]),
    *ways("join scalar.npy scalar.npy -o out.npy", "use --stack", "--stack", gives=[1, 1]),
    *ways("join in9.npy wide.npy -o out.npy", "Give --cast", "--cast int32"),
    *ways("join in9.npy in10.npy --by-coords -o out.npy", "use --sort", "--by-coords => --sort"),
    *ways(
        "pad in.npy --width 0,0,0 -o out.npy", "one for each", "--width 0,0,0 => --width 0 --axis 1"
    ),
    *ways(
        "pad in.npy --width 1 --mode fill -o out.npy",
        "no missing value",
        "fill => constant --value -1",
        gives=BORDERED,
    ),
    *ways(
        "pad two.h5 --width 1 --value -1 -o out.h5",
        "See",
        "--dataset data",
        "--exclude other",
        gives=BORDERED,
    ),
]
FORMATS = [
    *ways("split in.bin -n 2", "with --dtype", "--dtype i2 -f npy", gives=DATA.ravel()),
    *ways("join headed.bin --dtype i2 --shape -1,4 -o out.npy", "Check --dtype", "--offset 3"),
    *ways("join in.npy -o out.png", "does not write", "--format npy", "out.png => out.npy"),
    *ways("join in.npy -o out.mat", "promises a MATLAB", "--format hdf5", "out.mat => out.h5"),
    *ways(
        "join in.nc --compression lzf -o out.nc", "cannot read", "lzf => gzip", "out.nc => out.h5"
    ),
    *ways("join big.npy -f raw -o out.bin", "big-endian", "--cast <i2"),
    *ways("join two.h5 -o out.npy", "holds one array", "--dataset data", "--exclude other"),
    *ways("split two.h5 -n 2 -f npy", "holds one array", "-f npy => --format npz"),
    *ways("join two.h5 -f raw -o out.bin", "holds one array", "--dataset data", "--exclude other"),
    *ways("split texts.h5 -n 2 -f npy", "pickle", "-f npy => --format hdf5", gives=[b"a", b"bc"]),
    *ways("split texts.h5 -n 2 -f raw", "fixed", "-f raw => --format zarr", gives=["a", "bc"]),
    *ways("split pickled.npz -n 2", "Leave it out", "--exclude objects"),
    *ways("split frame.h5 -n 2", "one array", "--dataset data --format npy"),
    *ways("split reserved.h5 -n 2 -f zarr", "cannot hold the name", "--exclude zarr.json"),
    *ways("split sharded.zarr -n 2 --zarr-format 2 --shards 4,4", "no shards", "4,4 => none"),
    *ways("split in.zarr -n 2 --shards 6,4", "See --chunks", "--chunks 2,4"),
    *ways("split nested.npy -n 2 -f zarr --zarr-format 2", "try", "at 2 => at 3", gives=NESTED),
    *ways("split fields.npy -n 2 -f zarr", "try", "--zarr-format 2", gives=BIG_ENDIAN),
    *ways("split snappy.zarr -n 3", "cannot be encoded", "--compression gzip"),
    *ways("split filtered.h5 --indices 3", "needs HDF5 filter 40000", "--align"),
    *ways("join in.nc --cast float16 -o out.nc", "float16", "float16 => float32"),
    *ways("join in.nc --cast float16 -o out.nc", "float16", "-o out.nc => --format zarr -o out"),
    *ways("split grouped.h5 -n 2 -f netcdf3", "groups", "--format hdf5", "--exclude group/other"),
    *ways("join endless.nc -f netcdf3 -o out.nc", "unlimited", "--format hdf5", "--dataset data"),
    *ways("split classic.nc -n 9", "the length 0", "--format hdf5"),
    *ways("split classic.nc -n 2 --cast u8", "variant", "--format netcdf3", "--format hdf5"),
    *ways("split refers.h5 -n 2 -d data", "is left out", "--copy other"),
    *ways("split far.h5 -n 2", "no link of", "--exclude far"),
    *ways("split titled.h5 -n 2 -f netcdf3", "netCDF-3 cannot hold", "--format hdf5"),
    *ways("split region.h5 -n 2", "a region", "--copy other"),
]
SEVERAL_ARRAYS = [
    *ways(
        "split uneven.h5 -n 2",
        "Keep other whole with --copy other",
        "--dataset data",
        "--exclude other",
        "--copy other",
    ),
    *ways("split mixed.nc -n 2", "disagree", "--axis time"),
    *ways("split square.nc -n 2 -a time", "twice", "--exclude other"),
    *ways("split mixed.nc -n 2 -a time --copy other", "whole copy", "--copy => --exclude"),
    *ways("split mixed.nc -n 2 -a time --copy other", "whole copy", "--copy other =>"),
    *ways("split short.nc --size 1 --squeeze", "only 5", "--exclude other", gives=DATA.ravel()),
    *ways("split ragged.h5 -n 2", "a ragged array", "--offsets offsets:data"),
    *ways(
        "split ragged-more.h5 -n 2 --offsets offsets:data",
        "Leave it",
        "--exclude other",
        "--copy other",
    ),
    *ways("split episodes.h5 -n 2", "whole groups", "--members 'run_*'"),
    *ways("split alike.h5 -n 2", "keep each whole", "--members 'run_*'"),
    *ways(
        "split single-rows.h5 --members run_* --max-bytes 4kB --task 0/1",
        "Shares cannot cut anew",
        "--task 0/1 =>",
        "--max-bytes 4kB => --size 2",
    ),
    *ways("split linked.h5 -n 2 --members run_*", "are one array", "--exclude run_0/x"),
    *ways("split alike.h5 -n 2 --members run_* -f netcdf3", "netCDF-3", "--format hdf5"),
    *ways(
        "join alike.h5 episodes.h5 --members run_* -o out.h5",
        "both have",
        "--renumber",
        gives=np.tile(DATA, (2, 1)),
    ),
]
CLIMATE = [
    *ways(
        "join scaled.nc packed.nc -o out.nc",
        "stand for",
        "--unpack",
        gives=[*TOP * 2, *BOTTOM + 100],
    ),
    *ways("join early.nc filled.nc -o out.nc", "one missing value", "--unpack", "--cast float32"),
    *ways("join unsigned.nc --cast f4 -o out.nc", "_Unsigned", "--unpack"),
    *ways("join narrow.nc broad.nc -o out.nc", "masks", "--unpack --cast float64", gives=MASKED),
    *ways("join early.nc shifted.nc -o out.nc", "kept once", "--exclude x", "--tolerance 1e-6"),
    *ways("join early.nc more.nc -o out.nc", "only one has", "--dataset data", "--exclude other"),
    *ways("join early.nc overlapping.nc -o out.nc", "both have", "--duplicates first"),
    *ways("join early.nc overlapping.nc --sort -o out.nc", "overlap", "--duplicates first"),
    *ways("join in.nc in.nc -o out.nc", "the same time", "--duplicates first"),
    *ways("join in.nc in.nc -o out.nc", "the same time", "--stack", gives=[DATA, DATA]),
    *ways("join in.nc in.nc -o out.nc", "the same time", "--no-sort", gives=[*DATA, *DATA]),
    *ways("join early.nc overlapping.nc --by-coords -o out.nc", "repeat", "--duplicates last"),
    *ways("join in.nc in.nc --by-coords -o out.nc", "both have", "--duplicates first"),
    *ways(
        "join early.nc corner.nc early.nc --by-coords --fill-missing 0 -o out.nc",
        "the same coordinates",
        "--duplicates first",
        gives=np.block([[TOP, 0 * TOP], [0 * TOP, BOTTOM]]),
    ),
    *ways("join short.nc --by-coords -a time -o out.nc", "ends before", "--exclude other"),
    *ways(
        "join early.nc corner.nc --by-coords -o out.nc",
        "join anyway",
        "--fill-missing 0",
        gives=np.block([[TOP, 0 * TOP], [0 * TOP, BOTTOM]]),
    ),
    *ways(
        "join staggered.nc --slice x=::2 -o out.nc",
        "neighbouring cells",
        "--exclude other",
        gives=DATA[:, ::2],
    ),
    *ways(
        "join marked.nc holds-mark.nc --cast i4 -o out.nc",
        "List this input first",
        "marked.nc holds-mark.nc => holds-mark.nc marked.nc --by-coords",
    ),
    *ways("join in.nc --stack -a x -o out.nc", "a new name", "-a x => -a run", gives=[DATA]),
    *ways(
        "join in.nc --select x=1.2 -o out.nc", "The nearest is 1", "--nearest", gives=DATA[:, 1:2]
    ),
    *ways("join bare.nc --select x=0..9 -o out.nc", "Use", "--select x=0..9 => --slice x=0:9"),
    *ways("join in.nc --select data=0..9 -o out.nc", "Use", "--select data=0..9 => --slice 0:9"),
    *ways("split staggered.nc -n 2 -a x_stag", "Name x alone", "x_stag => x", axis=1),
    *ways(
        "pad bytes.nc -a x --width 1 -o out.nc",
        "pass the range",
        "--exclude x",
        gives=np.pad(DATA, ((0, 0), (1, 1))),
    ),
    *ways("split leads.nc --by month", "several time dimensions", "--axis time"),
    *ways("split clocks.nc --by month", "several times", "--exclude two"),
    *ways(
        "split late.nc early.nc --concat --no-sort --by month",
        "wrong order",
        "--no-sort => --by-coords",
    ),
    *ways("split in.nc -n 2 -a TIME", "Did you mean time?", "TIME => time"),
    *ways("split in.nc -n 2 --chunks tim=2", "Did you mean time?", "tim= => time="),
    *ways("split in.nc -n 2 --chunks time:2", "equals sign", "time:2 => time=2"),
    *ways("split 360.nc --by week", "no weeks", "--by week => --size 7"),
    *ways(
        "split dates.npy --by year",
        "goes backwards",
        "--by year => --indices 1",
        gives=np.array(["2001", "2000"], "M8[D]"),
    ),
]
TIED = [
    *ways("split in.h5ad -n 2 -f npy", "is sparse", "-f npy => --format hdf5", **CELLS),
    *ways("split awkward.h5ad -n 2", "the encoding", "--exclude obsm/odd", **CELLS),
    *ways("split broken.h5ad -n 2", "no whole sparse", "--exclude obsp/near", **CELLS),
    *ways("split misshapen.h5ad -n 2", "has the shape", "--exclude obsp/near", **CELLS),
    *ways("split in.h5ad -n 2 --copy obsp/near", "whole copy", "--copy => --exclude", **CELLS),
    *ways("split in.h5ad -n 2 --overlap 1", "the one or the other", "--overlap 1 =>", **CELLS),
    *ways("split in.h5ad --by obs/kind", "no value", "--select obs/kind=a", gives=TOP, **CELLS),
    *ways("split in.h5ad --by obs/kind", "no value", "--take first.txt", gives=TOP, **CELLS),
    *ways("join low.h5ad high.h5ad -o out.h5ad", "is ordered", "--exclude obs/kind", **CELLS),
    *ways("join low.h5ad plain.h5ad -o out.h5ad", "and a group", "--exclude obs/kind", **CELLS),
    *ways("join genes.h5ad others.h5ad -o out.h5ad", "same var", "--axis var", **CELLS),
    *ways(
        "split genes.h5ad --by var/kind",
        "labels var",
        "--axis var",
        axis=1,
        gives=DATA[:, :2],
        **CELLS,
    ),
    *ways("join low.h5ad coded.h5ad -o out.h5ad", "numbers", "--exclude obs/kind", **CELLS),
    *ways(
        "split csr.npz --size 1 --squeeze",
        "one array",
        "--dataset data --format npy",
        gives=DATA.ravel(),
    ),
    *ways(
        "pad csr.npz --width 0 -o out",
        "one array",
        "--dataset data --format npy",
        gives=DATA.ravel(),
    ),
    *ways(
        "join csr.npz --select rows=0..9 -o out.npz",
        "Use",
        "--select rows=0..9 => --slice 0:9",
        gives=DATA.ravel(),
    ),
    *ways("split ome.zarr -n 3", "picks such cuts", "--align", **LEVEL),
    *ways(
        "split ome.zarr -n 2 --overlap 1",
        "multiple of 2",
        "lap 1 => lap 2",
        gives=[*DATA[:6], *DATA[2:]],
        **LEVEL,
    ),
    *ways(
        "join ome.zarr --slice 3: -o out.zarr", "nearest is 4", "3: => 4:", gives=BOTTOM, **LEVEL
    ),
    *ways("split ome.zarr -n 2 --shuffle", "Keep the order", "--shuffle =>", **LEVEL),
    *ways(
        "pad ome.zarr --width 1:0 -o out.zarr",
        "nearest is -2",
        "1:0 => 2:0",
        gives=np.pad(DATA, (2, 0)),
        **LEVEL,
    ),
    *ways("join odd.zarr rest.zarr -o out.zarr", "largest level alone", "--dataset 0", **LEVEL),
    *ways("split rescaled.zarr -n 2", "its scale", "--exclude 1", "--dataset 0", **LEVEL),
    *ways("split labelled.zarr -n 2", "the labels", "--exclude labels/cells", **LEVEL),
    *ways("split images.zarr -n 2", "one image", "--dataset a", array="a/0"),
    *ways(
        "split plate.zarr -n 2",
        "the wells",
        "--members '*/*'",
        gives=[*DATA, *DATA[:6]],
        array="0/0",
    ),
    *ways(
        "pad stained.zarr --width 0:1,0,0 -o out.zarr",
        "omero",
        "0:1,0,0 => 0 --axis y,x",
        gives=[DATA],
        **LEVEL,
    ),
]
PARTS = [
    *ways("join gappy -o out.npy", "join anyway", "--fill-missing 0", gives=holed(TOP, 0)),
    *ways("join hollow -o out.npy", "in place", "--allow-missing-chunks", gives=holed(TOP, 0)),
    *ways("join edited -o out.npy", "on purpose", "--no-check", gives=[*TOP, *-BOTTOM]),
    *ways(
        "join undated --fill-missing 0 --select time=2000 -o out.nc",
        "is unknown",
        "--select time=2000 => --slice :8",
        gives=holed(TOP, 0),
    ),
    *ways("join grown -o out.h5", "has gained", "--dataset data"),
    *ways("join parts -a 0 -o out.npy", "drop --axis", "-a 0 =>"),
    *ways("join parts/in.manifest.json in9.npy -o out.npy", "alone", "in9.npy =>"),
]


def follow(line, said, change):
    """Return the changed line, and whether the first only warned.

    The message must name each option that the change adds.
    """
    for word in f"{line} {change}".split():
        make(word.partition("/")[0])
    first = attempt(line)
    message = first.err
    assert said in message
    old, arrow, new = (text.strip() for text in change.rpartition("=>"))
    for flag in re.findall(r"--[a-z-]+", new):
        assert flag in message or flag in old
    return line.replace(old, new) if arrow else f"{line} {new}", first.status == 0


def opened(path, format, array):
    """Return the array, or all of that name in the groups, after the file's readers opened it."""
    if format == "raw":
        return [np.fromfile(path, DATA.dtype).reshape(DATA.shape)]
    if path.endswith(".h5ad"):
        return [anndata.read_h5ad(path).X.toarray()]
    if path.endswith(".nc"):
        xarray.load_dataset(path)
    arrays = arrays_in(path, format)
    if format == "zarr" and "data" not in arrays and "ome" in open_group(path, mode="r").attrs:
        open_ome_zarr(open_group(path, mode="r"))
    return [
        np.atleast_1d(arrays[name]) for name in sorted(arrays) if f"/{name}".endswith(f"/{array}")
    ]


@pytest.mark.parametrize(
    ("line", "said", "change", "array", "axis", "gives"),
    [*CALLS, *FORMATS, *SEVERAL_ARRAYS, *CLIMATE, *TIED, *PARTS],
)
def test_a_suggestion_leads_to_a_sound_file(line, said, change, array, axis, gives):
    changed, has_output = follow(line, said, change)
    result = run(f"{changed} --force --json" if has_output else f"{changed} --json")
    paths = [part["path"] for part in result.json.get("parts", [])] or [result.json["output"]]
    found = [each for path in paths for each in opened(path, result.json["format"], array)]
    np.testing.assert_array_equal(np.concatenate(found, axis), gives)


@pytest.mark.parametrize(
    ("line", "said", "change"),
    [
        ("verify orphans", "went unchecked", "--source moved.npy"),
        ("verify orphans", "went unchecked", "--structure-only"),
        ("verify outdated", "the parts alone", "--checksums"),
        ("verify in.zarr", "is no manifest", "--source in.npy"),
        ("verify in.h5 --source two.h5", "what to compare", "--dataset data"),
        ("verify in.h5 --source two.h5", "what to compare", "--exclude other"),
    ],
)
def test_a_suggestion_of_verify_leads_to_a_verdict(line, said, change):
    make("in.npy")
    assert run(follow(line, said, change)[0], "--json").json["ok"]


@pytest.mark.parametrize(
    ("command", "gives"),
    [
        *((command, [DATA]) for command in ("rechunk", "merge", "concat")),
        ("stack", [[TOP, BOTTOM]]),
        ("reshard", [TOP, BOTTOM]),
        ("shuffle", np.split(DATA[np.random.RandomState(0).permutation(8)], 2)),
        ("tile", [TOP, BOTTOM]),
    ],
)
def test_the_line_that_is_offered_for_a_missing_command_does_the_job(command, gives):
    meanings = {"SOURCE": make("in.npy"), "FILE...": f"{make('in9.npy')} {make('in10.npy')}"}
    meanings |= {"OUTPUT": "out.zarr", "SHAPE": "8,1", "N": "2", "K": "4"}
    (offered,) = re.findall(r"run '\S+ (.*?)'", refused(command, status=2))
    result = run(" ".join(meanings.get(word, word) for word in offered.split()), "--json")
    found = parts_of(result) if "parts" in result.json else [load("out.zarr")]
    np.testing.assert_array_equal(found, gives)


def test_a_median_that_cannot_fit_can_be_taken_of_less():
    values = np.lib.format.open_memmap("long.npy", "w+", "u1", (2**25,))
    values[:3], values[-3:] = (1, 9, 4), (7, 2, 5)
    line = "pad long.npy --width 1 --mode median --max-memory 128MB -o out.npy"
    run(follow(line, "a median of lines", "--stat-length 3e0")[0])
    assert np.array_equal(np.load("out.npy"), np.pad(values, 1, "median", stat_length=3))


def test_more_labels_than_parts_can_be_kept_together(monkeypatch):
    monkeypatch.setattr("arraysplit_cli.commands.split.labels.MAX_PARTS", 3)
    np.save("pairs.npy", np.arange(8) // 2)
    change = "--by pairs.npy => --group-by pairs.npy --sections 2"
    changed, _ = follow("split in.npy --by pairs.npy", "4 distinct values", change)
    first, second = parts_of(run(changed, "--json"))
    pairs = np.concatenate([first, second]).reshape(4, 2, 4)
    assert len(first) == len(second)
    assert sorted(pairs.tolist()) == DATA.reshape(4, 2, 4).tolist()


def test_tiles_that_form_no_grid_can_be_joined_row_by_row():
    tiles = map(make, ("early.nc", "left.nc", "right.nc"))
    assert "each row of tiles" in refused("join --by-coords --duplicates first -o out.nc", *tiles)
    run("join left.nc right.nc --by-coords -o row.nc")
    run("join early.nc row.nc --by-coords -o out.nc")
    np.testing.assert_array_equal(opened("out.nc", "hdf5", "data"), [DATA])


def test_overlapping_tiles_whose_coordinates_differ_by_noise_need_a_tolerance():
    for row, rows in enumerate((slice(5), slice(3, None))):
        for column, columns in enumerate((slice(2), slice(2, None))):
            x = ("x", np.arange(1.0, 5)[columns] * (1 + row * 1e-9))
            netcdf(f"{row}{column}.nc", rows, x=x, data=("time x", DATA[rows, columns]))
    line = "join 00.nc 01.nc 10.nc 11.nc --by-coords --duplicates first -o out.nc"
    run(follow(line, "others overlap", "--tolerance 1e-6")[0])
    with xarray.open_dataset("out.nc") as joined:
        np.testing.assert_array_equal(joined.data, DATA)
        np.testing.assert_array_equal(joined.x, [1, 2, 3, 4])


def test_a_first_axis_of_one_index_is_pointed_out():
    line = "split stained.zarr --size 4"
    changed, only_warned = follow(line, "c has the length 1", "--axis y -o tiles")
    assert only_warned and not run(changed, "--quiet").err
    tiles = [open_group(path, mode="r")["0"][0] for path in sorted(Path("tiles").glob("*.zarr"))]
    np.testing.assert_array_equal(tiles, [TOP, BOTTOM])


def test_an_exclusion_must_match_in_one_input():
    said = refused(f"join {make('early.nc')} {make('late.nc')} --exclude x,dta -o out.nc", status=2)
    assert "--exclude dta matches no array. Did you mean data?" in said


def test_the_files_of_a_folder_can_be_listed():
    Path("folder").mkdir()
    np.save("folder/in.npy", DATA)
    (pattern,) = re.findall(r"as in (\S+)\.$", attempt("split folder -n 2").err)
    run("split -n 2 -o out", *Path().glob(pattern))
    np.testing.assert_array_equal(np.load("out/in-00001.npy"), BOTTOM)
