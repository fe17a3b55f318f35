"""Encoding with a quicker encoder than a level asks for, where samples show that it costs no space.

No reader depends on a level. Each choice rests on one chunk's bytes alone, so work that is done
twice gives the same bytes, and an array whose nature changes along its length is followed.
"""

import zlib
from importlib.util import find_spec
from typing import Any

import numpy as np

from arraysplit_cli.formats.codecs import Deflate, Step, Zstd

_LEAST_BYTES = 2**18
"""A smaller chunk is encoded in little more time than its samples would take."""
_WINDOW = 2**15
"""Deflate finds repeats this far back."""
_HAS_ISAL = find_spec("isal") is not None
"""It is installed only on the processors for which it has wheels."""


def quickened(step: Step) -> Step:
    if isinstance(step, Deflate) and step.level:
        return _QuickDeflate(step.level, step.gzip)
    if isinstance(step, Zstd) and (step.level or 3) > 1:
        return _QuickZstd(step.level, step.checksum)
    return step


class _QuickDeflate(Deflate):
    """It tries ISA-L, and then libdeflate's first level, against zlib at the stated level."""

    def encode(self, data: Any) -> Any:
        if len(data) < _LEAST_BYTES:
            return super().encode(data)
        # The samples are spread evenly, since the shuffle filter makes unlike stretches.
        view, count, size = memoryview(data), max(len(data) >> 19, 4), min(len(data) >> 7, 4096)
        starts = [len(data) * (2 * i + 1) // (2 * count) - size // 2 for i in range(count)]
        stated = sum(self._stated_size(view, start, size) for start in starts)
        # What shrinks to a sixth is quick to encode anyway, and its samples are mostly headers.
        if stated > count * size / 6:
            if _HAS_ISAL and sum(_isal_size(view, at, size) for at in starts) <= 1.01 * stated:
                return _isal(data, self.gzip)
            if sum(_first_size(view, at, size) for at in starts) <= 1.02 * stated:
                return Deflate(1, self.gzip).encode(data)
        return super().encode(data)

    def _stated_size(self, data: memoryview, start: int, size: int) -> int:
        """Return what zlib makes of a sample, when it knows all that precedes it."""
        before = data[max(start - _WINDOW, 0) : start]
        encoder = zlib.compressobj(min(self.level, 9), zdict=before)
        stream = encoder.compress(data[start : start + size]) + encoder.flush()
        return len(stream) - 4  # Those bytes name the dictionary.


def _isal(data: Any, gzip: bool = False) -> bytes:
    from isal import isal_zlib

    return isal_zlib.compress(data, 2, isal_zlib.MAX_WBITS + 16 * gzip)


def _isal_size(data: memoryview, start: int, size: int) -> int:
    """ISA-L sees the sample alone, since in a whole chunk it overlooks many repeats."""
    return len(_isal(data[start : start + size]))


def _first_size(data: memoryview, start: int, size: int) -> int:
    """Return what a sample adds to a stream of libdeflate's first level, with zlib's wrapping."""
    both = data[start - _WINDOW // 4 : start + size]
    return len(Deflate(1).encode(both)) - len(Deflate(1).encode(both[:-size])) + 6


class _QuickZstd(Zstd):
    """On noise, no level of zstd finds more than the first."""

    def encode(self, data: Any) -> Any:
        body = _without_padding(memoryview(data)) if len(data) >= 2 * _LEAST_BYTES else None
        if body and len(body) >= _LEAST_BYTES // 2 and not _has_repeats(body):
            sample, quick = body[len(body) // 2 :][: 2**16], Zstd(1, self.checksum)
            stated = len(super().encode(sample))
            if stated > len(sample) / 2 and len(quick.encode(sample)) <= 1.005 * stated:
                return quick.encode(data)
        return super().encode(data)


def _without_padding(data: memoryview) -> memoryview:
    """Cut off the fill values that complete an array's last chunk. Every level shrinks those."""
    words = np.frombuffer(data, np.uint64, len(data) // 8)
    if words[-1] != words[-2]:
        return data
    is_padding = words[::-1] == words[-1]
    return data[: 8 * (len(words) - int(is_padding.argmin()))]


def _has_repeats(data: Any) -> bool:
    """Whether the end repeats earlier bytes, as a constant map does, which no sample would show.

    Eight bytes are compared at each offset of the end, and so at few offsets of the rest.
    """
    words = np.ndarray(len(data) - 7, np.uint64, data, strides=1)
    end, earlier = np.sort(words[-512:]), words[:-512:512]
    return bool((end.take(end.searchsorted(earlier), mode="clip") == earlier).any())
