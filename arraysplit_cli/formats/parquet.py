"""Parquet. A row is only a place in a loaded table, so pyarrow moves whole columns of any type."""

import io
import os
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import accumulate, islice, repeat
from operator import itemgetter
from typing import Any

import numpy as np
from xxhash import xxh3_128_digest

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.tables import Form, Table, TableFormat
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.contents import Compression, Storage
from arraysplit_cli.model.layout import Values
from arraysplit_cli.storage import File, Location
from arraysplit_cli.storage.base import Stream

# Arrow's own allocator keeps what was freed, which would count against the cap.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise Refusal(
        "a Parquet table needs pyarrow. Install the extra named parquet: pip install pyarrow"
    ) from None

_SAMPLE_ROWS, _BLOCK_ROWS = 64, 1024
_BLOCK_BYTES, _BUFFER_BYTES = 2**19, 2**16
_PAGE_ROWS = 1024
"""pyarrow puts at least so many cells in a page, however large they are."""
_BATCHES, _MOST_BATCHES = 8, 256
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}
"""pyarrow reads these names, and wants others for writing."""


class _Batch:
    """Some loaded rows."""

    def __init__(self, rows: Any) -> None:
        self.rows, self._digests = rows, dict[int, bytes]()

    def digest(self, number: int) -> bytes:
        block, place = divmod(number, _BLOCK_ROWS)
        if block not in self._digests:
            columns = self.rows.slice(block * _BLOCK_ROWS, _BLOCK_ROWS).columns
            texts = map(ascii, zip(*map(_plain, columns), strict=True))
            self._digests[block] = b"".join(map(xxh3_128_digest, map(str.encode, texts)))
        return self._digests[block][16 * place : 16 * place + 16]


class _Row(tuple[_Batch, int]):
    __slots__ = ()

    def __bytes__(self) -> bytes:
        """Rows are compared and hashed by this, which depends on their cells alone."""
        return self[0].digest(self[1])

    def surely_equal(self, ours: Values, theirs: Values) -> bool:
        """Compare many rows at once. Equal ones may fail this, if their dictionaries differ."""
        first, second = (_packed(rows, self[0].rows.schema) for rows in (ours, theirs))
        return bool(first == second)


def _plain(cells: Any) -> list[Any]:
    """Return cells as values that pandas has no say in, with numbers and times as their bytes."""
    kind, types = cells.type, pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(cells.storage)
    if types.is_dictionary(kind):
        return _plain(cells.dictionary_decode())
    if types.is_struct(kind):
        values: list[Any] = list(zip(*map(_plain, cells.flatten()), strict=True))
    elif types.is_nested(kind):
        if types.is_map(kind):
            cells = cells.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        items, counts = _plain(cells.flatten()), cells.value_lengths().fill_null(0).to_pylist()
        values = [items[end - n : end] for n, end in zip(counts, accumulate(counts), strict=True)]
    elif (
        types.is_primitive(kind) and not (types.is_null(kind) or types.is_boolean(kind))
    ) or types.is_decimal(kind):
        return list(cells.view(pa.binary(kind.byte_width)).to_pylist())
    else:
        return list(cells.to_pylist())
    is_valid = cells.is_valid().to_pylist()
    return [value if is_there else None for value, is_there in zip(values, is_valid, strict=True)]


def _taken(rows: Any, indices: Values) -> Any:
    """pyarrow would import pandas to convert NumPy's indices, which takes half a second."""
    try:
        return rows.take(
            pa.Array.from_buffers(pa.int64(), len(indices), [None, pa.py_buffer(indices)])
        )
    except pa.ArrowNotImplementedError:  # Views of text can only be sliced.
        return pa.concat_tables(pa.table(rows.slice(n, 1)) for n in indices).combine_chunks()


def _packed(rows: Values, schema: Any) -> Any:
    """Return rows as a stream of Arrow."""
    batches = dict[_Batch, int]()
    numbers = np.fromiter(map(itemgetter(1), rows), np.int64)
    owners = np.array([batches.setdefault(row[0], len(batches)) for row in rows])
    order = np.argsort(owners, kind="stable")
    runs = np.split(numbers[order], np.bincount(owners).cumsum()[:-1])
    with _explained("the table cannot be cut"):
        table = pa.concat_tables(
            pa.Table.from_arrays(_taken(batch.rows, own).columns, schema=schema)
            for batch, own in zip(batches, runs, strict=True)
        )
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), schema) as writer:
            writer.write(_taken(table, np.argsort(order)) if len(batches) > 1 else table)
    return memoryview(sink.getvalue()).cast("B")


