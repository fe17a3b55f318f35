"""Seeded ways to damage a file, and the check that the damage gives no internal error."""

import io
import json
import os
import random
import re
import shutil
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import tifffile

from tests.support import attempt

JSON_VALUES = [
    *(None, True, 0, -1, 1, 2, 32, 1.5, float("inf"), 2**32, 10**30, [], [0], {}),
    *("", "4", "a\nb", "\ud800", [["a"]], {"name": 1}),
]
TEXTS = ["", "0", "-1", "2", "1.5", "nan", "1e999", "4294967296", "9" * 30, "x", "é", "XYZ", "1 2"]


def in_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(data))
        flipped = data[place] ^ 1 << rng.randrange(8)
        data[place] = rng.choice([0, 255, flipped, flipped, rng.choice(b'0123456789\n/",')])
    return data


def _places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


def _change(document, rng):
    """One entry goes, comes twice or gets another value, which is often of its own type."""
    owner, key = rng.choice(list(_places(document)))
    alike = [value for value in JSON_VALUES if type(value) is type(owner[key])]
    if (way := rng.random()) < 0.15:
        del owner[key]
    elif way < 0.25 and isinstance(owner, list):
        owner.append(owner[key])
    else:
        owner[key] = rng.choice(alike if alike and way < 0.5 else JSON_VALUES)
    return document


def in_json(data, rng):
    """Mostly an entry changes, since a changed byte would seldom get past the parser."""
    if rng.random() < 0.1:
        return in_bytes(data, rng)
    return json.dumps(_change(json.loads(data), rng)).encode()


def in_json_lines(data, rng):
    lines = data.strip().splitlines()
    number = rng.choice([0, rng.randrange(len(lines))])
    lines[number] = in_json(lines[number], rng)
    return b"\n".join(lines)


def in_manifest(data, rng):
    return with_checksum(_change(json.loads(data), rng))


def with_checksum(document):
    """The checksum is right, as in a manifest that another program has written."""
    document["split_crc32"] = zlib.crc32(json.dumps(document.get("split"), sort_keys=True).encode())
    return json.dumps(document).encode()


def in_safetensors_header(data, rng):
    end = 8 + int.from_bytes(data[:8], "little")
    header = in_json(data[8:end], rng)
    return len(header).to_bytes(8, "little") + header + data[end:]


def in_text(text, rng):
    """A value of XML, of ImageJ's lines or of JSON changes, or an attribute or element goes."""
    values = r'(?<==")[^"]*|(?<==)[^"\n]+$|(?<=>)[^<]+(?=<)|(?<=[ \[])[\d.]+'
    is_lost = text.startswith("<") and rng.random() < 0.3
    found = re.finditer(r' \w+="[^"]*"|<[^<]*/>' if is_lost else values, text, re.MULTILINE)
    start, stop = rng.choice(list(found)).span()
    return text[:start] + ("" if is_lost else rng.choice(TEXTS)) + text[stop:]


def in_tiff_text(tag):
    def damage(data, rng):
        with tifffile.TiffFile(stream := io.BytesIO(data)) as file:
            found = file.pages[0].tags[tag]
            found.overwrite(in_text(found.value, rng).encode())
        return stream.getvalue()

    return damage


def in_tiff_tag(data, rng):
    """The code, type, count or value of one tag changes."""
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        tag = rng.choice(list(rng.choice(list(file.pages)).tags))
        entry = tag.offset, tag.offset + file.tiff.tagsize
        start, stop = rng.choice([entry, (tag.valueoffset, tag.valueoffset + tag.valuebytecount)])
    return data[:start] + in_bytes(data[start:stop], rng) + data[stop:]


class Sample(NamedTuple):
    """The commands read `source`, of which the file `target` is damaged."""

    source: Path
    target: Path
    damage: Callable
    commands: Sequence[str]


def trials(sample, seed, quick_rounds):
    """Yield the result of each round, while its output lies in the folder `out`."""
    sound, rng = sample.target.read_bytes(), random.Random(seed)
    for number in range(int(os.environ.get("ARRAYSPLIT_EXAMPLES", quick_rounds))):
        sample.target.write_bytes(data := sample.damage(sound, rng))
        os.makedirs("out", exist_ok=True)
        result = attempt(sample.commands[number % len(sample.commands)], sample.source)
        if result.status:
            lines = [n for n in result.err.splitlines() if not n.startswith(("Warning:", "Note:"))]
            assert sum(line.startswith("Error: ") for line in lines) <= 1, (data, result.err)
            assert "out of memory" not in result.err, data
        yield result
        shutil.rmtree("out")
