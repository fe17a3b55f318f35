"""What grows with the input counts against the cap, in jobs that are refused too."""

import json
import os
import re

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
import zarr

from tests.engine.test_memory import MEASURED, MIB
from tests.support import numbered, refused, run, save, snapshot, spawn

ROWS = 400_000
RANDOM = np.random.default_rng(0)


def lines(path, texts):
    with open(path, "w") as file:
        file.writelines(f"{text}\n" for text in texts)


def rows(count=ROWS):
    save("in.npy", np.zeros(count, "u1"))


def shuffle():
    rows(4_000_000)
    return "split in.npy -n 3 --shuffle --checksum"


def unshuffle():
    run(shuffle())
    return "join in-parts -o out.npy"


def text_labels():
    rows()
    lines("groups.txt", (f"patient_identifier_{n // 2:040}" for n in range(ROWS)))
    return "split in.npy -n 3 --group-by groups.txt --json"


def two_lists_of_numbers():
    rows()
    lines("groups.txt", (f"{n // 2}.5" for n in range(ROWS)))
    save("strata.npy", RANDOM.integers(0, 5, ROWS))
    return "split in.npy -n 3 --group-by groups.txt --stratify strata.npy"


def wide_labels():
    rows(100_000)
    save("strata.npy", np.array(["a", "b"], "U300")[np.arange(100_000) % 2])
    return "split in.npy -n 3 --stratify strata.npy"


def column_of_labels():
    rows()
    lines("t.csv", ["id,kind", *(f"patient{n // 2},{n % 5}" for n in range(ROWS))])
    return "split in.npy -n 3 --group-by t.csv:id"


def indices_as_text():
    rows(2_000_000)
    lines("take.txt", RANDOM.permutation(2_000_000).tolist())
    return "split in.npy -n 3 --take take.txt"


def shuffle_of_large_chunks():
    save("in.h5", np.zeros((3_000_000, 16), "u1"), chunks=(3_000_000, 16), compression="lzf")
    return "split in.h5 -n 2 --shuffle"


def strings():
    save("in.h5", np.array([f"cell{n}" for n in range(ROWS)], h5py.string_dtype()))
    return "split in.h5 -n 4 --shuffle"


def parts():
    rows()
    return "split in.npy --size 1 --dry-run"


def manifest():
    rows(30_000)
    run("split in.npy --size 1 --checksum")
    return "join in-parts -o out.npy"


def open_datasets():
    for number in range(60):
        with h5py.File(f"in{number:02}.h5", "w") as file:
            for name in "abcdef":
                file.create_dataset(name, data=numbered(40, 500), chunks=(5, 50), compression="lzf")
            file["text"] = np.array(["x" * 10_000] * 40, h5py.string_dtype())
    return f"join {' '.join(sorted(os.listdir()))} -o out.h5"


def pages():
    with tifffile.TiffWriter("in.tif") as file:
        for _ in range(15_000):
            file.write(np.ones((4, 5), "u1"), metadata=None)
    return "split in.tif -n 3 -f npy"


def csv_table():
    lines("t.csv", ["id,text", *(f"{n},{'x' * 80}" for n in range(ROWS))])
    return "split t.csv -n 3 --shuffle"


def wide_parquet():
    pq.write_table(pa.table({f"c{n}": RANDOM.random(10_000) for n in range(300)}), "t.parquet")
    return "split t.parquet -n 3 --shuffle"


def parquet_with_long_cells_in_a_dictionary():
    cells = ["a"] * 50_000 + ["x" * 2000] * 30_000 + ["a"] * 20_000
    pq.write_table(pa.table({"text": cells}), "t.parquet")
    return "split t.parquet -n 3"


def together():
    values = RANDOM.integers(0, 50, (300_000, 40)).astype("f4")
    save("x.npy", values), save("y.npy", np.arange(300_000) % 5)
    zarr.create_array("z.zarr", data=values, chunks=(5000, 40))
    return "split x.npy y.npy z.zarr --together --shuffle -n 3 -o out"


def several_sources():
    return together().replace("--together", "")


