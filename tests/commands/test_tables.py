"""Tables as labels, and as sources that are cut with their arrays. pandas reads them back."""

import datetime
import json
import os
import re
import sys
import threading
import unicodedata
from decimal import Decimal
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.engine.test_kills import count_steps, victim
from tests.engine.test_memory import MEASURED
from tests.support import attempt, refused, run, save, slabs_of, spawn

ROWS = np.arange(60)
TABLE = pd.DataFrame(
    {
        "row": ROWS,
        "patient": [f"{n * 7 % 12:03}" for n in ROWS],
        "label": np.array(["cat", "Zürich", "a/b"])[ROWS % 7 % 3],
        "dose": ROWS % 8 * 2.5,
        "day": pd.date_range("2021-01-20", periods=60),
        "note": np.array(['say "hi", twice', "two\nlines", "", "x;y"])[ROWS % 4],
    }
)
CLEAN = TABLE.to_csv(index=False)
SPLIT = "--fractions 50%,30%,20% --shuffle --stratify {0}label --group-by {0}patient"


@pytest.fixture(autouse=True)
def files():
    save("x.npy", ROWS)
    Path("t.csv").write_text(CLEAN)
    TABLE.to_parquet("p.parquet")


def read(path, **options):
    if str(path).endswith(".parquet"):
        return pd.read_parquet(path)
    table = pd.read_csv(path, dtype={"patient": str}, parse_dates=["day"], **options)
    return table.fillna({"note": ""})


def rows_in(report):
    return [np.load(part["path"]).tolist() for part in report["parts"]]


def assert_aligned(reports, **options):
    """Return the rows of each part of x.npy, which those of each table must match."""
    rows = rows_in(reports[0])
    for report in reports[1:]:
        for part, own in zip(report["parts"], rows, strict=True):
            found, wanted = read(part["path"], **options), TABLE.iloc[own]
            assert found.to_numpy().tolist() == wanted.to_numpy().tolist()
    return rows


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("-n 7", ROWS),
        (SPLIT.format(""), ROWS),
        ("--by LABEL --shuffle", ROWS),
        ("--size 20 --overlap 3", ROWS),
        ("--size 25 --drop-last", ROWS[:50]),
        ("--by label --only cat", TABLE.query("label == 'cat'").index),
        ("--max-bytes 6kB --shuffle", ROWS),
        ("--lengths 0,1,-1 --slice 50:10:-2", ROWS[50:10:-2]),
        ("-n 2 --slice 5: --select label=cat --take take.npy", [13, 6, 13]),
        ("-n 2 --select patient=007 --stratify label", TABLE.query("patient == '007'").index),
        (
            "-n 2 --select dose=5..10,day=2021-02",
            TABLE.query("5 <= dose <= 10 and day.dt.month == 2").index,
        ),
    ],
)
def test_tables_keep_the_rows_of_their_array_through_split_verify_and_join(options, kept):
    save("take.npy", np.array([3, 0, 3]))
    with slabs_of(2000):
        reports = run(f"split t.csv x.npy p.parquet --together {options} --checksum -o o --json")
        rows = assert_aligned(reports.json["splits"])
        assert set().union(*rows) == set(kept)
        assert "Warning" not in reports.err or "empty" in reports.err
        run("verify o")
        run("verify o --checksums")
        for name in ("t.csv", "p.parquet"):
            run(f"join o/{name[0]}.manifest.json -o back{name}")
    assert Path("backt.csv").read_text() == TABLE.iloc[kept].to_csv(index=False)
    assert pq.read_table("backp.parquet") == pq.read_table("p.parquet").take(np.array(kept))


def test_a_column_deals_the_rows_out_as_an_array_does():
    for name in ("label", "patient", "dose"):
        np.save(f"{name}.npy", np.array(TABLE[name].tolist()))
    os.rename("t.csv", "a:b.csv")
    TABLE.add_prefix("C:").to_parquet("p.parquet")
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=[CLEAN], daemon=True).start()
    options = "-n 4 --shuffle --stratify {} --group-by {} --force -o o --json"
    wanted = rows_in(run("split x.npy " + options.format("dose.npy", "patient.npy")).json)
    for table in ("a:b.csv:", "p.parquet:c:", "pipe:"):
        line = options.format(f"{table}DOSE", f"{table}patient")
        assert rows_in(run(f"split x.npy {line}").json) == wanted
    parts = run("split x.npy --by a:b.csv:label --json").json["parts"]
    assert [Path(part["path"]).name for part in parts] == ["x-Zürich.npy", "x-a_b.npy", "x-cat.npy"]
    assert [part["labels"] for part in parts][1] == {"a/b": sum(TABLE.label == "a/b")}


