"""The model: the one way to train, test and predict, for Python code and for the command line alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from rgm import checkpoint, onnx, plots
from rgm.checkpoint import folders, tensors
from rgm.checkpoint.weights import require_one_form
from rgm.debug.gradient_check import GradientCheck, check_gradients
from rgm.debug.summary import Summary, in_brief
from rgm.distributed import agreement, setup
from rgm.distributed.communicator import SINGLE_PROCESS
from rgm.distributed.sharing import broadcast_batches, collective, current_ranks
from rgm.errors import ConfigError, DataError, RgmError
from rgm.explanation import Explainer, Explanation
from rgm.files import PathLike
from rgm.inference.decoding import Decoder, Record
from rgm.inference.evaluation import checkpoints_to_test, evaluate
from rgm.inference.inputs import Data, Records, one_sample, open_source, with_related
from rgm.inference.live import LiveStreams
from rgm.inference.output_rows import output_writer
from rgm.inference.prediction import Prediction, Stream, file_kind
from rgm.inference.quantization_report import QuantizationReport
from rgm.inference.quantize import Outcome, quantize
from rgm.inference.runner import Runner
from rgm.machine import Parameters, RecurrentGradientMachine
from rgm.metrics import Scores
from rgm.metrics.history import History
from rgm.metrics.progress import training_progress
from rgm.metrics.reporters import Log, Reporter
from rgm.metrics.reports import Report
from rgm.metrics.targets import training_priors, warn_of_leaks
from rgm.ragged import Ragged
from rgm.readers.source import Batching, Source
from rgm.readers.table_inputs import Tables
from rgm.readers.tables.writing import choose_library
from rgm.runtime.resources import parse_size
from rgm.spec.initialisation import new_parameters, zero_parameters
from rgm.spec.job import Job
from rgm.spec.options import PRINTING, TESTING, TRAINING, Conditions, Options, Start, as_names
from rgm.spec.settings import Settings, require_count
from rgm.training.departures import warn_of_departures
from rgm.training.loop import Callback, TrainingLoop, endless_batches, training_source
from rgm.training.resuming import open_run, resumed

Size = int | str | None  # bytes, or as in '2G'

FIT_SETTINGS = tuple(each.name for each in fields(Settings) if each.name not in ("learning_method", "memory_budget"))


class Model:
    """A network with its parameters and its way of reading data.

    Make one with `rgm.build`, `rgm.from_config` or `rgm.load`. Wherever a method takes data, that is one of:

    - a dict of ids and numbers by field, as nested lists, arrays or `Ragged`s with an item for each sample;
    - a list with a record for each sample, which holds raw text and labels if the model has readers;
    - the name of a file, or a pandas, Polars or Arrow table, that is laid out as the training data was.

    Where samples and events are apart, `events` is the event table, and `join` any lookup tables. By default they are
    those that the model was opened with.

    A copy has its own parameters, and shares the config's data. A pickle holds what `save` writes, and so no data.

    Example:
        model = rgm.from_config("reviews.toml")
        model.fit(num_passes=5)
        model.predict([{"text": "cold soup"}], top=3)
    """

    def __init__(
        self,
        job: Job,
        parameters: Parameters | None = None,
        *,
        seed: int | None = None,
        threads: int | None = None,
        memory_budget: Size = None,
        **internal: Any,
    ) -> None:
        """For rgm's own use. `internal` holds `start` and the other fields of `Conditions`."""
        self._start: Start = internal.pop("start", Start())
        budget = None if memory_budget is None else parse_size(memory_budget)
        self.job, self.conditions = job, Conditions(seed, threads, budget, **internal)
        self.reporter: Reporter | None = None
        self.quantization_outcomes: list[Outcome] = []
        self._parameters = parameters
        self._machine: RecurrentGradientMachine | None = None
        self._machine_ranks = SINGLE_PROCESS  # those among which the machine's threads and budget were chosen
        self._decoders: dict[tuple[tuple[str, ...], int | None, bool], Decoder] = {}

    @property
    def parameters(self) -> Parameters:
        """The parameters by name, as read-only arrays. Assign to `parameters[name]` to change one."""
        if self._parameters is None:  # not before now, since resuming and inspecting never need them
            path, seed = self._start.path, self.conditions.chosen_seed
            self._parameters = new_parameters(self.job, seed) if path is None else self._read_parameters(path)
        return self._parameters

    @parameters.setter
    def parameters(self, parameters: Parameters) -> None:
        if parameters.specifications != dict(self.job.graph.parameters):
            raise ConfigError("these parameters are those of another model. Assign to `parameters[name]` to copy one.")
        self._parameters = parameters
        if self._machine and self._machine.parameters is not parameters:
            self._machine = None

    @property
    def machine(self) -> RecurrentGradientMachine:
        """The machine that runs this model. It takes and gives arrays, and so is the quickest way to predict."""
        if self._machine is None:
            self._machine = setup.new_machine(SINGLE_PROCESS, self.job, self.conditions, self.parameters)
            self._machine_ranks = SINGLE_PROCESS
        return self._machine

    @machine.setter
    def machine(self, machine: RecurrentGradientMachine) -> None:
        self.parameters = machine.parameters
        self._machine, self._machine_ranks = machine, SINGLE_PROCESS

    # Training

    @collective
    def fit(
        self,
        train: Data | None = None,
        dev: Data | None = None,
        *,
        save_dir: PathLike | None = None,
        events: Tables = None,
        join: Tables = None,
        callback: Callback | None = None,
        progress: bool | None = None,
        **settings: Any,
    ) -> History:
        """Train from the present parameters, with a fresh optimiser.

        With dev data, the parameters end as those of the best pass (epoch).

        Args:
            train: The training data. By default the config's, together with its dev data.
            dev: The validation data, which chooses the best pass and drives early stopping.
            save_dir: A folder for checkpoints and metrics.jsonl. Without one, nothing is written.
            events: The event table, where the data has a row for each sample.
            join: A lookup table, a list of them, or a dict of them by the column that holds their ids.
            callback: A function to call after each pass, with the `History` so far. If it returns True, training ends.
            progress: Whether to show each pass as it goes. By default, only in a terminal or a notebook.
            **settings: Arguments of `layers.settings`, such as `num_passes`, `batch_size` or `learning_rate`, to hold
                for this call. Also flags of `rgm train`: `resume`, `overwrite`, `start_pass`, `saving_period`,
                `saving_period_by_batches` and `keep_last` for `save_dir`; and `log_period`, `test_period`,
                `show_parameter_stats_period`, `profile`, `print_layers`, `print_gradients` and `print_format`, any of
                which prints the command's log.

        Returns:
            A list with a report for each pass over each data set, whose `to_frame` makes a data frame of them.
        """
        options = Options.of("fit", {**settings, "save_dir": save_dir}, (*FIT_SETTINGS, *TRAINING))
        changes = {name: value for name, value in settings.items() if name in FIT_SETTINGS}
        train, dev = with_related(train, events, join), None if dev is None else with_related(dev, events, join)
        job = self._job_to_fit(train, dev, changes)
        has_log = bool(self.reporter or options.shows_something)
        if not has_log:  # the test data's scores are only for the log
            job = replace(job, test=None)
        stated = {name: value for name, value in changes.items() if name in vars(self.conditions)}
        conditions = replace(self.conditions, **stated)
        ranks = current_ranks()
        self._require_agreement(job, options)
        job = replace(job, priors=training_priors(job, training_source(job)))
        warn_of_departures(job)
        warn_of_leaks(job)
        with open_run(options, ranks) as (folder, saved):
            if saved:
                job, conditions = resumed(job, conditions, saved, ranks)
                self._adopt_resumed(job, conditions)
            elif options.start_pass and self._start.path in (None, options.save_dir):
                if options.save_dir is None:
                    raise ConfigError("--start_pass needs --save_dir or --init_model_path, to find the pass before it")
                self._load_weights(options.save_dir / folders.folder_name(options.start_pass - 1))
            self.job = replace(self.job, priors=job.priors)
            passes = conditions.passes(job.settings)
            progress = progress if ranks.is_first and not has_log else False
            with training_progress(job, passes, options.print_format, progress) as display:
                runner = self._runner(job, options, display=display)
                return TrainingLoop(runner, conditions, folder, callback).train(saved)

    @collective
    def check_gradients(self) -> list[GradientCheck]:
        """Compare gradients with differences of the float64 cost, on the start of the first training batch.

        Returns:
            For each parameter that learns: its `name`, the `analytic` and `numeric` slopes, their relative `error`,
            and whether it `passed`.
        """
        self._require_agreement(self.job, Options())
        batch = next(endless_batches(self._runner(self.job, Options())))
        graph, seed, threads = self.job.graph, self.conditions.chosen_seed, self.machine.threads
        ranks = current_ranks()
        return ranks.broadcast(check_gradients(graph, self.parameters, batch, seed, threads) if ranks.is_first else [])

    @collective
    def time_training(self, updates: int = 100, *, profile: bool = False) -> Report:
        """Time updates on the config's training data, after ten to warm up. They do change the parameters.

        Args:
            updates: How many batches to time.
            profile: Whether to print where the time went, by layer and kernel.
        """
        options = Options(profile=profile)
        self._require_agreement(self.job, options, updates=updates)
        loop = TrainingLoop(self._runner(self.job, options), self.conditions)
        return current_ranks().broadcast(loop.time(require_count("updates", updates)))

    # Testing

    @collective
    def evaluate(
        self, data: Data | None = None, *, events: Tables = None, join: Tables = None, **options: Any
    ) -> dict[str, float]:
        """Score the model on labelled data.

        Args:
            data: The data. By default the config's test data.
            events, join: As for `fit`.
            **options: `print_layers`, `print_gradients`, `print_format` and `profile`, as for `fit`.

        Returns:
            The mean `cost` of a sample, and every score. One that does not exist is NaN.
        """
        chosen = Options.of("evaluate", options, (*PRINTING, "profile"))
        (report,) = self._test(with_related(data, events, join), chosen, detailed=False)
        return {"cost": report.cost, **report.evaluators}

    @collective
    def test(
        self, data: Data | None = None, *, events: Tables = None, join: Tables = None, **options: Any
    ) -> list[Report]:
        """`evaluate` with all that `rgm test` can do, such as scoring each checkpoint of a run.

        Args:
            data: The data. By default the config's test data.
            events, join: As for `fit`.
            **options: Those of `evaluate`, and flags of `rgm test`: `predict_output_dir`; and `model_list`, or
                `test_pass` with `save_dir`, which choose checkpoints to score in place of the present parameters.
                `num_passes` is the pass before which those of `test_pass` end.

        Returns:
            A report for each checkpoint, or else one for the present parameters. Its `targets` has each target's
            baselines, interval and table by class.
        """
        chosen = Options.of("test", options, (*TESTING, "num_passes"))
        return self._test(with_related(data, events, join), chosen, detailed=True, num_passes=options.get("num_passes"))

    # Prediction

    def predict(
        self,
        data: Data,
        layers: str | Sequence[str] = (),
        *,
        seed: int | None = None,
        top: int | None = None,
        last: bool = False,
        **options: Any,
    ) -> list[Record]:
        """Predict for each sample. The data needs no labels.

        Args:
            data: The samples.
            layers: The names of layers whose values are added to each record, under `layers`.
            seed: The seed for models that sample. By default the model's own.
            top: Give the probabilities of only so many of the likeliest labels. By default all, or 10 of more than 100.
            last: Give only the prediction after each sample's last step.
            **options: The other arguments of `predict_batches`, such as `events` and `join`.

        Returns:
            For each sample, the record that `rgm predict` writes: its `id`, each prediction under the name of its
            field, and `FIELD_probabilities` for a classifier.
        """
        if not options:  # the fast path for one sample
            decoder = self._decoder(layers, top, last)
            try:
                if (sample := one_sample(self.job, data, decoder.fields)) is not None:
                    chosen_seed = self.conditions.chosen_seed if seed is None else seed
                    result = self.machine.forward(sample.fields, decoder.layers, seed=chosen_seed)
                    return decoder.records(sample.ids or [0], result.values)
            except DataError:
                pass  # the batched path below reports it in the user's terms
        batches = self.predict_batches(data, layers, seed=seed, top=top, last=last, **options)
        return [record for batch in batches for record in batch]

    @collective
    def predict_batches(self, data: Data, layers: str | Sequence[str] = (), **options: Any) -> Iterator[list[Record]]:
        """`predict` a batch at a time, so that the records of a large file need not all be in memory.

        Args:
            data: The samples.
            layers: As for `predict`.
            **options: `seed`, `top` and `last`, as for `predict`. `events` and `join`, as for `fit`. `batch_size` and
                `batch_tokens`, the most samples and tokens in a batch. `print_layers` and `print_gradients`, which
                name layers to print for each batch, and `print_format`, which is 'people' or 'frames'. Gradients need
                the labels.

        Returns:
            The records of each batch, in the order of the data.
        """
        ranks, batches = current_ranks(), self._prediction(data, layers, False, **options).records()
        return batches if ranks.size == 1 else broadcast_batches(ranks, batches)

    @collective
    def predict_lines(self, data: Data, layers: str | Sequence[str] = (), **options: Any) -> Iterator[bytes]:
        """For rgm's own use: `predict_batches`, with each batch as JSON Lines, which only the first rank gets."""
        return self._prediction(data, layers, False, **options).lines()

    @collective
    def predict_table(
        self, data: Data, layers: str | Sequence[str] = (), *, library: str | None = None, **options: Any
    ) -> Any:
        """`predict` as a data frame, with a row for each sample or step, under the data's own id columns and types.

        Args:
            data: The samples.
            layers: As for `predict`. Each is a column.
            library: 'pandas', 'polars' or 'arrow'. By default that of the data, or else pandas.
            **options: As for `predict_batches`.

        Example:
            customers.merge(model.predict_table(customers, events=orders), on="customer")
        """
        chosen = choose_library(library, data)
        return current_ranks().broadcast(self._prediction(data, layers, True, **options).frame(chosen))

    @collective
    def predict_to_file(self, data: Data, output: PathLike, layers: str | Sequence[str] = (), **options: Any) -> None:
        """`predict` into a file, as `rgm predict --output` does. The predictions need not fit in memory.

        Args:
            data: The samples.
            output: A .jsonl file for records, or a .csv or .parquet file for the table of `predict_table`.
            layers: As for `predict`.
            **options: As for `predict_batches`.
        """
        self._prediction(data, layers, file_kind(Path(output)) != "jsonl", **options).write(Path(output))

    def stream(self, layers: str | Sequence[str] = ()) -> Stream:
        """Start prediction that carries its state from call to call. The model must look only backwards in time.

        Args:
            layers: As for `predict`.
        """
        return Stream(self.job, self.machine, self._decoder(layers))

    def live(
        self,
        layers: str | Sequence[str] = (),
        *,
        top: int | None = None,
        state: PathLike | None = None,
        late: str = "refuse",
    ) -> LiveStreams:
        """Start streams by id, which take any ids' new events and give their predictions as of now.

        Args:
            layers, top: As for `predict`.
            state: A file that `LiveStreams.save` wrote for this model, to go on from.
            late: What becomes of an event that is older than its id's last: 'refuse' its whole feed, or 'skip' it,
                and any that ties with the last, with a warning.
        """
        if current_ranks().size > 1:
            raise ConfigError("live streams are for one process: start them outside `rgm.mpi_ranks`, on one rank.")
        return LiveStreams(self.job, self.machine, self._decoder(layers, top, last=True), state, late)

    def encode(self, records: Records) -> dict[str, Ragged]:
        """Turn raw records into a batch for `machine`.

        Args:
            records: A record for each sample. Labels are read if the first has them.
        """
        if self.job.encoding is None:
            raise DataError("this model has no readers, so there is nothing to encode: it takes ids and numbers")
        return self.job.encoding.encode(records)

    # Looking inside

    def explain(
        self,
        data: Data,
        id: Any = None,
        *,
        target: str | None = None,
        label: Any = None,
        events: Tables = None,
        join: Tables = None,
    ) -> Explanation:
        """Say how much each field, event and group of events moved one sample's prediction, by integrated gradients.

        Args:
            data: The data that holds the sample. It needs no labels.
            id: The sample's id, unless it is the only one. Without ids, it is its place in the data, from 0.
            target: The prediction to explain. By default the first.
            label: The class whose probability to explain. By default the positive one of two, or else the likeliest.
            events, join: As for `fit`.

        Example:
            model.explain(customers, "c17", events=orders).to_frame("event").nlargest(5, "attribution")
        """
        return Explainer(self.job, self.machine, target, label).one(with_related(data, events, join), id)

    def explain_fields(
        self,
        data: Data,
        *,
        target: str | None = None,
        label: Any = None,
        max_samples: int = 200,
        events: Tables = None,
        join: Tables = None,
    ) -> dict[str, float]:
        """Say which fields matter over a data set.

        Args:
            data: The samples. They need no labels.
            target, label: As for `explain`.
            max_samples: Explain at most so many samples, spread evenly over the data.
            events, join: As for `fit`.

        Returns:
            For each field, from the strongest, how far it moves a prediction on average, up or down.
        """
        explainer = Explainer(self.job, self.machine, target, label)
        return explainer.fields(with_related(data, events, join), require_count("max_samples", max_samples))

    def inspect(
        self,
        show: str | Sequence[str] = (),
        *,
        without_passes: str | Sequence[str] = (),
        max_samples: int = 100_000,
        write: Callable[[str], None] = print,
    ) -> None:
        """Print what `rgm inspect` does: the model's layers, its data, and how it is run.

        Args:
            show: Any of 'layers', 'data', 'frames', 'memory', 'passes' and 'program', or 'all'. By default an overview.
            without_passes: Compiler passes to switch off.
            max_samples: Count at most so many samples of each data set.
            write: What to call with each section's text.
        """
        summary = Summary(
            self.job, self.conditions, as_names(without_passes), require_count("max_samples", max_samples)
        )
        for section in summary.sections(as_names(show)):
            write(section)

    def plot(
        self,
        layer: str,
        data: Data | None = None,
        *,
        sample: int = 1,
        output: PathLike = "layer.png",
        events: Tables = None,
        join: Tables = None,
    ) -> None:
        """Draw a layer's values over the tokens of one sample. This needs matplotlib.

        Args:
            layer: The layer's name.
            data: The data that holds the sample. By default the config's test data.
            sample: Which sample, counted from 1.
            output: A .png, .svg or .pdf file to write.
            events, join: As for `fit`.
        """
        wanted, data = self.job.graph.inputs_needed_by([layer]), with_related(data, events, join)
        source = self.job.test if data is None else open_source(self.job, data, wanted)
        if current_ranks().is_first:
            plots.plot_layer(self.job, self.machine, layer, source, sample, Path(output))

    def plot_scores(
        self,
        data: Data | None = None,
        *,
        target: str | None = None,
        output: PathLike = "scores.png",
        events: Tables = None,
        join: Tables = None,
    ) -> None:
        """Draw a classifier's ROC, precision-recall and calibration curves and confusion matrix. This needs matplotlib.

        Args:
            data: Labelled data. By default the config's test data.
            target: The field to draw. By default the first that is one class.
            output: A .png, .svg or .pdf file to write.
            events, join: As for `fit`.
        """
        source = self._test_source(with_related(data, events, join))
        if current_ranks().is_first:
            seed = self.conditions.chosen_seed
            runner = Runner(self.job, self.machine, SINGLE_PROCESS, seed, Options(), self.reporter)
            plots.plot_scores(runner, source, target, Path(output))

    # Copies and files

    def quantized(
        self,
        bits: int = 8,
        group_size: int | None = None,
        exclude: str | Sequence[str] = (),
        *,
        activations: str = "float32",
    ) -> Model:
        """A copy with frozen weights of 8 or 4 bits, as `rgm quantize` makes it.

        Args:
            bits: The bits of a weight, 8 or 4.
            group_size: The rows that share a scale: 32, 64, 128, or -1 for all. By default -1 with 8 bits, 64 with 4.
            exclude: Shell patterns for the names of parameters or layers that stay float32.
            activations: With 'int8', the inputs of products are rounded too, which is faster and a little less exact.
        """
        excluded = as_names(exclude)
        graph, parameters, outcomes = quantize(self.job.graph, self.parameters, bits, group_size, excluded, activations)
        copy = Model(replace(self.job, graph=graph), parameters, **vars(self.conditions))
        copy.quantization_outcomes = outcomes
        return copy.ready()

    def quantization_report(
        self, original: Model | None = None, data: Data | None = None, *, events: Tables = None, join: Tables = None
    ) -> QuantizationReport:
        """What `rgm quantize` reports, for a model that `quantized` returned.

        Args:
            original: The model that this one was made from. With it, the report also has the scores of both.
            data: Labelled data to score them on. By default the config's test data.
            events, join: As for `fit`.

        Example:
            print(model.quantized(bits=4).quantization_report(model, "test.csv"))
        """
        if not self.quantization_outcomes:
            raise ConfigError("only a model that `quantized` returned has this report. A checkpoint does not hold it.")
        data = with_related(data, events, join)
        if original is None and data is None:
            return QuantizationReport(self.quantization_outcomes, {})
        if not isinstance(original, Model):
            raise ConfigError("scores need the original model first, as in quantization_report(model, data).")
        source = original._test_source(data)  # once, since it may be a pipe
        scores = {"before": original.evaluate(source), "after": self.evaluate(source)}
        return QuantizationReport(self.quantization_outcomes, scores)

    def save(self, folder: PathLike) -> None:
        """Write a checkpoint, for `rgm.load` and for `--init_model_path`.

        Args:
            folder: A new or empty folder, or one that holds a checkpoint to replace.
        """
        if current_ranks().is_first:
            checkpoint.save(Path(folder), self.job, self.parameters)

    def export(self, folder: PathLike, format: str | None = None) -> None:
        """Write the model in another format. Quantised parameters become the floats that they stand for.

        Args:
            folder: A new or empty folder, or for 'onnx' the file to write.
            format: 'legacy', the original trainer's one file for each parameter; or 'onnx', one file for ONNX Runtime
                that holds the readers too, and needs the extra `onnx`. By default a name that ends in .onnx chooses it.
        """
        if not current_ranks().is_first:
            return
        path = Path(folder)
        if format == "onnx" or (format is None and path.suffix == ".onnx"):
            onnx.export(self.job, self.parameters, path)
            return
        if format not in (None, "legacy"):
            raise ConfigError(f"there is no format {format!r} to export to. Choose from: legacy, onnx.")
        if path.exists() and any(path.iterdir()):
            raise RgmError(f"{folder} is not empty; export into a new folder.")
        checkpoint.export_legacy(self.parameters, path)

    def __copy__(self) -> Model:
        copy = Model(self.job, zero_parameters(self.job.graph), **vars(self.conditions))
        tensors.restore(copy.parameters, tensors.of(self.parameters), Path("the model"))
        return copy

    def __deepcopy__(self, memo: object) -> Model:
        return self.__copy__()  # a job never changes

    def __getstate__(self) -> dict[str, Any]:
        """A checkpoint's files, so that a pickle opens in every later release, as they do."""
        conditions = {name: getattr(self.conditions, name) for name in ("seed", "threads", "memory_budget")}
        return {"files": checkpoint.contents(self.job, self.parameters), "conditions": conditions}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Model.__init__(self, *checkpoint.from_contents(state["files"], Path("the pickle")), **state["conditions"])

    def __repr__(self) -> str:
        return in_brief(self.job)

    # Internals

    def ready(self) -> Model:
        """For rgm's own use: make the parameters and the machine now, so that any fault shows at once."""
        _ = self.machine
        return self

    def _runner(self, job: Job, options: Options, seed: int | None = None, display: Reporter | None = None) -> Runner:
        reporter = self.reporter or display
        if reporter is None and options.shows_something:
            reporter = Log(job, print, options.print_format, test_job=False)
        seed = self.conditions.chosen_seed if seed is None else seed
        ranks = current_ranks()
        if ranks.size > 1:
            agreement.require_same_weights(ranks, self.parameters)
            is_unfit = self._machine is None or self._machine_ranks is not ranks
            if any(ranks.all_gather(is_unfit)):
                self._machine = setup.new_machine(ranks, self.job, self.conditions, self.parameters)
                self._machine_ranks = ranks
            # The others must compute whatever the first reports.
            reporter = (reporter or Reporter()) if ranks.broadcast(reporter is not None) else None
        return Runner(job, self.machine, ranks, seed, options, reporter)

    def _require_agreement(self, job: Job, options: Options, **flags: Any) -> None:
        """Refuse to go on unless all ranks have the same job and flags."""
        if (ranks := current_ranks()).size > 1:
            flags |= {**vars(self.conditions), **vars(options), "load_missing_parameter_strategy": self._start.missing}
            setup.require_same_job(ranks, job, flags)

    def _decoder(self, layers: str | Sequence[str], top: int | None = None, last: bool = False) -> Decoder:
        key = as_names(layers) if layers else (), top, last
        if key not in self._decoders:
            self._decoders[key] = Decoder(self.job, key[0], require_count("top", top), last)
        return self._decoders[key]

    def _prediction(
        self,
        data: Data,
        layers: str | Sequence[str],
        as_table: bool,
        /,
        seed: int | None = None,
        top: int | None = None,
        last: bool = False,
        events: Tables = None,
        join: Tables = None,
        batch_size: int | None = None,
        batch_tokens: int | None = None,
        **options: Any,
    ) -> Prediction:
        chosen, decoder = Options.of("predict", options, PRINTING), self._decoder(layers, top, last)
        batching = Batching(require_count("batch_size", batch_size), require_count("batch_tokens", batch_tokens))
        self._require_agreement(self.job, chosen, layer=layers, top=top, last=last, table=as_table, sampling_seed=seed)
        runner = self._runner(self.job, chosen, seed)
        return Prediction(runner, decoder, with_related(data, events, join), batching, as_table)

    def _test(self, data: Data | None, options: Options, detailed: bool, num_passes: int | None = None) -> list[Report]:
        """Score each checkpoint that the options choose, or else the present parameters."""
        job, ranks = self.job, current_ranks()
        self._require_agreement(job, options)
        source = self._test_source(data)
        if self.reporter is None:  # which would put the warning beside the score
            warn_of_leaks(job)
        conditions = self.conditions if num_passes is None else replace(self.conditions, num_passes=num_passes)
        passes = conditions.passes(job.settings)
        checkpoints = ranks.broadcast(checkpoints_to_test(options, passes) if ranks.is_first else [])
        folder = options.predict_output_dir
        values = job.graph.outputs if folder else ()
        writer = output_writer(folder, job.graph) if folder and ranks.is_first else nullcontext()
        with self._loading_each(checkpoints) as models, writer as write:
            runner = self._runner(job, options)
            with runner.profiled():
                score = partial(evaluate, runner, source, "test", values=values, after_batch=write, detailed=detailed)
                return [score(number, model=path) for number, path in models]

    def _test_source(self, data: Data | None) -> Source:
        source = self.job.test if data is None else self._labelled(data)
        if source is None:
            raise DataError(
                "there is no test data. Give it to this call, or name it in the config or with --test_data."
            )
        return source

    def _labelled(self, data: Data, shuffle: bool = False) -> Source:
        """Open some data with every field that the costs, the scores and the print layers read."""
        graph = self.job.graph
        scores = Scores(self.job.evaluators, graph)
        wanted = graph.inputs_needed_by(
            [*(graph.costs or graph.outputs), *scores.values, *scores.totals, *graph.prints]
        )
        return open_source(self.job, data, sorted(wanted), shuffle=shuffle)

    def _job_to_fit(self, train: Data | None, dev: Data | None, changes: dict[str, Any]) -> Job:
        """The model's job, with the data and the settings of one call of `fit`."""
        job = self.job
        if train is not None:
            job = replace(job, train=self._labelled(train, shuffle=True), dev=None)
            if dev is None:  # the model's own rules for stopping were about its own dev data
                changes = {"early_stopping": Settings.early_stopping, "monitor": Settings.monitor} | changes
        if dev is not None:
            job = replace(job, dev=self._labelled(dev))
        return replace(job, settings=replace(job.settings, **changes))

    def _adopt_resumed(self, job: Job, conditions: Conditions) -> None:
        """Take the graph and conditions of a resumed run. The training loop then restores its weights."""
        if self._parameters is None or self._parameters.specifications != job.graph.parameters:
            self._parameters = zero_parameters(job.graph)
        self.job = replace(self.job, graph=job.graph, evaluators=job.evaluators)
        own = {name: getattr(self.conditions, name) for name in ("num_passes", "truncate", "precision")}
        self.conditions = replace(conditions, **own)
        self._machine = None

    def _read_parameters(self, path: Path) -> Parameters:
        job, seed = self.job, self.conditions.chosen_seed
        return checkpoint.load_parameters(path, job.graph, self._start.missing, seed, job.initial_values)

    def _load_weights(self, path: Path) -> None:
        """Replace the weights in place, since the machine holds their addresses."""
        loaded = self._read_parameters(path)
        if self._parameters is None:
            self._parameters = loaded
        else:
            tensors.restore(self._parameters, tensors.of(loaded), path)

    @contextmanager
    def _loading_each(self, checkpoints: list[Path]) -> Iterator[Iterable[tuple[int, Path | None]]]:
        """Load some checkpoints in turn, giving the pass and path of each, and then restore the model's own weights.

        With no checkpoints, it gives one pair, for the present parameters.
        """

        def load_each() -> Iterator[tuple[int, Path]]:
            for place, path in enumerate(checkpoints):
                self._load_weights(path)
                agreement.require_same_weights(current_ranks(), self.parameters)
                position = folders.position(path)
                yield position[0] if position else place, path

        if not checkpoints:
            yield [(0, self._start.path)]
            return
        require_one_form(checkpoints, self.job.graph)
        own = {name: values.copy() for name, values in tensors.of(self.parameters).items()}
        try:
            yield load_each()
        finally:
            tensors.restore(self.parameters, own, checkpoints[0])
