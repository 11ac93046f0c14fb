"""The types of pandas, Polars and Arrow that DuckDB lacks: taken off on the way in, and put back on the way out."""

from collections.abc import Collection
from typing import Any

LIBRARIES = {"pandas": "pandas", "polars": "polars", "arrow": "pyarrow"}  # with the module that each needs


def library_of(data: object) -> str | None:
    """The one of the `LIBRARIES` that some data belongs to, if any."""
    modules = {each.__module__.partition(".")[0] for each in type(data).__mro__}
    return next((name for name, module in LIBRARIES.items() if module in modules), None)


def with_plain_types(frame: Any, wanted: Collection[int]) -> Any:
    """A pandas frame that DuckDB reads rightly. Columns keep their positions, but only the wanted keep their cells."""
    import pandas as pd

    frame = frame.reset_index(drop=True)
    columns = {place: _plain(frame.iloc[:, place]) if place in wanted else False for place in range(frame.shape[1])}
    return pd.DataFrame(columns, frame.index, copy=False)


def with_types_of(original: Any, frame: Any, names: Collection[str | None]) -> Any:
    """A frame in which the texts and times among some columns have the types that they have in the `original`.

    Polars and Arrow join only equal types, so categories and time zones matter. pandas does not mind them.
    """
    match library_of(original), library_of(frame):
        case "polars", "polars":
            import polars as pl

            chosen = {name for name, kind in frame.schema.items() if name in names and kind in (pl.String, pl.Datetime)}
            return frame.cast({name: kind for name, kind in original.schema.items() if name in chosen})
        case "arrow", "arrow":
            import pyarrow as pa

            chosen = {each.name for each in frame.schema if each.type == "string" or pa.types.is_timestamp(each.type)}
            own = {each.name: each for each in original.schema if each.name in names and each.name in chosen}
            return frame.cast(pa.schema([own.get(each.name, each) for each in frame.schema]))
    return frame


def _plain(column: Any) -> Any:
    """A pandas column with periods as their starts, intervals as text, and sets and arrays as lists."""
    import pandas as pd

    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.start_time
    if isinstance(getattr(column.dtype, "categories", column).dtype, pd.IntervalDtype):
        return column.astype(object).map(str, na_action="ignore")
    is_mixed = column.dtype == object and pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer")
    return column.map(_as_lists) if is_mixed else column


def _as_lists(cell: Any) -> Any:
    """A cell with a list for each collection in it, of which DuckDB would take the printed form."""
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)
    cell = cell.tolist() if getattr(cell, "ndim", 0) else cell
    return list(map(_as_lists, cell)) if isinstance(cell, list | tuple) else cell