def lines_of(**options):
    return TABLE.assign(note="n").to_csv(**{"index": False} | options).splitlines()


SAVED = {
    "semicolons": TABLE.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "tabs with plain quotes": "\n".join(lines_of(sep="\t")).replace("\tn\n", '\t"5 in\n'),
    "mark and quotes": "\ufeff" + TABLE.to_csv(index=False, quoting=1),
    "code page": CLEAN.encode("cp1252"),
    "sep=": "\ufeffsep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "title": "Trial 7,,,,,\nExported,2021-04-01,,,,\n,,,,,\n" + CLEAN,
    "typed title": "Doses, by day\n\n" + TABLE.to_csv(index=False, sep=";"),
    "comment": "# one, two, three, four, five, six\n" + CLEAN,
    "empty rows and cells": "\n".join(f"{line},,\n,,,,,,,\n  " for line in lines_of()),
    "line ends": "".join(t + ("\r", "\n", "\r\n")[n % 3] for n, t in enumerate(lines_of())),
    "spaces": "\n".join(lines_of()).replace(",", " , ").replace("label", "LABEL"),
    "index": TABLE.to_csv(),
    "R": TABLE.to_csv(sep="\t", index_label=False),
    "R with spaces": TABLE.assign(note="n").to_csv(sep=" ", index=False, quoting=2),
    "invisible": CLEAN.replace(",007,", ",007\u200b,", 2).replace(",cat,", ",cat\xa0,", 3),
    "Unicode": CLEAN.replace("Zürich", unicodedata.normalize("NFD", "Zürich"), 9),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=list(SAVED))
def test_a_table_as_people_save_it_gives_the_same_split(text):
    wanted = rows_in(run(f"split x.npy {SPLIT.format('p.parquet:')} -o clean --json").json)
    Path("t.csv").write_bytes(data := text if isinstance(text, bytes) else text.encode())
    result = run(f"split x.npy {SPLIT.format('t.csv:')} -o labelled --json")
    assert (rows_in(result.json), result.json["warnings"]) == (wanted, [])
    reports = run(f"split x.npy t.csv --together {SPLIT.format('')} -o o --json").json["splits"]
    assert rows_in(reports[0]) == wanted
    # A part of one row or none cannot tell its own separator and header.
    run("split x.npy t.csv --together --lengths 0,1,-1 --select dose=2.5.. -o few")
    assert np.load("few/x-00002.npy").tolist() == list(TABLE.query("dose > 0").index[1:])
    run("verify few")
    run("join o/t.manifest.json -o back.csv")
    if not reports[1]["left_out"]:
        assert Path("back.csv").read_bytes().removesuffix(b"\n") == data.removesuffix(b"\n")


@pytest.mark.parametrize("header", [False, [1990, 2000, 2005], True])
def test_a_first_row_of_numbers_is_a_header_only_if_it_is_unlike_the_others(header):
    table = pd.DataFrame(np.stack([ROWS % 2 + 0.5, -ROWS, ROWS], 1))
    table.to_csv("n.csv", header=header, index=False, encoding="utf-8-sig")
    run("split x.npy n.csv --together --lengths 0,20,40 --shuffle -o o")
    part = pd.read_csv("o/n-00002.csv", header=0 if header else None)
    assert part.iloc[:, 2].tolist() == np.load("o/x-00002.npy").tolist()
    run("join o/n.manifest.json -o back.csv")
    assert Path("back.csv").read_bytes() == Path("n.csv").read_bytes()


