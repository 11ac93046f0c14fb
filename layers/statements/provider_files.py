"""`define_py_data_sources2`: which provider reads which files."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from rgm.errors import ConfigError, suggest
from rgm.layers.base.network import PlacedError, current, here, require
from rgm.layers.statements.data_sources import DataSources, Opened, data_sources
from rgm.layers.statements.provider import Provider

if TYPE_CHECKING:
    from rgm.layers.legacy.provider_source import ProviderSource

__all__ = ["define_py_data_sources2"]


def define_py_data_sources2(train_list: Any, test_list: Any, module: Any, obj: Any, args: Any = None) -> None:
    """Read data with the `@provider` called `obj` in `module`, whose `init_hook` receives `args`.

    Each list is a file that names one data file a line, or a Python list of data files, or None.
    `module`, `obj` and `args` may each be a (train, test) pair.
    """
    network, asked = current(), data_sources()
    sides = zip((train_list, test_list), _pair(module, "module"), _pair(obj, "obj"), _pair(args, "args"), strict=True)
    train, test = (_Side(*side, here()) for side in sides)
    asked.state(lambda: _open(asked, train, test, network.input_order()))


def _pair(value: Any, name: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return value, value
    require(len(value) == 2, f"{name} is one value, or a (train, test) pair, but it has {len(value)} items")
    return value


def _open(asked: DataSources, train: _Side, test: _Side, order: list[str]) -> Opened:
    wanted = [
        (train, asked.training and (asked.train or train.files(asked.folder)), True),
        (test, asked.training and asked.dev, False),
        (test, asked.test or test.files(asked.folder), False),
    ]
    sources = [side.source(asked, files, is_train, order) if files else None for side, files, is_train in wanted]
    opened = [source for source in sources if source]
    if not opened:  # the model is all that is wanted, but only a provider knows its input types
        files: Sequence[str] = ()
        with suppress(ConfigError):
            files = asked.train or train.files(asked.folder)
        opened = [train.source(asked, files, False, order)]
    types = dict(opened[0].input_types)
    for source in opened[1:]:
        for name, kind in source.input_types.items():
            known = types.get(name, kind)
            if known.kind == kind.kind == "ids" and known.depth == kind.depth:
                types[name] = kind if kind.size > known.size else known
            elif known != kind:
                problem = f"'{name}' is {known.describe()} in training, but {kind.describe()} in testing"
                raise PlacedError(test.place, problem)
    return Opened(types, train=sources[0], dev=sources[1], test=sources[2])


@dataclass(frozen=True)
class _Side:
    """What was said of the training data, or of the test data."""

    listing: Any
    module: Any
    obj: Any
    args: Any
    place: str

    def __post_init__(self) -> None:
        for name, kinds, expected in [
            ("listing", str | os.PathLike | list | tuple | None, "a list file's name, a list of data files, or None"),
            ("module", str | ModuleType | None, "a module's name"),
            ("obj", str | Provider, "a provider's name"),
            ("args", str | Mapping | None, "a dict"),
        ]:
            value = getattr(self, name)
            require(isinstance(value, kinds), f"define_py_data_sources2 expected {expected}, not {value!r:.60}")

    def files(self, folder: Path) -> list[str]:
        """Paths count from the working directory, as in the original, or else from the config or the list."""
        if self.listing is None or isinstance(self.listing, list | tuple):
            return [_locate(str(name), folder) for name in self.listing or ()]
        path = Path(_locate(str(self.listing), folder))
        try:
            names = [name for line in path.read_text("utf-8-sig").splitlines() if (name := line.strip())]
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", "it is not UTF-8 text")
            raise PlacedError(self.place, f"cannot read the list of data files '{path}': {reason}") from None
        if not names:
            raise PlacedError(self.place, f"the list '{path}' is empty; it should name one data file a line")
        return [_locate(name, folder, path.parent) for name in names]

    def source(self, asked: DataSources, files: Sequence[str], is_train: bool, order: list[str]) -> ProviderSource:
        from rgm.layers.legacy.provider_source import (
            ProviderSource,  # both need the whole vocabulary, which holds this file
        )
        from rgm.layers.legacy.user_code import UserCode

        code = asked.code = asked.code or UserCode(asked.folder / "config.py")
        args = {"args": self.args} if isinstance(self.args, str) else dict(self.args or {})
        for name, value in args.items():  # so that one hook cannot change what the other receives
            args[name] = copy.copy(value) if isinstance(value, dict | list | set) else value
        try:
            provider = self.obj
            if not isinstance(provider, Provider):
                with code.running(ConfigError):
                    named = not isinstance(self.module, ModuleType)
                    provider = _provider(code.provider_module(str(self.module)) if named else self.module, self.obj)
            return ProviderSource(code, provider, files, args, is_train=is_train, input_order=order)
        except ConfigError as error:
            raise error if code.is_placed(error) else PlacedError(self.place, str(error)) from None


def _provider(module: ModuleType, name: str) -> Provider:
    providers = {key: value for key, value in vars(module).items() if isinstance(value, Provider)}
    if name in providers:
        return providers[name]
    if hasattr(module, name):
        raise ConfigError(f"'{name}' in module '{module.__name__}' needs the decorator @provider(...)")
    raise ConfigError(f"module '{module.__name__}' has no provider '{name}'. {suggest(name, providers)}")


def _locate(name: str, *folders: Path) -> str:
    """A name that is no file is kept as it is, since a provider may give it any meaning."""
    return next(filter(os.path.exists, (name, *(str(folder / name) for folder in folders))), name)
