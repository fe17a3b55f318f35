"""Parquet. A row is its number in a loaded table, so pyarrow moves whole columns of any type."""

import io
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np
from xxhash import xxh3_128_digest

from arraysplit_cli.errors import Refusal
from arraysplit_cli.formats.tables import Form, Table, TableFormat
from arraysplit_cli.model.box import Box
from arraysplit_cli.model.contents import Compression, Storage
from arraysplit_cli.model.layout import Values
from arraysplit_cli.storage import File, Location
from arraysplit_cli.storage.base import Stream

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError:
    raise Refusal(
        "a Parquet table needs pyarrow. Install the extra named parquet: pip install pyarrow"
    ) from None

_SAMPLE_ROWS = 1024
_CODECS = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}
"""pyarrow reads these names, and wants others for writing."""


class _Row(int):
    """Each batch of rows has a subclass of its own, so a row takes no more room than its number."""

    __slots__ = ()
    batch: ClassVar[Any]
    digests: ClassVar[dict[int, Values]]

    def __bytes__(self) -> bytes:
        """Rows are compared and hashed by this, which depends on their cells alone."""
        block, place = divmod(self, _SAMPLE_ROWS)
        if block not in self.digests:
            columns = self.batch.slice(block * _SAMPLE_ROWS, _SAMPLE_ROWS).columns
            texts = map(ascii, zip(*map(_plain, columns), strict=True))
            self.digests[block] = np.frombuffer(
                b"".join(map(xxh3_128_digest, map(str.encode, texts))), "V16"
            )
        return bytes(self.digests[block][place])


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
        return list(cells.view(pa.binary(kind.byte_width)).to_numpy(zero_copy_only=False))
    else:
        return list(cells.to_pylist())
    is_valid = cells.is_valid().to_pylist()
    return [value if is_there else None for value, is_there in zip(values, is_valid, strict=True)]


def _taken(rows: Any, indices: Values) -> Any:
    try:
        return rows.take(indices)
    except pa.ArrowNotImplementedError:  # Views of text can only be sliced.
        return pa.concat_tables(pa.table(rows.slice(n, 1)) for n in indices).combine_chunks()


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
        # A part's rows are too few to tell the size of a row group, or even the compression.
        is_expected = expected and expected["heading"] == form["heading"] and "schema" in expected
        super().__init__(expected if expected and is_expected else form, length)
        codecs = sorted({codec.lower() for codec in self.form["compression"].values()})
        self.storage = Storage(compression=Compression("+".join(codecs) or "none"))

    @contextmanager
    def _opened(self, unit: str = "us") -> Iterator[Any]:
        """Spark's old type of times reaches the year 9999 in microseconds, but not in the usual
        nanoseconds."""
        with _explained(f"{self.path} is a damaged Parquet file"), self.path.open() as file:
            stream = io.BufferedReader(Stream(file))
            yield pq.ParquetFile(
                stream, coerce_int96_timestamp_unit=unit, page_checksum_verification=True
            )

    @cached_property
    def _kinds(self) -> list[type[_Row]]:
        """There are several batches only if a column has over 2 GiB."""
        with self._opened() as file:
            table = file.read(use_threads=False).combine_chunks()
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
        return [
            type("Row", (_Row,), {"__slots__": (), "batch": batch, "digests": {}})
            for batch in table.to_batches()
        ]

    @cached_property
    def _row_bytes(self) -> int:
        """Metadata tells only the encoded size, and a dictionary may hide most of the true one."""
        with self._opened() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            encoded = sum(group.total_byte_size for group in groups) // self.shape[0]
            sample = next(file.iter_batches(_SAMPLE_ROWS // 16, use_threads=False))
        return int(max(encoded, sample.nbytes // len(sample)))

    def lengths(self, box: Box) -> Values:
        return np.full(box.shape, self._row_bytes)

    def take(self, indices: Values) -> Values:
        rows, start = np.empty(len(indices), object), 0
        for kind in self._kinds:
            is_own = (indices >= start) & (indices < start + len(kind.batch))
            rows[is_own] = np.fromiter(map(kind, (indices[is_own] - start).tolist()), object)
            start += len(kind.batch)
        return rows

    def cells(self, column: int) -> Values:
        name = self.form["columns"][column]
        with self._opened() as file:
            cells = file.read(columns=[name], use_threads=False)[name]
        with _explained(f"the column {name} of {self.path} holds no numbers, texts or times"):
            if pa.types.is_dictionary(cells.type):
                cells = cells.cast(cells.type.value_type)
            coded = cells.cast("large_string").fill_null("").combine_chunks().dictionary_encode()
        texts: Values = np.array([text.strip() for text in coded.dictionary.to_pylist()], object)
        return texts[coded.indices.to_numpy()]  # type: ignore[no-any-return]


def _form_of(file: Any) -> Form:
    schema, metadata = file.schema_arrow, file.metadata
    group = metadata.row_group(0) if metadata.num_row_groups else None
    leaves = [file.schema.column(n) for n in range(metadata.num_columns)]
    codecs = [group.column(n).compression for n in range(len(leaves))] if group else []
    paths = [leaf.path for leaf in leaves]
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
        "int96": [
            p for p, leaf in zip(paths, leaves, strict=True) if leaf.physical_type == "INT96"
        ],
        "whole_decimals": any(kind.startswith("INT") for kind in decimals),
    }


def _empty_file(schema: Any) -> Any:
    pq.ParquetWriter(sink := pa.BufferOutputStream(), schema).close()
    return sink.getvalue()


def _text(data: bytes) -> str:
    return data.decode("latin-1")


def _schema(form: Form) -> Any:
    return pa.ipc.read_schema(pa.py_buffer(b64decode(form["schema"])))


class _Appender(io.RawIOBase):
    def __init__(self, file: File) -> None:
        self.file, self.size = file, 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.file.write(data, self.size)
        self.size += len(data)
        return len(data)


class Parquet(TableFormat):
    name = "parquet"

    def table(self, path: Location, expected: Form | None, column: str | None = None) -> Table:
        return ParquetTable(path, expected)

    def packed(self, rows: Values, form: Form) -> Any:
        schema, numbers = _schema(form), rows.astype(np.int64)
        kinds: dict[Any, int] = {}
        owners = np.array([kinds.setdefault(type(row), len(kinds)) for row in rows.tolist()])
        order = np.argsort(owners, kind="stable")
        runs = np.split(numbers[order], np.bincount(owners).cumsum()[:-1])
        with _explained("the table cannot be cut"):
            table = pa.concat_tables(
                pa.table(_taken(kind.batch, own).columns, schema=schema)
                for kind, own in zip(kinds, runs, strict=True)
            )
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), schema) as writer:
                writer.write(_taken(table, np.argsort(order)) if len(kinds) > 1 else table)
        return memoryview(sink.getvalue()).cast("B")

    def write(self, file: File, form: Form, runs: Iterable[bytearray]) -> None:
        schema = _schema(form)
        batches = [batch for run in runs for batch in pa.ipc.open_stream(run)]
        with (
            _explained("the table cannot be written"),
            pq.ParquetWriter(
                _Appender(file),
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
