"""A private DuckDB database, with bounded memory and none of the defaults that reach outside it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rgm.errors import DataError
from rgm.runtime.resources import usable_cores

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MOST_THREADS = 4
BASE_MEGABYTES, THREAD_MEGABYTES = 250, 35  # beyond these the database spills to the scratch folder


class Engine(NamedTuple):
    """A connection, and a scratch folder that lasts as long as it does."""

    db: "DuckDBPyConnection"
    scratch: Path


@contextmanager
def open_engine(task: str) -> Iterator[Engine]:
    """A new database. Whatever fails within it is a `DataError` that starts with 'cannot TASK'."""
    import duckdb  # slow to import, and only tables need it

    threads = min(usable_cores(), MOST_THREADS)
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "pandas_analyze_sample": 2**62,  # a type that is guessed from some cells would silently change the others
        "threads": threads,
        "memory_limit": f"{BASE_MEGABYTES + threads * THREAD_MEGABYTES}MB",
    }
    try:
        with (
            tempfile.TemporaryDirectory(prefix="rgm-") as scratch,
            duckdb.connect(config={**settings, "temp_directory": scratch}) as database,
            # The first connection may draw a progress bar, and in a notebook it can refuse to have that switched off.
            database.cursor() as db,
        ):
            yield Engine(db, Path(scratch))
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.Error as error:
        raise DataError(f"cannot {task}: {str(error).splitlines()[0]}") from None
    except OSError as error:
        advice = f"If {tempfile.gettempdir()} is full, set TMPDIR to a folder with room."
        raise DataError(f"cannot {task}: {error.strerror or error}. {advice}") from None


def literal_path(path: Path) -> str:
    """A path that DuckDB takes for that one file, and not for a pattern or a URL."""
    return "".join(f"[{character}]" if character in "*?[" else character for character in str(path.absolute()))
