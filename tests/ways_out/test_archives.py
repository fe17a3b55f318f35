"""The ways out that lead to --append, and those that it offers."""

import numpy as np
import pytest

from tests.append.days import days, days_in, opened, values_of
from tests.conventions import climate
from tests.support import refused, run
from tests.ways_out.test_ways_out import follow

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def archive():
    run("join -o all.nc", days(0, 1))
    days(2, name="new.nc")


@pytest.mark.parametrize(
    ("line", "change", "held"),
    [
        ("join new.nc -o all.nc", "--force", [2]),
        ("join new.nc -o all.nc", "--append", [0, 1, 2]),
        ("join new.nc -o all.nc --dry-run", "--dry-run => --append", [0, 1, 2]),
        ("join all.nc new.nc -o all.nc", "--append", [0, 1, 2]),
    ],
)
def test_an_output_that_exists(line, change, held):
    run(follow(line, "all.nc", change)[0])
    assert days_in("all.nc") == held


def test_append_is_not_offered_where_it_does_not_apply():
    run("join new.nc -d tas -o tas.bin")
    for line in ("convert new.nc -o all.nc", "join new.nc -d tas -o tas.bin"):
        assert "--force" in (message := refused(line)) and "--append" not in message


@pytest.mark.parametrize(("choice", "shift"), [("first", 0), ("last", 1)])
def test_a_record_with_other_values(choice, shift):
    line = f"join {days(1, shift=1)} --append -o all.nc"
    run(follow(line, "has other values", f"--duplicates {choice}")[0])
    expected = np.concatenate([values_of([0]), values_of([1]) + shift])
    np.testing.assert_array_equal(opened("all.nc").tas, expected)


def test_numbers_that_are_wider_than_the_archives():
    run("convert new.nc --cast float64 -o wide.nc")
    run(follow("join wide.nc --append -o all.nc", "may not hold", "--cast tas=float32")[0])
    assert days_in("all.nc") == [0, 1, 2]


def test_events_that_share_their_time_with_the_last_ones():
    def events(name, seconds, sizes):
        time = "obs", seconds, {"units": "seconds since 2021-01-01", "standard_name": "time"}
        return climate.write(name, {"time": time, "size": ("obs", sizes, {"coordinates": "time"})})

    events("events.nc", [1, 5, 5], [1, 2, 3])
    line = f"join {events('more.nc', [5, 6], [4, 5])} --append -o events.nc"
    run(line := follow(line, "has other values", "--no-sort")[0])
    assert "Nothing to do" in run(line).err
    assert opened("events.nc")["size"].values.tolist() == [1, 2, 3, 4, 5]


def test_another_station_at_the_same_time():
    time = "station", [0], {"units": "days since 2021-01-01", "standard_name": "time"}
    for number in (1, 2):
        rain = "station", [number], {"coordinates": "time"}
        climate.write(f"{number}.nc", {"time": time, "rain": rain})
    run(follow("join 2.nc --append -o 1.nc", "has other values", "--no-sort")[0])
    assert opened("1.nc").rain.values.tolist() == [1, 2]


def test_an_array_that_only_the_archive_has():
    (old := opened("all.nc")).assign(pr=old.tas).to_netcdf("more.nc")
    assert "convert it with the same --exclude" in refused("join new.nc --append -o more.nc")
    run("convert more.nc --exclude pr -o less.nc")
    run("join new.nc --append -o less.nc")
    assert days_in("less.nc") == [0, 1, 2]
