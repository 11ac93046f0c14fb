"""A `@provider` and its files as a `Source`."""

import inspect
import logging
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from numbers import Integral, Real
from types import SimpleNamespace
from typing import Any

import numpy as np

from rgm.errors import ConfigError, DataError, SampleError
from rgm.layers.legacy.provider_samples import SampleUnpacker
from rgm.layers.legacy.provider_shuffling import permuted, through_pool
from rgm.layers.legacy.user_code import UserCode
from rgm.layers.statements.provider import Provider
from rgm.ragged import InputType, from_nested
from rgm.ragged.value import Array
from rgm.readers.batching import SampleBlock, cut_stream, shuffling_generator
from rgm.readers.source import Batch, Batching

_BLOCK = 256  # samples flattened at once, at most
_OPEN_FILES = 64  # interleaved at once, at most
_SMALLEST_OWN_POOL = 4096  # where only min_pool_size is given
_SHUFFLE_WORDS = {"true": True, "t": True, "on": True, "1": True, "false": False, "f": False, "off": False, "0": False}
_logger = logging.getLogger("rgm")


class ProviderSource:
    """A `Source` that runs a `@provider`'s generator over its files, on demand.

    The `init_hook` runs at once, since only then are the input types known.

    Args:
        code: The config's Python files, in whose context the provider runs.
        provider: The decorated generator.
        files: The names that the generator is given, one at a time.
        args: Keyword arguments for the `init_hook`.
        is_train: Whether this is training data, which is shuffled by default.
        input_order: The names of the model's inputs, in the order of a sample that is a list.
    """

    def __init__(
        self,
        code: UserCode,
        provider: Provider,
        files: Sequence[str],
        args: Mapping[str, Any],
        *,
        is_train: bool,
        input_order: Sequence[str],
    ) -> None:
        self.code = code
        self.provider = provider
        self.files = list(files)
        self.sample_count: int | None = None
        context = {"file_list": list(files), "is_train": is_train, "input_order": list(input_order)}
        self.settings = settings = SimpleNamespace(**provider.options, **context, logger=_logger.getChild("provider"))
        if hook := provider.init_hook:
            with code.running(DataError, "running the provider's init_hook"):
                hook(settings, **{**_accepted(hook, context), **args})
        self._name = f"provider '{getattr(provider.generator, '__name__', provider.generator)}'"
        types = self._types(getattr(settings, "slots", settings.input_types), input_order)
        self.input_types = {name: types[name] for name in input_order if name in types}
        self._unpack = SampleUnpacker(types, self.input_types)
        self._shuffles = self._should_shuffle(is_train)
        self._pool = self._pool_size()
        self._cached_blocks: list[SampleBlock] | None = None
        self._cached_batches: dict[tuple[int | None, int | None], list[Batch]] = {}

    def batches(self, batching: Batching, pass_number: int = 0) -> Iterator[Batch]:
        if self.settings.cache and not self._shuffles:
            return self._batches_from_cache(batching)
        random = shuffling_generator(batching, pass_number)
        return self._cut(self._shuffled(random) if self._shuffles else self._in_order(batching), batching)

    def _batches_from_cache(self, batching: Batching) -> Iterator[Batch]:
        """Unshuffled batches, which are the same in each pass, and so are kept once a pass has finished."""
        key = (batching.size, batching.tokens)
        if key in self._cached_batches:
            yield from self._cached_batches[key]
            return
        finished = []
        for batch in self._cut(self._in_order(batching), batching):
            finished.append(batch)
            yield batch
        self._cached_batches = {key: finished}

    def _cut(self, blocks: Iterator[SampleBlock], batching: Batching) -> Iterator[Batch]:
        for block in cut_stream(blocks, batching, _weights, self.settings.can_over_batch_size):
            yield Batch(block.fields, partial(self._origin, block.notes))

    def _origin(self, notes: Array | Sequence[Sequence[float]], sample: int) -> str:
        file, number, _ = notes[sample]
        return f"{self.files[int(file)]}, sample {int(number)}"

    def _in_order(self, batching: Batching) -> Iterator[SampleBlock]:
        if self._cached_blocks is not None:
            yield from self._cached_blocks
            return
        kept = []
        for block in self._read(min(batching.size or _BLOCK, self._pool or 2**31)):
            if self.settings.cache:
                kept.append(block)
            yield block
        self._cached_blocks = kept if self.settings.cache else None

    def _shuffled(self, random: np.random.Generator) -> Iterator[SampleBlock]:
        """One pass in random order: through the pool if it has a size and nothing is cached, or else all at once."""
        if self._pool and not self.settings.cache:
            size = min(_BLOCK, max(1, self._pool // 16))
            full = self._pool - size + 1
            keep = min(max(self.settings.min_pool_size, full // 2), full - size)
            yield from through_pool(self._read(size, random), full, keep, random)
        elif blocks := self._cached_blocks or list(self._read(_BLOCK)):
            blocks = [SampleBlock.concatenate(blocks)]
            self._cached_blocks = blocks if self.settings.cache else None
            yield from permuted(blocks[0], random.permutation(len(blocks[0])))

    def _read(self, size: int, random: np.random.Generator | None = None) -> Iterator[SampleBlock]:
        """Run the generator over every file, in blocks of `size`. With `random`, the files are interleaved."""
        order = range(len(self.files)) if random is None else random.permutation(len(self.files)).tolist()
        waiting = ((file, self._samples(file)) for file in order)
        reading = list(islice(waiting, 1 if random is None else _OPEN_FILES))
        count = 0
        while reading:
            turn = 0 if random is None else int(random.integers(len(reading)))
            file, samples = reading[turn]
            with self.code.running(DataError, f"reading {self.files[file]}"):
                taken = list(islice(samples, size))
            if len(taken) < size:
                reading[turn : turn + 1] = islice(waiting, 1)
            if block := self._flatten(taken):
                count += len(block)
                yield block
        self.sample_count = count

    def _samples(self, file: int) -> Iterator[tuple[list[Any], tuple[int, int, float]]]:
        """Each sample's values, and its note: the file's index, its number there, and its weight towards a batch."""
        weigh = self.settings.calc_batch_size
        samples = self.provider(self.settings, self.files[file])
        if samples is None:
            raise DataError(f"{self._name} gave None for {self.files[file]}; it must yield its samples")
        for number, sample in enumerate(samples, 1):
            try:
                values = self._unpack(sample)
                weight = _checked_weight(weigh(sample)) if weigh else 1
            except DataError as error:
                self._refuse(f"{self.files[file]}, sample {number}: {error}")
            else:
                yield values, (file, number, weight)

    def _flatten(self, samples: list[tuple[list[Any], tuple[int, int, float]]]) -> SampleBlock | None:
        """The samples as a block, without those that are skipped as bad. None if none is left."""
        while samples:
            values, notes = zip(*samples, strict=True)
            columns = zip(self.input_types.items(), zip(*values, strict=True), strict=True)
            try:
                return SampleBlock(
                    {name: from_nested(items, kind, name) for (name, kind), items in columns}, np.array(notes)
                )
            except SampleError as error:
                self._refuse(f"{self._origin(notes, error.sample)}: {error.problem}")
                del samples[error.sample]
        return None

    def _refuse(self, message: str) -> None:
        """Stop at a bad sample, or only warn if `check_fail_continue` is set."""
        if not self.settings.check_fail_continue:
            raise DataError(message) from None
        _logger.warning(f"{message}. Skipping it.")

    def _types(self, given: Any, input_order: Sequence[str]) -> dict[str, InputType]:
        """The provider's input types by name, checked, with the model's inputs first."""
        if not isinstance(given, Mapping | list | tuple):
            raise ConfigError(
                f"{self._name} needs input_types, a dict or a list, in @provider or set by its init_hook; "
                f"found {reprlib.repr(given)}"
            )
        if not isinstance(given, Mapping):
            if len(given) != len(input_order):
                raise ConfigError(
                    f"{self._name} lists {len(given)} input types, but the model has {len(input_order)} inputs: "
                    + ", ".join(input_order)
                )
            given = dict(zip(input_order, given, strict=True))
        for name, kind in given.items():
            if not isinstance(kind, InputType):
                raise ConfigError(f"{self._name} gives '{name}' as {kind!r}; expected a type like integer_value(10)")
        return {name: given[name] for name in (*input_order, *given) if name in given}

    def _should_shuffle(self, is_train: bool) -> bool:
        given = self.settings.should_shuffle
        if given is not None and str(given).lower() not in _SHUFFLE_WORDS:
            raise ConfigError(f"{self._name}: should_shuffle is True, False or None, not {given!r}")
        return is_train if given is None else _SHUFFLE_WORDS[str(given).lower()]

    def _pool_size(self) -> int | None:
        """The most samples that wait at once, or None for a whole pass."""
        most, least = self.settings.pool_size, self.settings.min_pool_size
        if not isinstance(most, Integral) or not isinstance(least, Integral) or most == 0:
            raise ConfigError(f"{self._name}: pool sizes count samples, or are -1; found {most!r} and {least!r}")
        if int(most) > 0:
            return int(most)
        return max(2 * int(least), _SMALLEST_OWN_POOL) if int(least) >= 0 else None


def _weights(block: SampleBlock) -> Array:
    """Each sample's weight towards a batch, from its note."""
    return block.notes[:, 2]


def _accepted(hook: Any, offered: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the offered keyword arguments that a hook takes."""
    parameters = inspect.signature(hook).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in offered.items() if takes_any or name in parameters}


def _checked_weight(weight: Any) -> float:
    if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
        raise DataError(f"calc_batch_size gave {reprlib.repr(weight)}; expected a number of 0 or more")
    return float(weight)
