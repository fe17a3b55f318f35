import numpy as np
import pytest

from arraysplit_cli.formats.codecs import Zstd


def streamed_zeros(blocks, each):
    """A zstd frame that does not state its size, of run-length blocks."""
    headers = [each << 3 | 1 << 1 | (n == blocks - 1) for n in range(blocks)]
    return b"\x28\xb5\x2f\xfd\x00\x58" + b"".join(h.to_bytes(3, "little") + b"\0" for h in headers)


def test_a_zstd_stream_is_decoded_only_if_it_fits():
    assert bytes(Zstd(0).decode(streamed_zeros(2, 100), 1000)) == bytes(200)
    assert bytes(Zstd(0).decode(streamed_zeros(2, 100), 200)) == bytes(200)
    with pytest.raises(RuntimeError):
        Zstd(0).decode(np.frombuffer(streamed_zeros(1000, 2**17), "u1"), 1000)