def attempted(line, cap):
    """Return the cap that is advised, or None if the job ran. Either way it keeps to its cap."""
    before = snapshot()
    result = spawn(f"{line} --max-memory {cap}MiB", command=MEASURED)
    peak = int(result.err.split()[-1]) * (1 if os.uname().sysname == "Darwin" else 1024)
    assert peak <= cap * MIB, result.err
    if not result.status:
        return None
    assert snapshot() == before and "Raise it to" in result.err, result.err
    return int(re.search(r"Raise it to (\d+)MiB", result.err)[1])


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("make", "caps"),
    [
        (shuffle, (50, 70, 110)),
        (unshuffle, (50, 95)),
        (text_labels, (60, 100, 125)),
        (two_lists_of_numbers, (60, 110)),
        (wide_labels, (60,)),
        (column_of_labels, (60, 120)),
        (indices_as_text, (60, 100)),
        (shuffle_of_large_chunks, (62,)),
        (strings, (70, 90)),
        (parts, (60, 150)),
        (manifest, (50, 75)),
        (open_datasets, (70,)),
        (pages, (60, 80)),
        (csv_table, (60,)),
        (wide_parquet, (130,)),
        (parquet_with_long_cells_in_a_dictionary, (130,)),
        (together, (80,)),
        (several_sources, (80,)),
    ],
)
def test_a_job_keeps_to_its_cap_or_is_refused_under_it_with_a_cap_that_works(make, caps):
    line = f"{make()} --force --no-fsync"
    for advised in filter(None, [attempted(line, cap) for cap in caps]):
        assert attempted(line, advised) is None


def test_a_later_source_that_cannot_fit_stops_the_earlier_ones_and_the_dry_run():
    save("small.npy", numbered(8))
    zarr.create_array("large.zarr", shape=(8, 2**24), chunks=(8, 2**24), dtype="u1")
    for options in ("", "--together", "--dry-run"):
        line = f"split small.npy large.zarr -n 2 -o out {options} --max-memory"
        cap = re.search(r"Raise it to (\d+MiB)", refused(f"{line} 200MiB"))[1]
    run(f"{line} {cap}")


def test_labels_are_refused_as_they_are_read_with_a_cap_for_them_all():
    rows(6000)
    lines("long.txt", (f"{n // 2:x>4000}" for n in range(6000)))
    line = "split in.npy -n 2 --group-by long.txt --dry-run --max-memory"
    said = refused(f"{line} 80MiB")
    assert "reading the labels in long.txt needs" in said
    run(f"{line} {said.split()[-1].rstrip('.')}")


@pytest.mark.parametrize("option", ["--by", "--take", "--files-from", "-n 2 --stratify"])
@pytest.mark.parametrize(("byte", "words"), [(b"\0", "UTF-8 text"), (b"7", "line of over 1.0 MiB")])
def test_a_list_with_no_line_ends_is_refused_by_its_start(option, byte, words):
    rows(4)
    with open("list.dat", "wb") as file:
        file.write(byte * 2**21)
        file.truncate(2**36)  # To read all of this would take minutes.
    assert words in refused(f"split in.npy {option} list.dat" + " -n 2" * (option[2] in "tf"))


def test_a_row_of_a_table_has_a_limit(monkeypatch):
    monkeypatch.setattr("arraysplit_cli.formats.csv._MOST_ROW_BYTES", 2**21)
    lines("t.csv", ["id,text", "1,a", '2,"open', *["3," + "x" * 1000] * 3000])
    assert "over 2.0 MiB, which is the limit, or a quote" in refused("split t.csv -n 2")


def test_too_many_inputs_are_refused_before_any_is_looked_at(monkeypatch):
    monkeypatch.setattr("arraysplit_cli.cli.file_list.public_name", pytest.fail)
    monkeypatch.setattr("arraysplit_cli.cli.file_list.MAX_PARTS", 1000)
    lines("list.txt", ["absent.npy"] * 1001)
    assert "over 1,000 files" in refused("join --files-from list.txt -o out.npy")


def test_the_json_counts_every_label_of_a_part_that_has_many():
    rows(3000)
    save("labels.npy", np.arange(3000) // 2)
    (part,) = json.loads(run("split in.npy -n 1 --stratify labels.npy --json").out)["parts"]
    assert part["labels"] == {str(label): 2 for label in range(1500)}


def test_the_estimate_and_the_default_cap_cover_what_planning_took(monkeypatch):
    monkeypatch.setattr("arraysplit_cli.engine.driver.peak_memory", lambda: 2**40)
    result = run(f"split {save('in.npy', numbered(8))} -n 2 --json")
    assert result.json["memory"] == {"estimate": 2**40, "cap": 2**40}
    assert "planning took 1.0 TiB" in result.err
