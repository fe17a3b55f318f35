"""Times as numbers since an epoch, in any calendar, and the periods that they fall in."""

import re
import warnings
from collections.abc import Callable
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import cftime
import numpy as np

from arraysplit_cli.conventions.cf.coordinates import counts_time, is_text_time, text_attribute
from arraysplit_cli.conventions.cf.packing import decoded
from arraysplit_cli.errors import Refusal, UsageError
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.layout import Values

Date = Any
"""A date is a `cftime.datetime`."""

UNITS = {
    "weeks": Fraction(604_800),
    "days": Fraction(86_400),
    "hours": Fraction(3600),
    "minutes": Fraction(60),
    "seconds": Fraction(1),
    "milliseconds": Fraction(1, 10**3),
    "microseconds": Fraction(1, 10**6),
    "nanoseconds": Fraction(1, 10**9),
}
"""Each unit has so many seconds."""
_MONTHS = {"months": 1, "years": 12}
_SHORT_UNITS = {"d": "day", "h": "hour", "hr": "hour", "min": "minute", "sec": "second"}
_SHORT_UNITS |= {"": "second", "m": "millisecond", "u": "microsecond", "n": "nanosecond"}
_SHORT_UNITS |= {"msec": "millisecond", "millisec": "millisecond", "microsec": "microsecond"}
_CALENDARS = {"": "standard", "gregorian": "standard", "365_day": "noleap", "365": "noleap"}
_CALENDARS |= {"no_leap": "noleap", "366_day": "all_leap", "366": "all_leap", "360": "360_day"}
_DATE = re.compile(
    r"(-?\d{1,6})(?:-(\d\d?)(?:-(\d\d?)(?:[T_ ]+(\d\d?)(?::(\d\d?)(?::(\d\d?(?:\.\d*)?))?)?)?)?)?"
    r"\s*(?:Z|UTC|GMT|([-+]|(?<=\s))(\d\d?):?(\d\d)?)?",
    re.IGNORECASE,
)
_SEASONS = ("DJF", "MAM", "JJA", "SON")
_MICROSECOND = timedelta(microseconds=1)


def calendar_of(variable: Variable) -> str:
    name = text_attribute(variable, "calendar").lower()
    return _CALENDARS.get(name, name)


