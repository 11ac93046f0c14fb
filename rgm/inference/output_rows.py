"""The file of `--predict_output_dir`: a line for each row, on which each output's values end with a semicolon."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from rgm.checkpoint import files
from rgm.errors import ConfigError
from rgm.files import replacing
from rgm.graph.nodes import Graph
from rgm.runtime.results import Result


@contextmanager
def output_writer(folder: Path, graph: Graph) -> Iterator[Callable[[Result], None]]:
    """Give a function that appends the outputs in a batch's result. An earlier file stands until the block ends."""
    for name in graph.outputs:
        if graph.layers[name].type.kind == "sparse":
            raise ConfigError(f"--predict_output_dir cannot write '{name}', which is sparse")
    file = folder / "rank-00000"

    def write(result: Result) -> None:
        outputs = [result.values[name].array for name in graph.outputs]
        if len({len(rows) for rows in outputs}) > 1:
            counts = ", ".join(f"'{name}' has {len(rows)}" for name, rows in zip(graph.outputs, outputs, strict=True))
            raise ConfigError(f"--predict_output_dir needs outputs with equally many rows, but {counts}")
        layout = "".join(("%d" if rows.ndim == 1 else " ".join(["%g"] * rows.shape[1])) + ";" for rows in outputs)
        with files.writing(file), fresh.open("ab") as stream:
            np.savetxt(stream, np.column_stack(outputs), layout)

    with ExitStack() as stack:
        with files.writing(file):
            folder.mkdir(parents=True, exist_ok=True)
            fresh = stack.enter_context(replacing(file))
        yield write
