"""nvCOMP's deflate and zstd beside all cores, on chunks of the field in the host's memory."""

import argparse
import sys
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy
import numcodecs
import numpy as np

from arraysplit_cli.formats.codecs import Deflate, Shuffle, Step, Zstd
from arraysplit_cli.formats.quick_encoders import quickened
from arraysplit_cli.limits import usable_cores
from benchmarks.fields import field

ROUNDS = 3
CHUNK_BYTES = 2**20


def best(work: Callable[[], Any]) -> tuple[float, Any]:
    times = []
    for _ in range(1 + ROUNDS):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def show(title: str, chunks: np.ndarray, streams: list[Any], *seconds: float) -> None:
    rates = " | ".join(f"{chunks.nbytes / each / 1e9:.1f}" for each in seconds)
    print(f"| {title} | {rates} | {sum(map(len, streams)) / chunks.nbytes:.3f} |", flush=True)


def on_cores(title: str, step: Step, chunks: np.ndarray) -> None:
    with ThreadPoolExecutor(usable_cores()) as pool:
        encoding, streams = best(lambda: list(pool.map(step.encode, chunks)))
        decoding, _ = best(lambda: list(pool.map(lambda s: len(step.decode(s, 2**21)), streams)))
    show(f"{title}, {usable_cores()} cores", chunks, streams, encoding, decoding)


def on_card(title: str, chunks: np.ndarray, decode: Callable[[bytes], Any], **codec: Any) -> None:
    """The uncompressed bytes cross the bus from pinned memory. The streams' trip is not counted."""
    from nvidia import nvcomp

    coder = nvcomp.Codec(bitstream_kind=nvcomp.BitstreamKind.RAW, **codec)
    there = cupy.empty(chunks.shape, chunks.dtype)
    rows = [nvcomp.as_array(row) for row in there]

    def encode() -> Any:
        there.set(chunks)
        cupy.cuda.runtime.deviceSynchronize()
        streams = coder.encode(rows)
        cupy.cuda.runtime.deviceSynchronize()
        return streams

    def decode_on_card() -> None:
        coder.decode(streams, out=rows)
        cupy.cuda.runtime.deviceSynchronize()
        there.get(out=chunks)

    encoding, streams = best(encode)
    fetched = [bytes(stream.cpu()) for stream in streams]
    if bytes(decode(fetched[-1])) != chunks[-1].tobytes():
        sys.exit(f"{title} gave a wrong stream")
    show(title, chunks, fetched, encoding, best(decode_on_card)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=int, default=0)
    cupy.cuda.runtime.setDevice(parser.parse_args().device)
    cubes = field(256).reshape(16, 16, 4, 128, 4, 128).transpose(0, 2, 4, 1, 3, 5)
    plain = np.ascontiguousarray(cubes).view("u1").reshape(-1, CHUNK_BYTES)
    chunks = np.frombuffer(cupy.cuda.alloc_pinned_memory(plain.nbytes), "u1", plain.nbytes)
    chunks = chunks.reshape(plain.shape)
    print("| Encoder | Encodes, GB/s | Decodes, GB/s | Size |\n|---|--:|--:|--:|")
    chunks[:] = plain
    on_cores("zstd", quickened(Zstd(3)), chunks)
    on_card("nvCOMP's zstd", chunks, numcodecs.Zstd().decode, algorithm="Zstd")
    chunks[:] = [Shuffle(4).encode(chunk) for chunk in plain]
    on_cores("deflate", quickened(Deflate(4)), chunks)
    for kind in (1, 2):
        title, inflate = f"nvCOMP's deflate {kind}", lambda s: zlib.decompress(s, -zlib.MAX_WBITS)
        on_card(title, chunks, inflate, algorithm="Deflate", algorithm_type=kind)


if __name__ == "__main__":
    main()
