"""Options' values, in the forms in which people type them. A ValueError says what is wrong."""

import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any

import click

from arraysplit_cli.errors import suggestion

if TYPE_CHECKING:
    from fractions import Fraction

_PREFIXES = "kmgtp"
LEVELS = {
    "none": range(0),
    "gzip": range(10),
    "zstd": range(-7, 23),
    "lz4": range(0),
    "lzf": range(0),
    "bzip2": range(1, 10),
    "blosc": range(10),
} | {f"blosc-{name}": range(10) for name in ("lz4", "lz4hc", "zstd", "zlib", "blosclz")}
_SYNONYMS = {"zlib": "gzip", "deflate": "gzip", "bz2": "bzip2", "blosc": "blosc-lz4"}
_CHOICES_ELSEWHERE = {"tif": "tiff", "outer": "union", "inner": "intersection"}


def items(text: str, separator: str = r"\s*,\s*|\s+") -> list[str]:
    """`2,5`, `2, 5`, `[2,5]`, `(2,)` and `2 5` are lists."""
    text = text.strip()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip()
    return re.split(separator, text.removesuffix(",").strip()) if text else []


def integer(text: str, least: int | None = None) -> int:
    """A count may end in k, M or G, or in Ki, Mi or Gi."""
    try:
        scaled = re.fullmatch(r"([\d.]+)\s*([kmg])(i?)", text.strip(), re.IGNORECASE)
        number = Decimal(scaled[1] if scaled else text.strip())
        if scaled:
            number *= (1024 if scaled[3] else 1000) ** (_PREFIXES.index(scaled[2].lower()) + 1)
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite() or number.copy_abs() >= 2**63 or number != int(number):
        if re.fullmatch(rf"\s*[\d.]+\s*([{_PREFIXES}]i?)?b\s*", text, re.IGNORECASE):
            raise ValueError(
                f"{text} is no count of elements. To cap a part's bytes, use --max-bytes"
            )
        raise ValueError(f"{text!r} is no whole number of at most 64 bits")
    if least is not None and number < least:
        raise ValueError(f"{text} is less than {least}")
    return int(number)


def integers(text: str, least: int | None = None, empty: bool = False) -> tuple[int, ...]:
    if re.search(r"\d,0\d\d(?!\d)", text):
        raise ValueError(
            f"a comma separates numbers, so {text} is ambiguous. Write a thousand as 1_000"
        )
    numbers = tuple(integer(item, least) for item in items(text, r"\s*[,x]\s*|\s+"))
    if not numbers and not empty:
        raise ValueError("the list is empty")
    return numbers


def size(text: str, least: int = 1) -> int:
    match = re.fullmatch(
        rf"([\d_]*\.?\d+(?:e\d\d?)?)\s*(?:([{_PREFIXES}])(i?))?b?", text.strip().lower()
    )
    if match is None:
        raise ValueError(f"{text!r} is no size, such as 500MB or 1.5GiB")
    power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
    if (nbytes := int(Decimal(match[1]) * (1024 if match[3] else 1000) ** power)) < least:
        raise ValueError("the size must be at least one byte")
    return nbytes


def fractions(text: str) -> "tuple[Fraction, ...]":
    from fractions import Fraction

    try:
        if re.search(r"[eE][-+]?\d{3}|\d{100}", text):  # Exact arithmetic would take for ever.
            raise ValueError
        is_list = re.fullmatch(r"[\d.%]+([:/][\d.%]+)+", text.strip())
        shares = re.split("[:/]", text.strip()) if is_list else items(re.sub(r"\s+%", "%", text))
        numbers = [Fraction(share.removesuffix("%")) for share in shares]
        are_percent = abs(float(sum(numbers)) - 100) < 1e-4
        return tuple(
            number / (100 if are_percent or "%" in share else 1)
            for number, share in zip(numbers, shares, strict=True)
        )
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"{text!r} is no list of shares, such as 0.8,0.2 or 80%,20%") from None


def share(text: str) -> tuple[int, int]:
    number, _, count = text.partition("/")
    if not count or not 0 <= integer(number) < integer(count):
        raise ValueError(f"{text!r} is not K/N with K from 0 to N - 1, such as 0/8")
    return integer(number), integer(count)