@pytest.mark.parametrize(
    "cells", ["1 1.0 2 2.00 1e0 -0 0", "TRUE True false FALSE true false true"]
)
def test_spellings_of_a_number_or_a_truth_are_one_label(cells):
    Path("n.csv").write_text("n\n" + "\n".join((cells.split() * 9)[:60]))
    wanted = [list(own.index) for _, own in pd.read_csv("n.csv").groupby("n")]
    assert rows_in(run("split x.npy --by n.csv:n --json").json) == wanted


def test_codes_with_a_point_stay_apart():
    Path("n.csv").write_text("n\n" + "1.1\n1.10\n" * 30)
    parts = rows_in(run("split x.npy --by n.csv:n --json").json)
    assert parts == [list(range(0, 60, 2)), list(range(1, 60, 2))]


def test_groups_that_differ_only_in_letter_case_get_a_warning():
    Path("t.csv").write_text(CLEAN.replace(",cat,", ",Cat,", 1))
    assert "both 'Cat' and 'cat'" in run("split x.npy -n 2 --group-by t.csv:label").err


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_a_table_of_numpy_keeps_its_header(delimiter):
    table = np.stack([ROWS, ROWS % 2], 1)
    np.savetxt("n.txt", table, delimiter=delimiter, header=f"row{delimiter}odd")
    run("split x.npy n.txt --together --by odd -o o")
    assert np.loadtxt("o/n-1.txt", delimiter=delimiter).tolist() == table[1::2].tolist()


@pytest.mark.parametrize(
    ("first", "rows", "is_header", "mend"),
    [
        ("", [f"img{n}.png,{'ab'[n % 2]}" for n in ROWS], False, None),
        ("file,kind\n", [f"img{n}.png,{'ab'[n % 2]}" for n in ROWS], True, None),
        ("0,1\n", [f"img{n}.png,{n % 2}" for n in ROWS], True, None),
        ("", ["ab"[n % 2] for n in ROWS], False, None),
        ("0\n", [str(n % 2) for n in ROWS], True, "# "),
        ("", [f"a{'b' * n},c{'d' * n}" for n in ROWS], False, "one,other\n"),
    ],
)
def test_a_wrong_guess_of_the_header_is_never_silent(first, rows, is_header, mend):
    Path("n.csv").write_text(text := first + "\n".join(rows))
    warnings = run("split n.csv -n 2 -o alone --json").json["warnings"]
    assert len(warnings) == bool(mend)
    if mend:
        advice = "put '# ' before it" if is_header else "put the names of the columns above it"
        assert advice in warnings[0]
        assert advice in refused("split x.npy n.csv --together -n 2")
        Path("n.csv").write_text(mend + text)
    run("split x.npy n.csv --together -n 2 -o o")
    assert Path("o/n-00001.csv").read_text().splitlines()[is_header or bool(mend) :] == rows[30:]


def test_a_table_lists_members_in_the_order_of_their_names():
    names = [f"demo_{n}" for n in range(12)]
    with h5py.File("e.h5", "w") as file:
        for name in names:
            file[f"{name}/steps"] = np.arange(3)
    table = pd.DataFrame({"name": names, "odd": ROWS[:12] % 2})
    table.to_csv("e2.csv", index=False)
    line = "split e.h5 e2.csv --together --members 'demo_*' -n 2"
    run(f"{line} --shuffle -o o")
    run("verify o")
    for part in ("00000", "00001"):
        with h5py.File(f"o/e-{part}.h5") as file:
            assert list(pd.read_csv(f"o/e2-{part}.csv").name) == sorted(file, key=names.index)
    assert "rising order" in refused(f"{line} --slice ::-1", status=2)
    table.sort_values("name").to_csv("e2.csv", index=False)
    assert "another order" in refused(line)
    assert "another order" in refused("split e.h5 --members 'demo_*' --by e2.csv:odd")


def test_each_line_of_plain_text_is_a_row():
    lines = [f"scan {n}{', blurred' * (n > 29)}\n" for n in range(60)]
    Path("captions.txt").write_text('"' + "".join(lines))
    run("split x.npy captions.txt --together -n 2 --shuffle -o o")
    part = Path("o/captions-00001.txt").read_text().splitlines()
    found = [line.split()[1].strip(",") for line in part]
    assert found == list(map(str, np.load("o/x-00001.npy")))


