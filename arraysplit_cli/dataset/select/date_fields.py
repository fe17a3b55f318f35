"""`time.month`, `time.season` and `time.hour`: the same stretch of every year or day."""

import re

import numpy as np

from arraysplit_cli.conventions.cf.times import UNITS, clock_of, noise_of
from arraysplit_cli.dataset.dates import period_starts
from arraysplit_cli.errors import UsageError
from arraysplit_cli.model.contents import Variable
from arraysplit_cli.model.layout import Values
from arraysplit_cli.model.selections import items_of

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_INITIALS = "".join(month[0] for month in _MONTHS)
_FORMS = {
    "month": "1 to 12, or a name such as jan",
    "season": "DJF, MAM, JJA, SON or other months' initials in a row, such as JJAS",
    "hour": "0 to 23",
}


def field_of(time: Variable, moments: Values, field: str) -> Values:
    """Return the hour of each moment, or else its month."""
    clock = clock_of(time)
    if field == "hour" and clock.unit in UNITS:  # The days of every calendar have 24 hours.
        floats = moments if moments.dtype.kind == "f" else moments.astype("f8")
        seconds = (floats.astype("f8") + noise_of(floats)) * float(UNITS[clock.unit])
        seconds += (epoch := clock.epoch).minute * 60 + epoch.second + epoch.microsecond / 1e6
        return np.asarray((seconds // 3600 + epoch.hour) % 24).astype(int)
    distinct, places = np.unique(moments, return_inverse=True)
    period = "hour" if field == "hour" else "month"
    starts = dict(period_starts(time.label, clock, distinct, period) if len(distinct) else ())
    numbers = np.array([int(name[-2:]) for name in starts.values()], int)
    return numbers[np.searchsorted(list(starts), places, "right") - 1]


def wanted(field: str, text: str) -> list[int]:
    """Return the hours or the months that were typed. A range may run through the new year."""
    cycle = list(range(24) if field == "hour" else range(1, 13))
    found = []
    # 12:00 is noon, and no range from there to midnight.
    for ends in items_of(re.sub(r"(?<=\d)(:00)+\b", "", text)):
        first = _stretch(field, ends[0])[0] if ends[0] else cycle[0]
        last = _stretch(field, ends[-1])[1] if ends[-1] else cycle[-1]
        found += (cycle * 2)[cycle.index(first) :][: (last - first) % len(cycle) + 1]
    return found


def _stretch(field: str, typed: str) -> tuple[int, int]:
    """Return the first and the last hour or month that a word stands for."""
    word = typed.lower()
    if field == "season":
        if 2 <= len(word) <= 12 and (start := (_INITIALS * 2).find(word)) >= 0:
            return start + 1, (start + len(word) - 1) % 12 + 1
    elif re.fullmatch(r"\d\d?", word):
        if int(word) in (range(24) if field == "hour" else range(1, 13)):
            return int(word), int(word)
    elif field == "month" and len(word) >= 3:
        for number, month in enumerate(_MONTHS, 1):
            if month.startswith(word):
                return number, number
    raise UsageError(f"{typed!r} is no {field}. Give {_FORMS[field]}.")
