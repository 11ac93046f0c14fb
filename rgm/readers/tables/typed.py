"""Loading tables that have types of their own: Parquet, and pandas, Polars and Arrow tables."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from rgm.errors import DataError
from rgm.readers.rows import wanted_positions
from rgm.readers.spelling import natural_order
from rgm.readers.tables.chunk import TEXTS, Table, TableChunk
from rgm.readers.tables.engine import Engine, literal_path, open_engine
from rgm.readers.tables.frames import library_of, with_plain_types


def is_frame(data: object) -> bool:
    """Whether some data is a table in memory. A single column, such as a pandas Series, is not."""
    is_readable = hasattr(data, "__arrow_c_stream__") or _is_pandas(data)
    return is_readable and (hasattr(data, "columns") or hasattr(data, "schema"))


def is_parquet(path: str | os.PathLike[str]) -> bool:
    """Whether a path is a Parquet file, or a folder, which can only be one of Parquet parts."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return os.path.isdir(path)
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def read_frame(frame: Any, label: str, wanted: Collection[str] | None) -> Iterator[TableChunk]:
    """The rows of a data frame. A pandas index that has names counts as columns."""
    if _is_pandas(frame):
        levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
        frame = frame.reset_index(levels) if levels else frame
        header = list(map(str, frame.columns))
        scanned = with_plain_types(frame, wanted_positions(header, wanted))
    else:
        header = list(frame.schema.names if library_of(frame) == "arrow" else frame.columns)
        # Given a Polars frame itself, DuckDB would ask for pyarrow.
        scanned = SimpleNamespace(__arrow_c_stream__=frame.__arrow_c_stream__)
    with open_engine(f"read {label}") as engine:
        engine.db.register("frame", scanned)
        yield from _chunks(engine, "frame", [], header, label, wanted)


def read_parquet(path: Path, label: str, wanted: Collection[str] | None) -> Iterator[TableChunk]:
    """The rows of a Parquet file, or of a folder's parts in the order of their names."""
    parts = _parts(path) if path.is_dir() else [path]
    is_partitioned = path.is_dir() and "=" in str(parts[0].relative_to(path).parent)
    source = "read_parquet(?, union_by_name = true, hive_partitioning = ?"
    source += ", hive_types_autocast = false)" if is_partitioned else ")"  # which would drop a code's leading zeros
    with open_engine(f"read {label}") as engine:
        yield from _chunks(engine, source, [list(map(literal_path, parts)), is_partitioned], None, label, wanted)


def _is_pandas(data: object) -> bool:
    return hasattr(data, "iloc")


def _parts(folder: Path) -> list[Path]:
    """The data files in a folder. Writers start the names of their other files with a dot or an underscore."""
    visible = (file for file in folder.rglob("*") if not re.search(r"(^|/)[._]", file.relative_to(folder).as_posix()))
    files = sorted((file for file in visible if file.is_file()), key=lambda file: natural_order(str(file)))
    other = next((file for file in files if not is_parquet(file)), None)
    if other or not files:
        found = f"{other.relative_to(folder)} is not one" if other else "it has none"
        raise DataError(f"{folder} is a folder, so it must hold only the Parquet parts of a table, but {found}.")
    return files


def _chunks(
    engine: Engine,
    source: str,
    bound: Sequence[Any],
    header: Sequence[str] | None,
    label: str,
    wanted: Collection[str] | None,
) -> Iterator[TableChunk]:
    """Load the wanted columns of `source`, an SQL table expression with the `bound` parameters, and give its rows."""
    db = engine.db
    db.execute("SET TimeZone = 'UTC'")
    described = db.execute(f"DESCRIBE SELECT * FROM {source}", bound).fetchall()
    header = header or [name for name, *_ in described]
    loaded = {position: _loaded(position, described[position][1]) for position in wanted_positions(header, wanted)}
    columns = "".join(f", {expression} AS c{position}" for position, (expression, _) in loaded.items())
    [(count,)] = db.execute(f"CREATE TABLE cells AS SELECT true AS present{columns} FROM {source}", bound).fetchall()
    types = {position: kind for position, (_, kind) in loaded.items()}
    sizes = "".join(f" + coalesce(sum(strlen(c{position})), 0)" for position in types if types[position] in TEXTS)
    [(size,)] = db.execute(f"SELECT 0{sizes}{' FROM cells' if sizes else ''}").fetchall()
    table = Table(engine, header, types, label, count, size)
    for start, stop in table.ranges():
        yield TableChunk(table, start, stop, np.arange(stop - start), np.arange(start, stop) + 1)


def _loaded(position: int, kind: str) -> tuple[str, str]:
    """The expression that loads a column, and the type that it then has."""
    column = f"#{position + 1}"
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "UNION")):
        return f"to_json({column})", "JSON"
    if kind == "INTERVAL":
        return f"epoch({column})", "DOUBLE"
    if kind.startswith("ENUM") or kind == '"NULL"':
        return f"{column}::VARCHAR", "VARCHAR"
    return column, kind
