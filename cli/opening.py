"""The flags that name a model."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rgm.cli.ranks import current_ranks
from rgm.errors import UsageError

if TYPE_CHECKING:
    from rgm.model import Model


@dataclass(frozen=True)
class ModelFlags:
    """The flags that name a model: its config, its checkpoint, or both."""

    config: Path | None = None
    config_args: str = ""
    overrides: tuple[str, ...] = ()
    init_model_path: Path | None = None
    load_missing_parameter_strategy: str = "fail"

    def open(self, **arguments: Any) -> Model:
        """The model, on this command's ranks. The other `arguments` are those of `open_model`."""
        from rgm.layers.config.opening import open_model
        from rgm.spec.options import Start

        start = Start(self.init_model_path, self.load_missing_parameter_strategy)
        try:
            return open_model(self.config, self.config_args, self.overrides, start, ranks=current_ranks(), **arguments)
        except UsageError as error:
            raise click.UsageError(str(error)) from None
