"""`arraysplit_cli.open` of web addresses that differ in their queries, which names do not show."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import arraysplit_cli
from tests.buckets.servers import Answer, ranged
from tests.support import assert_same, numbered, save

VALUES = numbered(12, 4)


def test_each_array_keeps_to_the_version_that_its_query_names(web):
    def fault(request, answer):
        data = Path(f"{request.query or 'latest'}.npy").read_bytes()
        return ranged(request, data, {"etag": f'"v{request.query}"'})

    web.fault, versions = fault, {"?a": VALUES, "?b": -VALUES, "": 2 * VALUES}
    for query, values in versions.items():
        save(f"{query[1:] or 'latest'}.npy", values)
    for order in list(versions), list(versions)[::-1]:
        arrays = {query: arraysplit_cli.open(f"{web.url}/in.npy{query}") for query in order}
        for query in order:
            assert_same(arrays[query][:], versions[query])


def test_threads_open_and_read_signed_addresses_at_once(web):
    def read(number):
        names = (f"{web.url}/{name}?sig={number}" for name in ("0.zarr", "1.zarr"))
        arraysplit_cli.open("0.zarr")
        return arraysplit_cli.open(list(names))[:]

    save("0.zarr", VALUES[:6], chunks=(2, 4)), save("1.zarr", VALUES[6:], chunks=(2, 4))
    web.fault = lambda request, answer: answer() if request.query else Answer(404)
    with ThreadPoolExecutor(6) as threads:
        for found in threads.map(read, range(12)):
            assert_same(found, VALUES)
