"""Loading a config, which is a Python file, a TOML file or a function, into a `Job`."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path

from rgm.errors import ConfigError, suggest
from rgm.layers import Layer, Network, outputs
from rgm.layers.base.data import DataSources, DataStatement, OpenedData
from rgm.layers.config.toml_config import run_toml
from rgm.layers.config.toml_file import parse_override
from rgm.layers.legacy.provider_files import open_providers
from rgm.layers.legacy.user_code import UserCode
from rgm.ragged import InputType
from rgm.readers import Encoding
from rgm.readers.corpus_reader import Related
from rgm.readers.table_inputs import Tables, listed
from rgm.spec.job import Job
from rgm.spec.settings import Settings


def load_config(
    path: str | os.PathLike[str],
    config_args: str = "",
    *,
    overrides: Sequence[str] = (),
    train_data: Tables = None,
    dev_data: Tables = None,
    test_data: Tables = None,
    encoding: Encoding | None = None,
    training: bool = True,
    related: Related | None = None,
    text: str | None = None,
    grow: bool = False,
) -> Job:
    """Run a config, open its data, and build its graph.

    Args:
        path: A TOML config if it ends in .toml, and otherwise a Python one.
        config_args: Values for `get_config_arg`, as 'name=value,name=value'. For TOML they are overrides.
        overrides: Values to replace, each as 'training.batch_size=8'. A Python config takes only training settings.
        train_data: Files that replace the config's training data.
        dev_data: Files that replace its validation data.
        test_data: Files that replace its test data.
        encoding: A checkpoint's vocabularies and scales, to use in place of fitting new ones.
        training: Whether the job needs its training data. If not, that is read only to fit an encoding.
        related: Tables that replace its events and lookup tables.
        text: The content of a TOML config, so that no file is read.
        grow: Whether the new words of the training data are added to `encoding`.
    """
    config = Path(path)
    if text is None and not config.is_file():
        beside = [str(file) for pattern in ("*.py", "*.toml", "*.conf") for file in config.parent.glob(pattern)]
        hint = f" {suggest(str(config), beside)}" if beside else ""
        raise ConfigError(f"there is no config file '{config}'.{hint}")
    if config.suffix.lower() in (".csv", ".tsv", ".jsonl", ".conllu", ".gz"):
        raise ConfigError(f"{config} is data, not a config. `rgm init {config}` writes a config for it.")
    tables = listed(train_data, "training data"), listed(dev_data, "dev data"), listed(test_data, "test data")
    data = DataSources(config.parent, *tables, encoding, training, related or Related(), grow)
    arguments = _parse_config_args(config_args)
    code = None
    with Network(arguments) as network:
        network.data_sources = data
        if config.suffix.lower() == ".toml":
            run_toml(config, [*(f"{key}={value}" for key, value in arguments.items()), *overrides], text)
        else:
            code = UserCode(config)
            code.run_config()
            _warn_of_unread_arguments(config, network)
            _override_settings(network, overrides)
        if data.statement is None:
            raise ConfigError(
                f"{config} states no data. Call define_py_data_sources2(...) or read_data(...) in it."
                " A checkpoint that rgm wrote predicts without --config."
            )
        return _build_job(network, _open_data(data.statement, network, code), is_legacy=bool(code and code.is_legacy))


def load_function(define: Callable[[], Layer | Sequence[Layer] | None], inputs: Mapping[str, InputType] | None) -> Job:
    """Run a function that calls layer functions, as a config does, and build its graph.

    Args:
        define: The function. It may return the model's outputs.
        inputs: The type of each data layer, or None if the function states its data.
    """
    with Network() as network:
        data, returned = network.data_sources, define()
        if returned is not None:
            outputs(returned)
        if (data.statement is None) == (inputs is None):
            problem = "has neither" if inputs is None else "has both"
            raise ConfigError(f"a model needs either `inputs` or a call of read_data(...), and this one {problem}")
        for name, given in (inputs or {}).items():
            if not isinstance(given, InputType):
                raise ConfigError(f"input '{name}' must be an InputType, such as InputType('ids', 9, 1), not {given!r}")
        opened = _open_data(data.statement, network) if data.statement else OpenedData(inputs or {})
        return _build_job(network, opened)


def _open_data(statement: DataStatement, network: Network, code: UserCode | None = None) -> OpenedData:
    if callable(statement):
        return statement()
    code = code or UserCode(Path("config.py"))  # without a config, modules are looked for in the working directory
    return open_providers(*statement, network.data_sources, code, network.input_order())


def _build_job(network: Network, data: OpenedData, is_legacy: bool = False) -> Job:
    job = network.build_job(data.input_types, data.encoding)
    return replace(job, train=data.train, dev=data.dev, test=data.test, related=data.related, is_legacy=is_legacy)


def _warn_of_unread_arguments(config: Path, network: Network) -> None:
    for name in sorted(network.config_args.keys() - network.read_config_args):
        hint = suggest(name, sorted(network.read_config_args)) if network.read_config_args else "It asks for none."
        logging.getLogger("rgm").warning(f"{config} never asks for the config argument '{name}'. {hint}")


def _override_settings(network: Network, overrides: Sequence[str]) -> None:
    """Apply `--set training.NAME=VALUE` to a Python config, which takes no other override."""
    known = [f"training.{field.name}" for field in fields(Settings) if field.name != "learning_method"]
    changes = {}
    for override in overrides:
        keys, value = parse_override(override)
        if (name := ".".join(keys)) not in known:
            raise ConfigError(f"a Python config has no '{name}' to set; try --config_args. {suggest(name, known)}")
        changes[keys[-1]] = value
    if changes:
        network.settings = replace(network.settings or Settings(), **changes)


def _parse_config_args(text: str) -> dict[str, str]:
    """Split 'a=1,b=2' into a dict. A part with no '=' continues the value before it, so values can hold commas."""
    arguments: dict[str, str] = {}
    key = ""
    for part in filter(str.strip, text.split(",")):
        if "=" in part:
            key, value = map(str.strip, part.split("=", 1))
            arguments[key] = value
        elif key:
            arguments[key] += f",{part}"
        else:
            raise ConfigError(f"config_args look like 'name=value,name=value', not {text!r}")
    return arguments
