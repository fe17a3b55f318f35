"""The help, its examples, the answers to mistyped names, and shell completion."""

import glob
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from click.shell_completion import ShellComplete

from arraysplit_cli.cli.main import arraysplit
from tests.support import COMMAND, ROOT, assert_same, load, refused, run


@pytest.fixture
def samples():
    shutil.copytree(ROOT / "sample_data", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("command", arraysplit.commands)
def test_the_short_help_fits_a_screen_and_the_long_one_has_everything(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    short, long = run(f"{command} -h").out, run(f"{command} --help").out
    assert len(short.splitlines()) <= 30
    assert max(map(len, short.splitlines())) <= 80
    assert f"arraysplit {command} --help" in short
    assert "Examples:" in short and "Examples:" in long
    for parameter in arraysplit.commands[command].params:
        if parameter.param_type_name == "option" and not parameter.hidden:
            assert re.search(rf"^  (-\w, )?{parameter.opts[-1]}\s", long, re.MULTILINE)


def test_an_option_is_related_only_to_options_that_exist():
    options = [each for own in arraysplit.commands.values() for each in own.options.values()]
    related = {flag for option in options for flag in (*option.needs, *option.excludes)}
    assert related and related <= {option.opts[-1] for option in options}


def test_the_examples_run_on_the_samples(samples):
    for command in arraysplit.commands:
        lines = re.findall(r"^  arraysplit ([^&\n]*)", run(f"{command} --help").out, re.MULTILINE)
        for line in (line for line in lines if "://" not in line):
            run("", *(name for word in line.split() for name in sorted(glob.glob(word)) or [word]))
    assert_same(load("again.npy"), load("readings.npy"))
    assert_same(
        load("edges.npy"), np.pad(load("readings.npy"), ((1, 2), (0, 3)), constant_values=-1)
    )
    assert_same(load("series.zarr", "tas"), load("climate.nc", "tas"))


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("slpit", "Did you mean 'split'?"),
        ("rechunk climate.nc", "run 'arraysplit convert SOURCE --chunks SHAPE -o OUTPUT'"),
        ("append climate.nc", "run 'arraysplit join FILE... --append -o ARCHIVE'"),
        ("help split", "run 'arraysplit COMMAND -h'"),
        ("join --from predictions -o out.tif", "needs the folder of the tiles too"),
        ("split shapes.h5 --fractions 80,20 --by labels", "give --group-by in the place of --by"),
        ("split shapes.h5 --shufle", "Did you mean --shuffle?"),
        ("split shapes.h5 --strat labels", "Did you mean --stratify?"),
        ("split shapes.h5 --groupby labels", "Did you mean --group-by?"),
        ("split shapes.h5 --random-state 1", "Did you mean --seed?"),
        ("join shapes.h5 --shuffle", "It is an option of split, convert and verify."),
        ("split shapes.h5 --zebra", "No such option '--zebra'. See"),
        ("split shapes.h5 -n 2 --stratify label", "Did you mean labels?"),
        ("split shapes.h5 -n 2 --pad reflekt", "Did you mean reflect?"),
        ("split shapes.h5 -n 2 -f netcdf", "For netCDF-4, give hdf5."),
        ("split shapes.h5 -n 2 --cast image=f4", "Did you mean images?"),
        ("split climate.nc --by seasons", "Did you mean season?"),
        ("split climate.nc -n 2 -a tiem", "Did you mean time?"),
        ("split climate.nc -n 2 -d tass", "Did you mean tas?"),
        ("split climate.nc -n 2 --select latitude=0..", "Did you mean lat?"),
        ("split cells.h5ad --by obs/celltype", "Did you mean obs/cell_type?"),
        ("split sentences.npz -n 2 --offsets offset:tokens", "Did you mean offsets?"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(line, hint, samples):
    assert hint in refused(line, status=2)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("split climate.nc --axis l", "lat lon"),
        ("split climate.nc --axis lat,lo", "lat,lon"),
        ("split climate.nc -d t", "tas time"),
        ("split climate.nc --by se", "season"),
        ("join climate.nc --select ti", "time"),
        ("split shapes.h5 --stratify l", "labels"),
        ("split cells.h5ad --group-by obs/c", "obs/cell_type"),
        ("split shapes.h5 --stra", "--stratify"),
        ("split shapes.h5 -f ne", "netcdf3"),
        ("split shapes.h5 --compression zs", "zstd"),
        ("split climate.nc --by v", "variable"),
        ("split X.npy patients.csv --together --group-by pat", "patient"),
        ("convert climate.nc --chunks time=1,lo", "time=1,lon"),
        ("convert climate.nc --chunks a", "auto"),
        ("convert climate.nc --cast bf", "bfloat16"),
        ("convert climate.nc -f s", "safetensors"),
        ("join cells.h5ad --match ", "union intersection"),
        ("join tiles --blend l", "linear"),
        ("join days --app", "--append"),
        ("split absent.h5 -d a", ""),
    ],
)
def test_completion_looks_into_the_file(line, expected, samples):
    *words, typed = line.split(" ")
    offered = ShellComplete(arraysplit, {}, "arraysplit", "").get_completions(words, typed)
    assert [item.value for item in offered] == expected.split()


def test_bash_is_told_to_complete_a_file_of_labels(samples):
    words = "arraysplit split X.npy --stratify y"
    environment = {"_ARRAYSPLIT_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": "4"}
    done = subprocess.run(COMMAND, env=os.environ | environment, capture_output=True, text=True)
    assert done.stdout.split() == ["file,y"]
