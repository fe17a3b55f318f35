"""The text of --select and --by. Its values stay text until their coordinate is known."""

import re
from collections.abc import Iterable

Ends = tuple[str, ...]
"""This is one value, or the two ends of a range, of which one may be empty."""

PERIODS = ("decade", "year", "season", "month", "week", "day", "hour")
"""--by cuts time into these."""
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_QUOTED = r"""(?:"(?:[^"]|"")*"|'[^']*')"""
_ITEM = rf"\s*({_QUOTED}(?=\s*(?:,|\Z))|[^,]*)\s*(?:,|\Z)"
_FIELD = re.compile(rf"""(?:\s*({_QUOTED}|(?!{_QUOTED})[^,="\s][^,=]*|)\s*=)?{_ITEM}""")


def selections(text: str) -> tuple[tuple[str, str], ...]:
    """Parse `lat=30..60,level=500,850`. A comma that no NAME= follows continues a list."""
    bare = text.strip()
    if bare[:1] + bare[-1:] in ("[]", "()") or re.fullmatch(_QUOTED, bare):
        bare = bare[1:-1]
    found: list[tuple[str, list[str]]] = []
    for field in (field for field in _FIELD.finditer(bare) if field[0].strip()):
        name, item = field[1], field[2].strip()
        if item.startswith('"') and not re.fullmatch(_QUOTED, item):
            raise ValueError(f'{text!r} has a stray quote. Within quotes, write one as ""')
        if name:
            found.append((_unquoted(name.strip()), []))
        if name == "" or not (found and item.strip(" .:")):
            found.clear()
            break
        found[-1][1].append(item)
    if not found:
        raise ValueError(
            f"{text!r} is not NAME=VALUE, NAME=A,B or NAME=LOW..HIGH, such as lat=30..60"
        )
    return tuple((name, ",".join(items)) for name, items in found)


def with_lists(selects: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Selections narrow each other, but `level=500,level=850` can only mean both numbers."""
    found: list[tuple[str, str]] = []
    lists: dict[str, int] = {}
    for name, text in selects:
        is_number = re.fullmatch(NUMBER, text)
        if is_number and (place := lists.setdefault(name, len(found))) < len(found):
            found[place] = name, f"{found[place][1]},{text}"
        else:
            found.append((name, text))
    return found


def items_of(text: str) -> list[Ends]:
    """Parse what follows a name, such as `500,850`, `30..60` or `B,"T, naive"`."""
    if re.fullmatch(rf"[\[(]{NUMBER}(,{NUMBER})+[\])]", text):
        text = text[1:-1]
    return [_ends(item) for item in map(str.strip, re.findall(_ITEM, text)) if item]


def name_and_field(name: str) -> tuple[str, str | None]:
    """Parse `time.month`, or xarray's `time.dt.month`."""
    found = re.fullmatch(r"(.+?)(?:\.dt)?\.(month|season|hour)", name, re.IGNORECASE)
    return (found[1], found[2].lower()) if found else (name, None)


def _ends(item: str) -> Ends:
    if re.fullmatch(_QUOTED, item):
        return (_unquoted(item),)
    is_slice = re.fullmatch(rf"({NUMBER})?\s*:\s*({NUMBER})?", item)
    return tuple(end.strip() for end in item.split(":" if is_slice else "..", 1))


def _unquoted(text: str) -> str:
    if not re.fullmatch(_QUOTED, text):
        return text
    return text[1:-1].replace('""', '"') if text[0] == '"' else text[1:-1]
