"""Opening the providers that `define_py_data_sources2` named, each with its files."""

import copy
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from rgm.errors import ConfigError, suggest
from rgm.layers.base.data import DataSources, OpenedData, ProviderSpec
from rgm.layers.base.network import PlacedError
from rgm.layers.legacy.provider_source import ProviderSource
from rgm.layers.legacy.user_code import UserCode
from rgm.layers.statements.provider import Provider
from rgm.ragged import InputType
from rgm.readers.table_inputs import Named


def open_providers(
    train: ProviderSpec, test: ProviderSpec, asked: DataSources, code: UserCode, order: list[str]
) -> OpenedData:
    """Import the providers and run their init hooks. The test provider also reads the dev data.

    Args:
        train: What the config said of the training data.
        test: What it said of the test data.
        asked: Which data the caller wants, and the files that replace the config's.
        code: Imports and runs the user's modules.
        order: The names of the data layers, for a provider that gives lists in place of dicts.
    """

    def source(spec: ProviderSpec, files: Sequence[str], is_train: bool = False) -> ProviderSource | None:
        return _open_provider(spec, files, code, order, is_train) if files else None

    tables = (*asked.train, *asked.dev, *asked.test)
    if asked.related or not all(isinstance(table.data, str | os.PathLike) for table in tables):
        raise ConfigError(f"{train.place}: a provider reads its own files, so it takes no data frames, events or join")
    asked_train, asked_dev, asked_test = _paths(asked.train), _paths(asked.dev), _paths(asked.test)
    train_files = (asked_train or _data_files(train, asked.folder)) if asked.training else ()
    test_files = asked_test or _data_files(test, asked.folder)
    sources = (
        source(train, train_files, is_train=True),
        source(test, asked_dev if asked.training else ()),
        source(test, test_files),
    )
    if opened := [each for each in sources if each]:
        return OpenedData(_merged_types(opened, test.place), *sources)
    with suppress(ConfigError):  # only the model is wanted, but only a provider knows its input types
        train_files = asked_train or _data_files(train, asked.folder)
    return OpenedData(_open_provider(train, train_files, code, order, is_train=False).input_types)


def _paths(tables: Sequence[Named]) -> list[str]:
    return [os.fspath(table.data) for table in tables]


def _merged_types(sources: Sequence[ProviderSource], place: str) -> dict[str, InputType]:
    """The input types on which the sources agree. Ids may differ in their number, and take the largest."""
    types = dict(sources[0].input_types)
    for source in sources[1:]:
        for name, kind in source.input_types.items():
            known = types.get(name, kind)
            if known.kind == kind.kind == "ids" and known.depth == kind.depth:
                types[name] = kind if kind.size > known.size else known
            elif known != kind:
                problem = f"'{name}' is {known.describe()} in training, but {kind.describe()} in testing"
                raise PlacedError(place, problem)
    return types


def _data_files(spec: ProviderSpec, folder: Path) -> list[str]:
    """The data files. Paths start from the working directory, as in the original, or else the config or the list."""
    if spec.listing is None or isinstance(spec.listing, list | tuple):
        return [_locate(str(name), folder) for name in spec.listing or ()]
    path = Path(_locate(str(spec.listing), folder))
    try:
        names = [name for line in path.read_text("utf-8-sig").splitlines() if (name := line.strip())]
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise PlacedError(spec.place, f"cannot read the list of data files '{path}': {reason}") from None
    if not names:
        raise PlacedError(spec.place, f"the list '{path}' is empty; it should name one data file a line")
    return [_locate(name, folder, path.parent) for name in names]


def _open_provider(
    spec: ProviderSpec, files: Sequence[str], code: UserCode, order: list[str], is_train: bool
) -> ProviderSource:
    args = {"args": spec.args} if isinstance(spec.args, str) else dict(spec.args or {})
    for name, value in args.items():  # so that one hook cannot change what the other receives
        args[name] = copy.copy(value) if isinstance(value, dict | list | set) else value
    try:
        provider = spec.obj
        if not isinstance(provider, Provider):
            with code.running(ConfigError):
                module = spec.module if isinstance(spec.module, ModuleType) else code.provider_module(str(spec.module))
                provider = _find_provider(module, spec.obj)
        return ProviderSource(code, provider, files, args, is_train=is_train, input_order=order)
    except ConfigError as error:
        raise error if code.is_located(error) else PlacedError(spec.place, str(error)) from None


def _find_provider(module: ModuleType, name: str) -> Provider:
    providers = {key: value for key, value in vars(module).items() if isinstance(value, Provider)}
    if name in providers:
        return providers[name]
    if hasattr(module, name):
        raise ConfigError(f"'{name}' in module '{module.__name__}' needs the decorator @provider(...)")
    raise ConfigError(f"module '{module.__name__}' has no provider '{name}'. {suggest(name, providers)}")


def _locate(name: str, *folders: Path) -> str:
    """Find a file as named, or in one of the folders. Any other name is kept: a provider may give it any meaning."""
    return next(filter(os.path.exists, (name, *(str(folder / name) for folder in folders))), name)
