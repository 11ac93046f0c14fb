"""`define_py_data_sources2`: a config's data, from a provider. The loader opens it once the config has run."""

import os
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from rgm.layers.base.data import ProviderSpec
from rgm.layers.base.network import current, here, require
from rgm.layers.statements.provider import Provider

__all__ = ["define_py_data_sources2"]


def define_py_data_sources2(train_list: Any, test_list: Any, module: Any, obj: Any, args: Any = None) -> None:
    """State that the data comes from a generator marked with `@provider`.

    `module`, `obj` and `args` may each be a (train, test) pair. A relative path starts from the working directory, or
    else from the folder of the config or of the list.

    Args:
        train_list: A file that names one training file a line, or a Python list of training files, or None.
        test_list: The same for the test data.
        module: The module that holds the provider, or its name. It is looked for in the working directory, beside
            the config, and then among the installed packages.
        obj: The provider's name in `module`, or the provider itself.
        args: A dict of keyword arguments for the provider's `init_hook`. A string is passed as `args=`.

    Example:
        define_py_data_sources2("train.list", "test.list", module="provider", obj="process", args={"size": 100})
    """
    modules, objects, arguments = _pair(module, "module"), _pair(obj, "obj"), _pair(args, "args")
    train = _provider_spec(train_list, modules[0], objects[0], arguments[0])
    test = _provider_spec(test_list, modules[1], objects[1], arguments[1])
    current().state_data((train, test))


def _provider_spec(listing: Any, module: Any, obj: Any, args: Any) -> ProviderSpec:
    for value, kinds, expected in [
        (listing, str | os.PathLike | list | tuple | None, "a list file's name, a list of data files, or None"),
        (module, str | ModuleType | None, "a module's name"),
        (obj, str | Provider, "a provider's name"),
        (args, str | Mapping | None, "a dict"),
    ]:
        require(isinstance(value, kinds), f"define_py_data_sources2 expected {expected}, not {value!r:.60}")
    return ProviderSpec(here(), listing, module, obj, args)


def _pair(value: Any, name: str) -> Sequence[Any]:
    """An argument as a (train, test) pair. A single value serves for both."""
    if not isinstance(value, list | tuple):
        return value, value
    require(len(value) == 2, f"{name} is one value, or a (train, test) pair, but it has {len(value)} items")
    return value
