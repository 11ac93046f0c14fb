"""Running whole batches on a model's machine, on all ranks together: the step that every loop shares."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from rgm.distributed.agreement import same_batches
from rgm.distributed.communicator import SINGLE_PROCESS, Communicator
from rgm.distributed.local_batch import LocalBatch
from rgm.distributed.reduction import Reducer
from rgm.errors import ConfigError, suggest
from rgm.machine import RecurrentGradientMachine, Result
from rgm.metrics import Scores
from rgm.metrics.reporters import Reporter
from rgm.readers.source import Batch, Source
from rgm.runtime.profile import Timing
from rgm.spec.job import Job
from rgm.spec.options import Options, as_names

KEPT_VALUES = 2**26  # floats of a batch's result on one rank


class Runner:
    """Runs batches on a model's machine for the length of one call, with that call's options.

    Every rank makes the same calls on its own runner. Only the first rank reports. With no `reporter`, the graph's own
    print layers are not computed.
    """

    def __init__(
        self,
        job: Job,
        machine: RecurrentGradientMachine,
        ranks: Communicator,
        seed: int,
        options: Options,
        reporter: Reporter | None,
    ) -> None:
        self.job, self.machine, self.ranks, self.seed, self.options = job, machine, ranks, seed, options
        self.reporter = reporter if reporter and ranks.is_first else Reporter()
        for name in (*options.print_layers, *options.print_gradients):
            if name not in job.graph.layers:
                raise ConfigError(f"there is no layer '{name}' to print. {suggest(name, job.graph.visible_layers)}")
        self.is_reporting = reporter is not None  # the same on every rank
        self.prints = as_names(job.graph.prints + options.print_layers) if reporter else ()
        self.update_seconds = 0.0  # the optimiser's time, for the profile
        self._reducer = Reducer(ranks, machine.gradients, machine.executor.pool) if ranks.size > 1 else None

    def batches(self, source: Source, data: str, pass_number: int = 0, kept: Sequence[str] = ()) -> Iterator[Batch]:
        """A pass over the train, dev or test data, in whole batches that are checked to be the same on every rank.

        Batches are smaller than the settings say where the layers that are `kept` would otherwise be too large.
        """
        batching = self.job.batching(self.seed)
        if width := sum(self.job.graph.layers[name].width for name in kept):
            tokens = max(KEPT_VALUES * self.ranks.size // width, 1)
            batching = replace(batching, tokens=min(tokens, batching.tokens or tokens))
        return same_batches(self.ranks, source.batches(batching, pass_number), data)

    def run(
        self,
        batch: Batch,
        values: Sequence[str] = (),
        scores: Scores | None = None,
        *,
        training_seed: int | None = None,
        first: int = 0,
        gather: bool = False,
    ) -> tuple[LocalBatch | None, Result]:
        """Run this rank's part of a batch, and report the layers that are to be printed.

        Args:
            batch: The whole batch.
            values: The layers whose values are wanted.
            scores: Evaluators that will read the result. With them, the result has the cost of the whole batch.
            training_seed: Makes it a training step, with dropout masks from this seed. The parameters' gradients are
                then summed over the ranks.
            first: The number of the batch's first sample, so that no random draw depends on the batching.
            gather: Whether the first rank needs the result of the whole batch, as it does to print.

        Returns:
            The samples that the result is for, or None on a rank whose result has gone to the first; and the result.
        """
        local: LocalBatch | None
        local = LocalBatch(self.ranks, batch, first)
        with local.batch.located():
            result = self._compute(local, as_names([*values, *self.prints]), scores, training_seed)
        is_printed = bool(self.prints or self.options.print_gradients)
        if self._reducer is not None:
            if training_seed is not None:
                cost = self._reducer.finish(result.cost)
            else:
                cost = sum(self.ranks.all_gather_numbers(result.cost)[0])
            if gather or is_printed or (scores and scores.has_printer):
                whole = local.whole_result(result)
                local, result = (LocalBatch(SINGLE_PROCESS, batch, first), whole) if whole else (None, result)
            result.cost = cost
        if is_printed and local:
            gradients = {name: result.gradients[name] for name in self.options.print_gradients}
            self.reporter.printed(batch, {name: result.values[name] for name in self.prints}, gradients)
        return local, result

    def _compute(
        self, local: LocalBatch, values: tuple[str, ...], scores: Scores | None, training_seed: int | None
    ) -> Result:
        fields, training = local.batch.fields, training_seed is not None
        if not (local.batch or training):
            return Result()
        seed = self.seed if training_seed is None else training_seed
        totals: Iterable[str] = ()
        gradients = self.options.print_gradients
        if scores:
            values, totals = as_names(scores.values + values), scores.totals
            gradients = as_names(scores.gradients + gradients)
        if not (training or gradients):
            return self.machine.forward(
                fields, values, totals=totals, cost=bool(scores), seed=seed, numbers=local.numbers
            )
        return self.machine.backward(
            fields,
            values,
            totals=totals,
            gradients=gradients,
            training=training,
            seed=seed,
            numbers=local.numbers,
            listener=self._reducer if training else None,
        )

    @contextmanager
    def profiled(self) -> Iterator[None]:
        """Time what happens within and report it, if the options ask for a profile."""
        if not self.options.profile:
            yield
            return
        profile, self.update_seconds = self.machine.profile(), 0.0
        try:
            yield
        finally:
            profile.stop()
        timings = [*profile.timings(), Timing("", "update", self.update_seconds * self.machine.executor.pool.workers)]
        self.reporter.profiled(sorted((each for each in timings if each.seconds), key=lambda each: -each.seconds))
