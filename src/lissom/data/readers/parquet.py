"""The rows of one Parquet file, as arrays and as images."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lissom.data.readers.images import decode_image
from lissom.data.store import Column, Track, reading, stacked
from lissom.errors import DatasetError

_MAX_ROWS = 50_000_000


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading(path), pq.ParquetFile(path) as file:
            self.rows, self._schema = file.metadata.num_rows, file.schema_arrow
        if not 0 < self.rows <= _MAX_ROWS:
            raise DatasetError(f"{path} has {self.rows} rows; the limit is 1 to {_MAX_ROWS}")
        self.names = self._schema.names

    def columns(self) -> dict[str, Column]:
        """Shapes as the first row has them."""
        with reading(self.path), pq.ParquetFile(self.path) as file:
            row = next(file.iter_batches(1))
            firsts = {name: self._first(name, row[name]) for name in self.names}
        return {name: Column(first.shape, first.dtype) for name, first in firsts.items()}

    def array(self, name: str, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        with reading(self.path):
            values = _load(self, name)[start:stop].combine_chunks()
            try:
                return _to_numpy(values)
            except ValueError as error:
                raise DatasetError(f"'{name}' in {self.path} {error}") from None

    def track(self, name: str, start: int, stop: int) -> Track:
        read = self._images if self._holds_images(name) else self.array
        return Track(lambda: read(name, start, stop), (self.path,), (name, start))

    def _first(self, name: str, cell: pa.Array) -> NDArray[Any]:
        try:
            if self._holds_images(name):
                return self._decode(cell[0])
            return np.atleast_1d(_to_numpy(cell)[0])
        except (DatasetError, OSError, ValueError):
            return np.array(None)

    def _holds_images(self, name: str) -> bool:
        kind = self._schema.field(name).type
        return pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0

    def _images(self, name: str, start: int, stop: int) -> Iterator[NDArray[np.uint8]]:
        with reading(self.path), pq.ParquetFile(self.path, buffer_size=2**20) as file:
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
            skipped = int(np.searchsorted(np.cumsum(sizes), start, side="right"))
            row = sum(sizes[:skipped])
            for batch in file.iter_batches(32, range(skipped, len(sizes)), [name]):
                yield from map(self._decode, batch[name][max(start - row, 0) : stop - row])
                if (row := row + len(batch)) >= stop:
                    return

    def _decode(self, cell: pa.StructScalar) -> NDArray[np.uint8]:
        if not cell.is_valid or not cell["bytes"].is_valid:
            raise DatasetError(f"{self.path} has a frame with no image embedded")
        return decode_image(cell["bytes"].as_py())


@lru_cache(16)  # Episodes that share a file are read in turn.
def _load(table: Table, name: str) -> pa.ChunkedArray:
    with pq.ParquetFile(table.path) as file:
        return file.read([name], use_threads=False)[name]


def _to_numpy(values: pa.Array) -> NDArray[Any]:
    """Nested lists as axes, or as `stacked` clouds. A null number becomes NaN."""
    shape = [len(values)]
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    while hasattr(values.type, "value_field"):
        sizes = pc.unique(pc.list_value_length(values)).to_pylist()
        if len(shape) == 1 < len(sizes) and hasattr(values.type.value_type, "value_field"):
            counts = pc.list_value_length(values).fill_null(0).to_numpy()
            return stacked(np.split(_to_numpy(values.flatten()), counts.cumsum()[:-1]))
        sizes = sizes or [getattr(values.type, "list_size", 3)]  # A cloud with no points.
        if len(sizes) != 1 or sizes[0] is None:
            raise ValueError(f"has rows of different sizes: {sizes[:4]}")
        shape, values = shape + sizes, values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(shape)
