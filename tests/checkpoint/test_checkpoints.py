"""Stored graphs, checkpoints and the original's parameter files: whole, and damaged."""

import json
import random
import struct
from dataclasses import replace

import numpy as np
import pytest
from random_graphs import random_case, random_search
from training_jobs import classifier

import rgm
from rgm import checkpoint
from rgm.checkpoint import graphs, tensors
from rgm.errors import RgmError
from rgm.graph.nodes import Parameter
from rgm.machine import RecurrentGradientMachine
from rgm.runtime.parameters import Parameters
from rgm.spec.job import Evaluator


@pytest.fixture
def saved(tmp_path):
    job = classifier(learning_method="adam")
    parameters = Parameters(job.graph.parameters)
    checkpoint.save(tmp_path / "model", job, parameters)
    return tmp_path / "model", job, parameters


@pytest.mark.parametrize("seed", range(30))
def test_a_stored_graph_computes_the_same(seed):
    graph, parameters, batch = (random_case if seed % 6 else random_search)(seed)
    stored = json.loads(json.dumps(graphs.to_json(graph), allow_nan=False))
    loaded = graphs.from_json(stored)
    assert graphs.to_json(loaded) == stored
    assert [(str(node.op), str(node.type)) for node in loaded.nodes] == [
        (str(node.op), str(node.type)) for node in graph.nodes
    ]
    first, second = (
        RecurrentGradientMachine(each, parameters, threads=1).forward(batch, cost=True) for each in (graph, loaded)
    )
    assert first.cost == second.cost
    assert {name: value.tolist() for name, value in first.values.items()} == {
        name: value.tolist() for name, value in second.values.items()
    }


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


@pytest.mark.parametrize("seed", range(12))
def test_a_changed_graph_is_refused_or_runs_within_its_buffers(seed):
    graph, parameters, batch = (random_case if seed % 6 else random_search)(seed)
    text, chance, refused = json.dumps(graphs.to_json(graph)), random.Random(seed), 0
    for _ in range(25):
        stored = json.loads(text)
        holder, key = chance.choice(list(places_in(stored)))
        near = [holder[key] + 1, holder[key] - 1] * 5 if type(holder[key]) is int else []
        holder[key] = chance.choice([None, -1, 0, 1, 2**70, 0.5, True, "", "Op", "max", [], {}, [0], *near])
        try:
            RecurrentGradientMachine(graphs.from_json(stored), parameters, threads=1, guarded=True).forward(
                batch, cost=True
            )
        except RgmError:
            refused += 1
    assert refused >= 10


def test_a_checkpoint_holds_the_model_and_exactly_its_parameters(saved):
    folder, job, parameters = saved
    model = rgm.load(folder)
    loaded, values = model.job, model.parameters
    assert (loaded.settings, loaded.evaluators) == (job.settings, job.evaluators)
    assert np.array_equal(values.flat, parameters.flat)
    assert tensors.read(folder / "model.safetensors").keys() == parameters.keys()


@pytest.mark.parametrize("name", ["model.json", "model.safetensors", "SHA256SUMS"])
@pytest.mark.parametrize("checksums", [True, False])
def test_damage_gives_an_error_or_the_right_model(saved, name, checksums):
    folder, _, parameters = saved
    whole, chance, refused = (folder / name).read_bytes(), random.Random(1), 0
    if not checksums:
        (folder / "SHA256SUMS").unlink()
    for trial in range(40):
        at = chance.randrange(min(len(whole), 600 if trial % 4 == 1 else len(whole)))
        (folder / name).write_bytes(whole[:at] + (bytes([whole[at] ^ 1 << trial % 8]) + whole[at + 1 :]) * (trial % 2))
        try:
            values = rgm.load(folder).parameters
        except RgmError as error:
            assert str(folder) in str(error)
            refused += 1
        else:
            assert not checksums or np.array_equal(values.flat, parameters.flat)
    assert refused >= (38 if checksums else 20)


def test_a_checkpoint_cannot_choose_files_to_write(saved):
    folder, job, parameters = saved
    printer = Evaluator("seqtext_printer", "text", {"input": "words"}, {"result_file": "../outside"})
    checkpoint.save(folder, replace(job, evaluators=(*job.evaluators, printer)), parameters)
    assert checkpoint.load_job(folder).evaluators == job.evaluators


def test_a_newer_format_is_refused_by_name(saved):
    file = saved[0] / "model.json"
    file.write_text(file.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(RgmError, match="format version 3, but this rgm reads up to 2"):
        checkpoint.load_parameters(saved[0], saved[1].graph)


def test_saving_replaces_a_checkpoint_but_no_other_files(saved):
    folder, job, parameters = saved
    checkpoint.save(folder, job, parameters)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(RgmError, match=r"notes\.txt"):
        checkpoint.save(folder, job, parameters)
    assert (folder / "notes.txt").read_text() == "mine"


def test_the_originals_files(saved, tmp_path):
    _, job, parameters = saved
    checkpoint.export_legacy(parameters, folder := tmp_path / "legacy")
    whole = (folder / "_scores.wbias").read_bytes()
    assert whole == struct.pack("<iIQ3f", 0, 4, 3, *parameters["_scores.wbias"][0])
    assert np.array_equal(checkpoint.load_parameters(folder, job.graph).flat, parameters.flat)
    for content, message in [
        (whole[:9], "cut short: it has 9 bytes, .* take 28"),
        (whole[:-4], "cut short: it has 24 bytes, .* take 28"),
        (struct.pack("<iIQ4f", 0, 4, 4, 0, 0, 0, 0), "holds 4 values, .* 1 x 3"),
        (struct.pack("<iIQ3d", 0, 8, 3, 0, 0, 0), "not a float32"),
        (whole[:-4] + struct.pack("<f", np.nan), "holds a NaN"),
    ]:
        (folder / "_scores.wbias").write_bytes(content)
        with pytest.raises(RgmError, match=f"_scores.wbias.* {message}"):
            checkpoint.load_parameters(folder, job.graph)


def test_a_missing_parameter(saved, tmp_path):
    _, job, parameters = saved
    checkpoint.export_legacy(parameters, folder := tmp_path / "legacy")
    (folder / "table").unlink()
    with pytest.raises(RgmError, match=r"missing the parameter 'table' \(70 x 19 = 1330 values\)"):
        checkpoint.load_parameters(folder, job.graph)
    assert not checkpoint.load_parameters(folder, job.graph, "zero")["table"].any()
    assert np.array_equal(checkpoint.load_parameters(folder, job.graph, "rand").flat, parameters.flat)


@pytest.mark.parametrize("name", ["../outside", "..", "a/b"])
def test_no_name_leads_out_of_its_folder(saved, tmp_path, name):
    specifications = {name: Parameter(name, 1, 1)}
    with pytest.raises(RgmError, match="cannot be the name of a file"):
        checkpoint.export_legacy(Parameters(specifications), tmp_path / "legacy")
    assert [each.name for each in tmp_path.iterdir()] == ["model"]
    (tmp_path / "outside").write_bytes(tensors.encode_legacy(np.ones(1)))
    (tmp_path / "legacy").mkdir()
    with pytest.raises(RgmError, match="is missing the parameter"):
        checkpoint.load_parameters(tmp_path / "legacy", replace(saved[1].graph, parameters=specifications))
