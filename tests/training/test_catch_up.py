"""Deferring the updates of a table's unused rows changes nothing that a user can see."""

import numpy as np
import pytest
from networks import graph_of, ids
from training_jobs import Recorder, classifier, fitted, sentences

from rgm import layers as L
from rgm.training import catch_up


def trained(monkeypatch, is_deferred, settings, **options):
    """All that a run shows. It makes 300 updates a pass, which is more than a row can be behind."""
    monkeypatch.setattr(catch_up, "SMALLEST_TABLE", 0 if is_deferred else np.inf)
    job = classifier(width=32, count=300, batch_size=1, num_passes=2, dev=sentences(40, 1), **settings)
    assert bool(catch_up.deferrable_tables(job.graph)) == is_deferred
    model, reports = fitted(job, recorder := Recorder(), **options)
    costs = [report.cost for report in (*reports, *recorder.reports)]
    return costs, repr(recorder.statistics), model.parameters.flat.tobytes()


@pytest.mark.parametrize(
    "settings",
    [{"learning_method": "adam"}, {"learning_method": "adamw", "average_window": 0.2}, {"regularization": 0.01}],
    ids=["adam", "averaged", "decayed"],
)
def test_a_run_has_the_same_bits(monkeypatch, settings):
    options = {"test_period": 290, "show_parameter_stats_period": 280, "threads": 2}
    assert trained(monkeypatch, True, settings, **options) == trained(monkeypatch, False, settings, **options)


def test_a_checkpoint_within_a_pass_holds_every_update(monkeypatch, tmp_path):
    found = []
    for is_deferred in (True, False):
        folder = tmp_path / str(is_deferred)
        trained(monkeypatch, is_deferred, {"learning_method": "adam"}, save_dir=folder, saving_period_by_batches=170)
        found.append({file.relative_to(folder): file.read_bytes() for file in folder.glob("*-*-*/*.safetensors")})
    assert found[0] and found[0] == found[1]


def test_only_a_table_that_is_read_by_a_batchs_own_ids_is_deferred(monkeypatch):
    monkeypatch.setattr(catch_up, "SMALLEST_TABLE", 0)

    def define(words, others):
        def looked_up(name, ids):
            return L.embedding_layer(ids, 32, param_attr=L.ParamAttr(name=name))

        in_steps = L.recurrent_group(lambda word: looked_up("plain", word), words)
        chances = L.item_softmax(looked_up("tied", words), 9, param_attr=L.ParamAttr(name="tied"))
        return [in_steps, looked_up("plain", others), looked_up("computed", L.maxid_layer(chances))]

    graph = graph_of(define, words=ids(9, 1), others=ids(9, 1))
    assert catch_up.deferrable_tables(graph) == {"plain": ["others", "words"]}