@contextmanager
def _explained(subject: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise Refusal(f"{subject}: {' '.join(str(error).split())}") from error


class ParquetTable(Table):
    def __init__(self, path: Location, expected: Form | None) -> None:
        self.path = path
        with self._opened() as file:
            form, length = _form_of(file), file.metadata.num_rows
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            sizes = [group.total_byte_size for group in groups]
        # A part's rows are too few to tell the size of a row group, or even the compression.
        is_expected = expected and expected["heading"] == form["heading"] and "schema" in expected
        super().__init__(expected if expected and is_expected else form, length)
        self._encoded_bytes = sum(sizes) // max(length, 1)
        page = min(max(sizes, default=0), _PAGE_ROWS * self._encoded_bytes)
        self.layout = self.layout._replace(codec_bytes=3 * page)
        codecs = sorted({codec.lower() for codec in self.form["compression"].values()})
        self.storage = Storage(compression=Compression("+".join(codecs) or "none"))

    @contextmanager
    def _opened(self, unit: str = "us") -> Iterator[Any]:
        """Spark's old type of times reaches the year 9999 in microseconds, but not in the usual
        nanoseconds."""
        with _explained(f"{self.path} is a damaged Parquet file"), self.path.open() as file:
            stream = io.BufferedReader(Stream(file))
            yield pq.ParquetFile(
                stream,
                coerce_int96_timestamp_unit=unit,
                page_checksum_verification=True,
                buffer_size=_BUFFER_BYTES,  # Otherwise a column of a row group is read whole.
                pre_buffer=False,
            )

    @cached_property
    def _batches(self) -> list[_Batch]:
        """To read all rows in one batch, or all columns at once, takes far more memory."""
        with self._opened() as file:
            schema, count = file.schema_arrow, self.shape[0] // _BATCHES + 1
            names, columns = schema.names, []
            are_plain = len(set(names)) == len(names) and "." not in "".join(names)
            for some in ([name] for name in names) if are_plain else [None]:
                own = pa.schema(map(schema.field, some)) if some else schema
                batches = file.iter_batches(count, columns=some, use_threads=False)
                columns += pa.Table.from_batches(batches, own).columns
            table = pa.Table.from_arrays(columns, schema=schema)
        if len(table.to_batches()) > _MOST_BATCHES:  # Each row group has dictionaries of its own.
            table = table.combine_chunks()
        if self.form["int96"]:
            with self._opened("ns") as file:
                exact = file.read(columns=self.form["int96"], use_threads=False)
            for name in set(self.form["int96"]).intersection(exact.column_names):
                rough = table[name].cast("int64").fill_null(0).to_numpy() * 1000
                if (exact[name].cast("int64").fill_null(0).to_numpy() != rough).any():
                    raise Refusal(
                        f"{self.path}: {name} has nanoseconds in the deprecated type INT96. Save "
                        "the table again with plain timestamps."
                    )
        return list(map(_Batch, table.to_batches()))

    @cached_property
    def _block_bytes(self) -> Values:
        """The rows have this mean size in each block. Metadata tells only the encoded size, and a
        dictionary may hide most of the true one, so cells of variable length are measured."""
        edges = np.minimum(np.arange(0, self.shape[0] + _BLOCK_ROWS, _BLOCK_ROWS), self.shape[0])
        sizes = np.zeros(len(edges) - 1)
        with self._opened() as file:
            for field in file.schema_arrow:
                if pa.types.is_dictionary(field.type) or pa.types.is_primitive(field.type):
                    sizes += 0 if pa.types.is_null(field.type) else field.type.bit_width / 8
                    continue
                steps = [(len(own), own.nbytes) for own in _in_blocks(file, field.name)]
                totals = np.interp(edges, *np.cumsum([(0, 0), *steps], 0).T)
                sizes += np.diff(totals) / np.diff(edges)
        # The dictionaries of a table's own categories are in the encoded size.
        return np.maximum(np.ceil(sizes), self._encoded_bytes).astype(int)

    def lengths(self, box: Box) -> Values:
        return self._block_bytes[np.arange(*box.start, *box.stop) // _BLOCK_ROWS]

    def take(self, indices: Values) -> Values:
        rows, start = np.empty(len(indices), object), 0
        for batch in self._batches:
            is_own = (indices >= start) & (indices < start + len(batch.rows))
            pairs = zip(repeat(batch), (indices[is_own] - start).tolist())
            rows[is_own] = np.fromiter(map(_Row, pairs), object)
            start += len(batch.rows)
        return rows

    def cells(self, column: int) -> Iterator[str]:
        name = self.form["columns"][column]
        with self._opened() as file:
            for batch in _in_blocks(file, name):
                with _explained(
                    f"the column {name} of {self.path} holds no numbers, texts or times"
                ):
                    coded = batch[name].cast("large_string").dictionary_encode("encode")
                texts = [(text or "").strip() for text in coded.dictionary.to_pylist()]
                yield from map(texts.__getitem__, np.from_dlpack(coded.indices).tolist())


def _in_blocks(file: Any, name: str) -> Iterator[Any]:
    """Yield a column in batches that are small, if its first cells are like the others."""
    read = partial(file.iter_batches, columns=[name], use_threads=False)
    nbytes = sum(batch.get_total_buffer_size() for batch in islice(read(_SAMPLE_ROWS), 1))
    rows = min(_SAMPLE_ROWS * _BLOCK_BYTES // (nbytes + 1), 4 * _BLOCK_ROWS)
    yield from read(rows + _SAMPLE_ROWS)


def _form_of(file: Any) -> Form:
    schema, metadata = file.schema_arrow, file.metadata
    group = metadata.row_group(0) if metadata.num_row_groups else None
    leaves = [file.schema.column(n) for n in range(metadata.num_columns)]
    codecs = [group.column(n).compression for n in range(len(leaves))] if group else []
    # The writer knows a nested column by the path that it gives it, which may be another.
    written = pq.ParquetFile(_empty_file(schema)).schema if group else ()
    decimals = [leaf.physical_type for leaf in leaves if leaf.logical_type.type == "DECIMAL"]
    return {
        "columns": schema.names,
        "types": list(map(str, schema.types)),
        "heading": ", ".join(f"{field.name}: {field.type}" for field in schema),
        "schema": b64encode(schema.remove_metadata().serialize()).decode(),
        "metadata": [[_text(k), _text(v)] for k, v in (metadata.metadata or {}).items()],
        "compression": {
            leaf.path: _CODECS.get(codec, codec)
            for leaf, codec in zip(written, codecs, strict=True)
        },
        "group_rows": group.num_rows if group and metadata.num_row_groups > 1 else None,
        "int96": [leaf.path for leaf in leaves if leaf.physical_type == "INT96"],
        "whole_decimals": any(kind.startswith("INT") for kind in decimals),
    }


def _empty_file(schema: Any) -> Any:
    pq.ParquetWriter(sink := pa.BufferOutputStream(), schema).close()
    return sink.getvalue()


def _text(data: bytes) -> str:
    return data.decode("latin-1")


def _schema(form: Form) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(b64decode(form["schema"])))


class Parquet(TableFormat):
    name = "parquet"

    def table(self, path: Location, expected: Form | None, column: str | None = None) -> Table:
        return ParquetTable(path, expected)

    def packed(self, rows: Values, form: Form) -> Any:
        return _packed(rows, _schema(form))

    def write(self, file: File, form: Form, runs: Iterable[bytearray]) -> None:
        schema = _schema(form)
        batches = [batch for run in runs for batch in pa.ipc.open_stream(run)]
        with (
            _explained("the table cannot be written"),
            pq.ParquetWriter(
                Stream(file),
                schema,
                compression=dict(form["compression"]) or "snappy",
                use_deprecated_int96_timestamps=bool(form["int96"]),
                store_decimal_as_integer=form["whole_decimals"],
                store_schema=False,  # The source's metadata has it, if it is to be there.
            ) as writer,
        ):
            if batches:
                writer.write(pa.Table.from_batches(batches, schema), form["group_rows"])
            if pairs := form["metadata"]:
                writer.add_key_value_metadata(
                    {k.encode("latin-1"): v.encode("latin-1") for k, v in pairs}
                )


FORMAT = Parquet()
