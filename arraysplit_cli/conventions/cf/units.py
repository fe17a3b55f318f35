"""Telling that two spellings of a unit are the same."""

import re

_SYNONYMS = {"kelvin": "K", "degk": "K", "deg_k": "K", "meter": "m", "metre": "m", "second": "s"}
_SYNONYMS |= {"sec": "s", "degc": "degC", "deg_c": "degC", "celsius": "degC", "percent": "%"}
_SYNONYMS |= {"degree_celsius": "degC", "degree_c": "degC", "millibar": "hPa", "mbar": "hPa"}
_SYNONYMS |= {"mb": "hPa", "day": "d", "hour": "h", "hr": "h", "degree": "deg"}
_SYNONYMS |= {f"degree{end}": "degree_north" for end in ("_north", "_n", "n")}
_SYNONYMS |= {f"degree{end}": "degree_east" for end in ("_east", "_e", "e")}


def plain_units(text: str) -> str:
    """`m/s`, `m s-1` and `meters second**-1` are the same."""
    factors = []
    plain = re.sub(r"/\s*\(([^()/]*)\)", lambda m: "/" + "/".join(m[1].split()), text)
    for divides, factor in re.findall(r"(/?)\s*([^\s/.*]+)", re.sub(r"\*\*|\^", "", plain)):
        if not (match := re.fullmatch(r"([A-Za-z_%]+)(-?\d+)?", factor)):
            return text.strip()
        singular = re.sub(r"(?<=...)s(?=$|_)|(?<=degree)s", "", match[1].lower())
        power = int(match[2] or 1) * (-1 if divides else 1)
        factors.append(f"{_SYNONYMS.get(singular, match[1])}^{power}")
    return " ".join(sorted(factors))