class Clock(NamedTuple):
    """What the numbers of a time mean."""

    unit: str
    epoch: Date
    calendar: str

    def date(self, value: Any) -> Date:
        """A float is taken for the whole hour, minute or second that its last digit allows."""
        if months := _MONTHS.get(self.unit):
            whole, rest = divmod(float(value) * months + 1e-4, 1)
            start, stop = (_months_later(self.epoch, int(whole) + n) for n in (0, 1))
            return start + timedelta(seconds=round((stop - start).total_seconds() * (rest - 1e-4)))
        seconds = Fraction(value.item()) * UNITS[self.unit]
        if value.dtype.kind == "f":
            noise = Fraction(noise_of(value).item()) * UNITS[self.unit]
            since = seconds + (past := self.epoch.minute * 60 + self.epoch.second)
            near = (round(since / step) * step - past for step in (3600, 60, 1))
            seconds = next((Fraction(n) for n in near if abs(n - seconds) <= noise), seconds)
        with warnings.catch_warnings(action="ignore"):
            return self.epoch + timedelta(microseconds=seconds * 10**6 // 1)

    def number(self, date: Date) -> Fraction:
        if months := _MONTHS.get(self.unit):
            whole = (date.year - self.epoch.year) * 12 + date.month - self.epoch.month
            whole -= _months_later(self.epoch, whole) > date
            start, stop = (_months_later(self.epoch, whole + n) for n in (0, 1))
            return Fraction(whole + Fraction((date - start) / (stop - start)), months)
        with warnings.catch_warnings(action="ignore"):
            if date.calendar != self.epoch.calendar:
                date = date.change_calendar(self.epoch.calendar)
            return Fraction((date - self.epoch) // _MICROSECOND, 10**6) / UNITS[self.unit]

    def duration_text(self, count: float) -> str:
        """Return so many units in the longest unit of which they are a whole number."""
        unit = self.unit
        for longer in list(UNITS)[1:] if unit in UNITS else ():
            number = count * UNITS[self.unit] / UNITS[longer]
            if abs(number - round(number)) < 1e-4 * abs(number):
                count, unit = round(number), longer
                break
        return f"{count:g} {unit.removesuffix('s') if count == 1 else unit}"

    def period(self, text: str) -> tuple[Fraction, Fraction]:
        """Return where a date begins and ends. A partial one stands for its whole period."""
        try:
            start, fields = _parsed(text, self.calendar)
        except ValueError:
            raise UsageError(
                f"{text!r} is no date of the calendar {self.calendar}, such as 2021, 2021-03 or "
                "2021-03-05T06:00. A range has two dots, as in 2020-12..2021-02."
            ) from None
        if fields < 3:
            return self.number(start), self.number(_months_later(start, 12 if fields == 1 else 1))
        length = timedelta(seconds=(86_400, 3600, 60, 1)[fields - 3])
        return self.number(start), self.number(start + length)


def noise_of(values: Any) -> Any:
    """Return how far floats may lie from the times that they stand for, as doubles."""
    # A double's last digits are far below a second, so they may have been rounded a few times.
    return abs(np.spacing(values)).astype("f8") * (4 if values.dtype.itemsize >= 8 else 0.501)


def clock_of(time: Variable) -> Clock:
    """Return the clock of the numbers that `numbers_of` gives."""
    if time.dtype.kind == "M" or is_text_time(time):
        unit = "nanoseconds" if time.dtype.str.endswith("[ns]") else "microseconds"
        return _clock(f"{unit} since 1970-01-01", "proleptic_gregorian")
    if "month_lengths" in time.attributes:
        raise Refusal(
            f"{time.label} has a calendar of its own in month_lengths, whose dates cannot be read. "
            "Go by indices, with --slice or --size."
        )
    try:
        return _clock(units := text_attribute(time, "units"), calendar_of(time))
    except (OverflowError, ValueError) as error:
        raise Refusal(
            f"{time.label}: cannot read {units} ({calendar_of(time)}): {error}"
        ) from error


def bounds_clock(bounds: Variable, time: Variable) -> Clock:
    """Bounds take from their time whatever they do not say themselves."""
    clock = clock_of(time)
    if bounds.dtype.kind != "M" and not counts_time(bounds):
        return clock
    calendar = calendar_of(bounds) if "calendar" in bounds.attributes else clock.calendar
    return clock_of(bounds.with_attributes({"calendar": calendar}))


def duration_clock(duration: Variable) -> Clock:
    """All durations count from one moment, in a calendar that no time shares."""
    units = text_attribute(duration, "units")
    return _clock(f"{units} since 2000-01-01", "noleap")._replace(calendar="of durations")


@lru_cache(maxsize=64)
def _clock(units: str, calendar: str) -> Clock:
    word, since = re.split(r"\s+since\s+", units, maxsplit=1, flags=re.IGNORECASE)
    word = word.lower().removesuffix("s")
    unit = _SHORT_UNITS.get(word, word) + "s"
    if unit not in UNITS and unit not in _MONTHS:
        raise ValueError("its unit is unknown")
    return Clock(unit, _parsed(since, calendar)[0], calendar)


def _parsed(text: str, calendar: str) -> tuple[Date, int]:
    """Return a date in UTC, and how many of its six fields were given."""
    if not (match := _DATE.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is no date")
    *given, sign, hours, minutes = match.groups()
    fields = [float(field) for field in given if field is not None]
    whole = [*map(int, fields), *(1, 1, 1, 0, 0, 0)[len(fields) :]]
    with warnings.catch_warnings(action="ignore"):
        date = cftime.datetime(*whole, calendar=calendar)
        zone = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
        date += timedelta(seconds=fields[-1] % 1) + (zone if sign == "-" else -zone)
    return date, len(fields)


def _months_later(date: Date, count: int) -> Date:
    year, month = divmod(date.year * 12 + date.month - 1 + count, 12)
    with warnings.catch_warnings(action="ignore"):
        first = date.replace(year=year, month=month + 1, day=1)
        return first.replace(day=min(date.day, first.daysinmonth))


def month_start(date: Date, later: int) -> Date:
    """Return the start of the month that lies so many after a date's own."""
    with warnings.catch_warnings(action="ignore"):
        return _months_later(date.replace(day=1, hour=0, minute=0, second=0, microsecond=0), later)


def numbers_of(time: Variable, values: Values, is_complete: bool = False) -> tuple[Values, Values]:
    """Return a time's values as numbers of its clock, and which of them are missing."""
    if is_text_time(time):
        texts = np.ascontiguousarray(values).view(f"S{values.shape[1]}")[:, 0]
        try:
            values = np.strings.replace(texts, b"_", b"T").astype("M8[s]")
        except ValueError as error:
            raise Refusal(f"{time.label} holds text that is no date: {error}") from error
    if values.dtype.kind != "M":
        return decoded(time, values, is_complete)
    unit = "ns" if clock_of(time).unit == "nanoseconds" else "us"
    return values.astype(f"M8[{unit}]").astype(np.int64), np.isnat(values)


def date_text(date: Date, separator: str = ":") -> str:
    """Return a date as `--select` takes it, with its time unless that is midnight."""
    day = PERIODS["day"](date)
    if not (date.hour or date.minute or date.second):
        return day
    fields = (date.hour, date.minute, date.second)[: 3 if date.second else 2]
    return f"{day}T{separator.join(f'{field:02}' for field in fields)}"


def _iso_week(date: Date) -> str:
    """A week belongs to the year of its Thursday."""
    if date.calendar not in ("standard", "proleptic_gregorian"):
        raise Refusal(f"the calendar {date.calendar} has no weeks. Use --size.")
    thursday = date + timedelta(days=3 - date.dayofwk)
    return f"{thursday.year:04}-W{(thursday.dayofyr - 1) // 7 + 1:02}"


PERIODS: dict[str, Callable[[Date], str]] = {
    "decade": lambda date: f"{date.year // 10 * 10:04}s",
    "year": "{0.year:04}".format,
    # December goes with the next year, so that a winter is one part.
    "season": lambda date: f"{date.year + date.month // 12:04}-{_SEASONS[date.month % 12 // 3]}",
    "month": "{0.year:04}-{0.month:02}".format,
    "week": _iso_week,
    "day": "{0.year:04}-{0.month:02}-{0.day:02}".format,
    "hour": "{0.year:04}-{0.month:02}-{0.day:02}T{0.hour:02}".format,
}
"""Each function names the period in which a date falls."""
