import google_crc32c
import numcodecs
import numpy as np
import pytest

from arraysplit_cli.formats.codecs import Checksum, Zstd


def streamed_zeros(blocks, each):
    """A zstd frame that does not state its size, of run-length blocks."""
    headers = [each << 3 | 1 << 1 | (n == blocks - 1) for n in range(blocks)]
    return b"\x28\xb5\x2f\xfd\x00\x58" + b"".join(h.to_bytes(3, "little") + b"\0" for h in headers)


def test_a_zstd_stream_is_decoded_only_if_it_fits():
    assert bytes(Zstd(0).decode(streamed_zeros(2, 100), 1000)) == bytes(200)
    assert bytes(Zstd(0).decode(streamed_zeros(2, 100), 200)) == bytes(200)
    with pytest.raises(RuntimeError):
        Zstd(0).decode(np.frombuffer(streamed_zeros(1000, 2**17), "u1"), 1000)


def test_zstd_frames_of_every_kind_can_follow_one_another():
    skippable = b"\x5a\x2a\x4d\x18\x02\0\0\0hi"
    noise = np.random.default_rng(0).bytes(300_000)
    checked, plain = numcodecs.Zstd(checksum=True), numcodecs.Zstd()
    frames = skippable + checked.encode(noise) + plain.encode(bytes(300_000)) + skippable
    assert bytes(Zstd(0).decode(frames, 10**6)) == noise + bytes(300_000)
    assert bytes(Zstd(0).decode(frames + streamed_zeros(1, 5), 10**6)) == noise + bytes(300_005)
    with pytest.raises(ValueError, match="would inflate"):
        Zstd(0).decode(frames, 500_000)


def test_fletcher32_is_accepted_in_the_byte_order_of_old_hdf5():
    data = bytes(numcodecs.Fletcher32().encode(b"values"))
    old = data[:-4] + np.frombuffer(data[-4:], "u2").byteswap().tobytes()
    assert bytes(Checksum("fletcher32").decode(old, 6)) == b"values"
    with pytest.raises(ValueError, match="checksum is wrong"):
        Checksum("fletcher32").decode(data[:-4] + data[-4:][::-1], 6)


def test_crc32c_does_not_need_numcodecs_to_have_it(monkeypatch):
    monkeypatch.delitem(numcodecs.registry.codec_registry, "crc32c", raising=False)
    data = b"values" + google_crc32c.value(b"values").to_bytes(4, "little")
    assert Checksum("crc32c").encode(np.frombuffer(b"values", "u1")) == data
    assert Checksum("crc32c").decode(bytearray(data), 6) == b"values"