def test_a_table_of_one_column_needs_no_name():
    TABLE[["label"]].to_csv("one.csv", index=False)
    TABLE[["label"]].to_parquet("one.parquet")
    Path("titled.txt").write_text(
        "Doses\n\n" + TABLE.dose.to_csv(index=False, decimal=",", sep=";")
    )
    for labels, column in (
        ("one.csv", "label"),
        ("one.parquet", "label"),
        ("titled.txt:dose", "dose"),
    ):
        wanted = [list(own.index) for _, own in TABLE.groupby(column)]
        assert rows_in(run(f"split x.npy --by {labels} -o o{labels[-1]} --json").json) == wanted


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, "--group-by t.csv", "columns row, patient, label, dose, day, note. Name"),
        (SAVED["typed title"], "--group-by t.csv", "as in t.csv:note"),
        (CLEAN.replace(",\n", "\n") + "End\n", "--group-by t.csv", "as in t.csv:note"),
        (CLEAN, "--group-by p.parquet", "as in p.parquet:note"),
        (CLEAN, "--group-by t.csv:patients", "Did you mean patient? t.csv has the columns row,"),
        (CLEAN, "t.csv --together --group-by patients", "t.csv has the columns row,"),
        (CLEAN, "t.csv --together --select age=3", "t.csv has the columns row,"),
        (CLEAN, "--stratify t.csv:note", "no value in row 2"),
        (CLEAN.replace(",2.5,", ",NA,"), "--stratify t.csv:dose", "no value in row 1"),
        (CLEAN + "Total,,,9,,\n", "--stratify t.csv:dose", "61 labels, and x.npy has 60 rows"),
        (CLEAN + "Total,,,9,,\n", "t.csv --together", "x.npy has 60 and t.csv has 61 rows"),
        (CLEAN + "Total,,,9,,\n", "--group-by t.csv:patient", "Delete any total"),
        (CLEAN + "Total,,,9,,\n", "t.csv --together --select dose=5", "Delete any total"),
        (CLEAN.replace(",cat,", ",#N/A,"), "--stratify t.csv:label", "no value in row 0"),
        (CLEAN, "t.csv --together --select label=cat,cow", "finds no 'cow' in label"),
        ("dose\n" + "1\n" * 59, "--stratify t.csv", "59 labels"),
        (CLEAN.replace("dose", "Label"), "--stratify t.csv:LABEL", "columns 3 and 4"),
        (CLEAN.replace("cat", "cat, big", 1), "--stratify t.csv:dose", "line 2 of t.csv has 7"),
        (CLEAN + '1,"2\n3,4\n', "t.csv --together", "never closed, from line 77"),
        (CLEAN.encode("utf-16"), "--stratify t.csv:label", "UTF-16"),
        (SAVED["code page"], "t.csv --together --select label=Zürich", "not UTF-8"),
        (CLEAN.replace(",2.5,", ",<3,"), "t.csv --together --select dose=1..9", "holds '<3'"),
        ("n;m\n" + "1,250;a\n" * 60, "t.csv --together --select n=1..9", "holds '1,250'"),
        ("n,m\n" + "1/2/21,a\n" * 60, "t.csv --together --select n=1/1/21..", "either order"),
        (CLEAN, "t.csv --together --select patient=7", "selects nothing"),
        (CLEAN, "t.csv --together --pad edge", "a table cannot be padded"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_is_wrong_or_ambiguous_is_named(text, options, message):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    result = attempt(f"split x.npy -n 2 {options}")
    assert result.status
    assert message in result.err
    assert sorted(os.listdir()) == ["p.parquet", "t.csv", "x.npy"]


@pytest.mark.parametrize("table", ["t.csv", "p.parquet"])
@pytest.mark.parametrize(
    "line",
    [
        "convert {} -o out.npy",
        "convert {} -o out.tsv",
        "convert {} -o out{} --cast f4",
        "convert {} -o out{} --compression gzip",
        "pad {} --width 1 -o out{}",
        "join x.npy {} -o out.npy",
        "join {0} {0} --stack -o out{1}",
    ],
)
def test_a_table_is_never_taken_for_an_array(line, table):
    result = attempt(line.format(table, Path(table).suffix))
    assert result.status
    assert "table" in result.err.lower()
    assert "--dtype" not in result.err


def test_a_table_with_another_suffix_is_named_as_one():
    os.rename("t.csv", "t.data")
    assert "end its name in .csv" in refused("split t.data -n 2")


def test_the_options_for_arrays_leave_a_table_alone():
    with h5py.File("h.h5", "w") as file:
        file["x"], file["other"] = np.stack([ROWS, ROWS]), np.ones(3)
    options = "-d x -a 1 --slice 0=:1 --cast f4 --size 1 --squeeze --select row=4..5"
    run(f"split h.h5 t.csv --together {options} --name {{stem}}{{index}}.npy -o o")
    assert np.load("o/h00001.npy").tolist() == [5]
    assert read("o/t00001.csv").row.tolist() == [5]
    run("verify o")
    run("split o/t.manifest.json -n 1 -o again --stratify label")
    assert read("again/t-00000.csv").row.tolist() == [4, 5]


def test_parquet_keeps_its_types_metadata_and_compression():
    def with_nulls(values, kind=None):
        return pa.array([None if n % 5 == 1 else value for n, value in enumerate(values)], kind)

    table = pa.table(
        {
            "float": with_nulls([np.nan, *ROWS[1:] / 3]),
            "kind": pa.array(pd.Categorical(TABLE.label, ["cat", "x", "a/b", "Zürich"], True)),
            "lists": with_nulls([[n, None][: n % 3] for n in range(60)]),
            "vector": pa.array([[n, n] for n in range(60)], pa.list_(pa.float32(), 2)),
            "image": with_nulls([{"bytes": bytes([n]), "size": [n]} for n in range(60)]),
            "map": with_nulls([[("k", n)] for n in range(60)], pa.map_(pa.string(), pa.int8())),
            "money": with_nulls([Decimal(n) / 4 for n in range(60)]),
            "time": with_nulls(range(60), pa.timestamp("ns", "Europe/Paris")),
            "truth": with_nulls(ROWS % 2 == 0),
            "view": with_nulls(TABLE.note, pa.string_view()),
            "id": pa.array([bytes([n]) * 16 for n in range(60)], pa.uuid()),
            "nothing": pa.nulls(60),
        },
        metadata={"origin": b"\xff"},
    )
    codecs = {"float": "zstd", "kind": "gzip", "lists.list.element": "lz4"}
    pq.write_table(table, "p.parquet", compression=codecs, row_group_size=16)
    with slabs_of(4000):
        run("split x.npy p.parquet --together --lengths 0,20,40 --shuffle --checksum -o o")
        run("verify o")
        run("join o/p.manifest.json -o back.parquet")
    source, rows = pq.ParquetFile("p.parquet"), np.load("o/x-00002.npy")
    for path, own in (("o/p-00002.parquet", rows), ("back.parquet", ROWS)):
        found, cells = pq.ParquetFile(path), source.read().to_pylist()
        assert repr(found.read().to_pylist()) == repr([cells[n] for n in own])
        assert (found.schema, found.metadata.metadata) == (source.schema, source.metadata.metadata)
        assert found.schema_arrow == source.schema_arrow
        groups = [file.metadata.row_group(0).to_dict() for file in (found, source)]
        assert (
            len({(g["num_rows"], *(c["compression"] for c in g["columns"])) for g in groups}) == 1
        )
        kinds = pd.read_parquet(path, columns=["kind"]).kind
        assert list(kinds.cat.categories) == ["cat", "x", "a/b", "Zürich"]


def test_the_far_dates_of_spark_survive():
    times = pa.table({"until": [datetime.datetime(9999, 12, 31)] * 60})
    pq.write_table(times, "p.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    run("split p.parquet -n 1")
    part = pq.ParquetFile("p-parts/p-00000.parquet", coerce_int96_timestamp_unit="us")
    assert (part.read(), part.schema.column(0).physical_type) == (times, "INT96")


@pytest.mark.parametrize("name", ["t.csv", "p.parquet"])
def test_verify_and_join_notice_a_changed_part(name):
    run(f"split {name} -n 3 -o o --checksum")
    part, whole = Path(f"o/{name[0]}-00001{name[1:]}"), TABLE[20:40]

    def rewrite(table):
        (table.to_csv if name == "t.csv" else table.to_parquet)(part, index=False)

    rewrite(whole)
    run("verify o")
    for table, message in (
        (whole.replace({"patient": {"007": "7"}}), "differs"),
        (whole[1:], "(19,), not (20,)"),
        (whole.rename(columns={"dose": "mass"}), "mass"),
    ):
        rewrite(table)
        assert message in refused("verify o")
        refused(f"join o -o back{name}")
    part.unlink()
    assert "--fill-missing" not in refused(f"join o -o back{name}")
    assert "list them" in refused(f"join o -o back{name} --fill-missing 0")
    run(f"split {name} -n 3 -o o --checksum --resume")
    run(f"join o -o back{name}")
    assert run(f"join o -o back{name} --resume --json").json["status"] == "already complete"
    run(f"verify back{name} --source {name}")
    part = Path(name)
    rewrite(TABLE.rename(columns={"dose": "mass"}))
    assert "not the source" in refused("verify o")


def test_shares_write_tables_as_privately_as_their_labels():
    os.chmod("t.csv", 0o600)
    for share in ("1/2", "0/2"):
        line = f"split x.npy t.csv p.parquet --together -n 4 --select label=cat --task {share}"
        reports = run(f"{line} -o o --json").json["splits"]
    assert list(np.concatenate(assert_aligned(reports))) == list(
        TABLE.query("label == 'cat'").index
    )
    run("split x.npy --by t.csv:label -o by")
    assert {os.stat(path).st_mode & 0o77 for path in ("o/x-00000.npy", "by/x-cat.npy")} == {0}


def test_a_column_that_is_named_like_a_period_has_a_way_out():
    TABLE.rename(columns={"label": "year"}).to_csv("y.csv", index=False)
    for sources in ("x.npy y.csv --together", "y.csv"):
        assert "--by /year" in attempt(f"split {sources} --by year").err
        run(f"split {sources} --by /year -o o --force")
        assert set(read("o/y-cat.csv").year) == {"cat"}


def test_a_killed_split_of_tables_is_resumed():
    line = "split x.npy t.csv p.parquet --together -n 4 --shuffle -o o"
    steps = count_steps(line.replace("-o o", "-o out"))
    for step in (steps // 4, steps // 2, steps * 4 // 5):
        assert victim(f"{line}{step}", step).status
        rows = assert_aligned(run(f"{line}{step} --resume --json").json["splits"])
        assert list(np.concatenate(rows)) == list(np.random.RandomState(0).permutation(60))


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["t.csv", "p.parquet"])
def test_a_table_stays_under_the_cap_that_its_refusal_names(name):
    table = pd.DataFrame({"row": range(200_000), "text": ["long " * 100, "short"] * 100_000})
    (table.to_csv if name == "t.csv" else table.to_parquet)(name, index=False)
    for line in (
        f"split {name} --fractions 90%,10% --shuffle -o o",
        "verify o",
        f"join o -o a{name}",
    ):
        (cap,) = re.findall(
            r"table needs .* Raise it to (\d+)", spawn(f"{line} --max-memory 160MiB").err
        )
        result = spawn(f"{line} --max-memory {cap}MiB", command=MEASURED)
        assert not result.status
        assert int(result.err.split()[-1]) < int(cap) * 1024


def test_info_lists_the_rows_and_columns():
    text, typed = run("info t.csv p.parquet --json").json["files"]
    assert (text["rows"], [column["name"] for column in text["columns"]]) == (60, list(TABLE))
    assert typed["columns"][3] == {"name": "dose", "type": "double"}
    assert "csv, 60 rows, 6 columns" in run("info t.csv").out


def test_only_parquet_needs_pyarrow():
    code = "import sys; sys.modules['pyarrow'] = None; import arraysplit_cli.__main__"
    command = [sys.executable, "-c", code]
    assert "extra named parquet" in spawn("split x.npy --by p.parquet:label", command=command).err
    assert json.loads(spawn("split t.csv --by label --json", command=command).out)["parts"][2:]