def words(text: str) -> tuple[str, ...]:
    return tuple(item.strip("'\"") for item in items(text, r"\s*,\s*"))


def axes(text: str) -> tuple[int | str, ...]:
    listed = items(text) if re.fullmatch(r"[-+\d\s,()\[\]]*", text) else words(text)
    if not listed or "" in listed:
        raise ValueError("an axis is a number or a name")
    return tuple(int(word) if re.fullmatch(r"[-+]?\d+", word) else word for word in listed)


def dims(text: str) -> tuple[str, ...]:
    names = words(text)
    if not names or not all(re.fullmatch(r"(?![-+]?\d+$)[^/=]+", name) for name in names):
        raise ValueError(f"{text!r} is no list of names, such as z,y,x")
    if len(set(names)) < len(names):
        raise ValueError("each axis needs a name of its own")
    return names


def order(text: str) -> tuple[int | str, ...]:
    """Parse `0,3,1,2` or `lat,lon,time`."""
    listed = axes(text)
    count, numbers = len(listed), [axis for axis in listed if isinstance(axis, int)]
    places = {number % count for number in numbers if -count <= number < count}
    if len(places if numbers else set(listed)) < count:
        raise ValueError("give each axis once, and all by number or all by name, as in 0,3,1,2")
    return listed


def widths(text: str) -> tuple[tuple[int, int], ...]:
    """Parse `2`, `1:2` or `1:2,0:3`, and also NumPy's `((1,2),(0,3))`."""
    nested = re.fullmatch(r"\s*[(\[]\s*([(\[].*[)\]])\s*,?\s*[)\]]\s*", text)
    if nested:
        pairs = [items(pair) for pair in re.findall(r"[(\[].*?[)\]]", nested[1])]
    else:
        pairs = [item.split(":") for item in items(re.sub(r"\s*:\s*", ":", text))]
    if not pairs or any(len(pair) not in (1, 2) for pair in pairs):
        raise ValueError(f"{text!r} is no width, such as 2, 1:2 or 1:2,0:3")
    return tuple((integer(pair[0], 0), integer(pair[-1], 0)) for pair in pairs)


def grid(text: str) -> Any:
    if text.strip().lower() in ("auto", "none"):
        return text.strip().lower()
    if ":" in text and "=" not in text:
        raise ValueError("a name and its length take an equals sign, as in time=-1,lat=10")
    pairs = [word.rpartition("=") for word in words(text)] if "=" in text else []
    if not all(name.strip() for name, _, _ in pairs):
        raise ValueError("name every length, as in time=-1,lat=10, or none of them")
    named = {name.strip(): integer(length, -1) for name, _, length in pairs}
    lengths = tuple(named.values()) or integers(text, -1)
    if 0 in lengths:
        raise ValueError("a length must be at least 1, or -1 for the whole axis")
    return named or lengths


def compression(text: str) -> tuple[str, int | None]:
    name, _, level = (part.strip() for part in text.lower().partition(":"))
    name = _SYNONYMS.get(name.replace("_", "-"), name.replace("_", "-"))
    if name not in LEVELS:
        raise ValueError(f"{text!r} is none of {', '.join(LEVELS)}")
    if level and integer(level) not in (levels := LEVELS[name]):
        raise ValueError(
            f"{name} has " + (f"levels {levels[0]} to {levels[-1]}" if levels else "no levels")
        )
    return name, integer(level) if level else None


def overlaps(text: str) -> tuple[tuple[int, int], ...]:
    """Parse `2` or `1:0`, once or for each axis."""
    return widths(text) if ":" in text else tuple((n, n) for n in integers(text, 0))


def slices(text: str) -> tuple[tuple[int | str | None, slice], ...]:
    """Parse `10:50`, `::2` or `time=0:24,2=5:`."""
    parsed = []
    for item in items(text, r"\s*,\s*") or [""]:
        name, _, bounds = item.rpartition("=")
        numbers = [integer(n) if n.strip() not in ("", "None") else None for n in bounds.split(":")]
        if len(numbers) not in (2, 3):
            raise ValueError(f"{item!r} is no slice, such as 10:50, ::2 or time=5:6")
        if numbers[2:] == [0]:
            raise ValueError("the step of a slice cannot be 0")
        parsed.append((axes(name)[0] if name.strip() else None, slice(*numbers)))
    return tuple(parsed)


def tolerance(text: str) -> float:
    if not 0 <= (number := float(text)) < 1:
        raise ValueError(f"{text} is no relative difference from 0 to 1, such as 1e-6")
    return number


def casts(text: str) -> tuple[tuple[str | None, Any], ...]:
    """Parse `f4` or `images=u1,labels=i2`."""
    from arraysplit_cli.model.small_floats import kind_of

    parsed = []
    for item in words(text) or [""]:
        name, _, kind = item.rpartition("=")
        if kind_of(target := dtype(kind)) not in "biufcSUMm" or not target.itemsize:
            raise ValueError(f"cannot cast to {kind}. Give a number's type, or text such as U8")
        if target.kind in "Mm" and "[" not in target.str:
            raise ValueError(f"{kind} needs a unit, as in {kind}[s]")
        parsed.append((name.strip() or None, target))
    return tuple(parsed)


def seed(text: str) -> int:
    if (number := integer(text, 0)) >= 2**32:
        raise ValueError(f"{text} is more than NumPy's largest seed, {2**32 - 1}")
    return number


def dtype(text: str) -> Any:
    """NumPy's own spelling comes first, in which i8 has 8 bytes and U8 is text. Only its f16, a
    float of 16 bytes, yields to the far more common half."""
    from arraysplit_cli.model.small_floats import SMALL_FLOATS, dtype_named

    name = re.sub(r"^(torch|j?np|numpy|ml_dtypes)\.", "", text.strip().lower())
    name = re.sub(r"^(b?)fp?(16|32|64)$", r"\1float\2", name)
    name = re.sub(r"^(?:i|(u))(16|32|64)$", r"\1int\2", name)
    name = {"I8": "int8", "F8": "float8"}.get(text.strip(), name)  # As safetensors counts, in bits.
    name = re.sub(r"^(fp?8_?)?(?=e\dm\d)", "float8_", re.sub(r"^((fp?8_?)?e4m3)$", r"\1fn", name))
    if name not in SMALL_FLOATS and re.match("(fp|float)8", name):
        raise ValueError(f"{text!r} is none of the 8-bit floats {', '.join(SMALL_FLOATS[1:])}")
    for spelling in (name,) if name == "float16" else (text.strip(), name):
        with suppress(TypeError, SyntaxError):
            return dtype_named(spelling)
    raise ValueError(f"{text!r} is no dtype, such as f4, uint8 or bfloat16")


class Choice(click.Choice):  # type: ignore[type-arg]
    """`note` follows the list of names if none of them was given."""

    def __init__(self, *names: str, note: str = "") -> None:
        super().__init__(names, case_sensitive=False)
        self.note = note

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        ours = _CHOICES_ELSEWHERE.get(value.lower())
        return super().convert(ours if ours in self.choices else value, param, ctx)

    def get_invalid_choice_message(self, value: Any, ctx: click.Context | None) -> str:
        message = super().get_invalid_choice_message(value, ctx)
        return message + (f" {self.note}" if self.note else suggestion(value, list(self.choices)))


def at_least(least: int, parse: Callable[[str, int], Any]) -> Callable[[str], Any]:
    return lambda text: parse(text, least)


def any_integers(text: str) -> tuple[int, ...]:
    return integers(text, empty=True)


def shape(text: str) -> tuple[int, ...]:
    return integers(text, -1, empty=True)


def label(text: str) -> tuple[str, tuple[str, ...]]:
    """Parse `member` or `sample=a,b`. Quotes are those of CSV."""
    import csv

    name, has_values, rest = (part.strip() for part in text.partition("="))
    if not re.fullmatch(r"\w[^/,]*", name):
        raise ValueError(f"{text!r} does not begin with a name, as member or sample=a,b does")
    rows = csv.reader(rest.splitlines(), skipinitialspace=True)
    labels = tuple(item.strip() for row in rows for item in row)
    if has_values and not (labels and all(labels)):
        raise ValueError(f"{text!r} has an empty label")
    return name, labels


def pair(text: str) -> tuple[str, str]:
    first, _, second = (word.strip() for word in text.partition(":"))
    if not (first and second):
        raise ValueError("it must be two arrays with a colon between, such as offsets:tokens")
    return first, second
