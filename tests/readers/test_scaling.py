"""Numbers scaled by rank and within categories, and their blanks."""

from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from reading import read, whole

from rgm.errors import DataError
from rgm.readers import Field, Format

TABLE = Format("csv")
rank_of = np.vectorize(NormalDist().cdf)


def test_quantiles_give_ranks_whatever_the_distribution(any_size):
    values = pd.Series(np.random.default_rng(0).lognormal(0, 4, 1001))
    encoding, batch, found = read(values.to_frame("x"), TABLE, Field("x", "numbers", scale="quantile"))
    ranks = rank_of(batch.fields["x"].array[:, 0])
    np.testing.assert_allclose(ranks, values.rank(pct=True), atol=0.015)
    np.testing.assert_allclose(found["x"], values, rtol=1e-3)
    beyond = encoding.encode([{"x": -1e30}, {"x": 1e30}])["x"].array[:, 0]
    assert beyond.tolist() == [batch.fields["x"].array.min(), batch.fields["x"].array.max()]


def test_ties_take_the_middle_of_their_ranks():
    batch = read(pd.DataFrame({"x": [0] * 8 + [5, 9]}), TABLE, Field("x", "numbers", scale="quantile"))[1]
    np.testing.assert_allclose(rank_of(batch.fields["x"].array[-3:, 0]), [0.4, 0.85, 0.95], atol=1e-6)


@pytest.mark.parametrize("scale", ["standard", "log", "quantile"])
def test_a_value_is_scaled_beside_its_parameter(any_size, scale):
    random = np.random.default_rng(1)
    frame = pd.DataFrame({"test": random.choice(["pH", "pulse", "urine"], 240), "x": random.random(240)})
    frame["x"] *= frame.test.map({"pH": 1, "pulse": 100, "urine": 5000})
    field = Field("x", "numbers", scale=scale, scale_by="test")
    encoding, batch, _ = read(frame, TABLE, field)
    for _, own in frame.groupby("test"):
        alone = read(own, TABLE, Field("x", "numbers", scale=scale))[1].fields["x"].array
        np.testing.assert_allclose(batch.fields["x"].array[own.index], alone, atol=1e-6)
    overall = read(frame, TABLE, Field("x", "numbers", scale=scale))[1].fields["x"].array
    np.testing.assert_allclose(whole(encoding.open(frame.assign(test="new"))).fields["x"].array, overall, atol=1e-6)


def test_blanks_are_flagged(write):
    field = Field("x", "numbers", ["a", "b"], optional=True, flag_blanks=True)
    batch = read(write("a,b\n1,NA\n3,5\n,7\n"), TABLE, field)[1]
    assert batch.fields["x"].array.tolist() == [[-1, 0, 0, 1], [1, -1, 0, 0], [0, 1, 1, 0]]


def test_a_blank_first_met_after_training_is_filled_and_counted(write, caplog):
    encoding = read(write("id,x\na,1\nb,3\n"), TABLE, Field("x", "numbers"))[0]
    assert whole(encoding.open(write("id,x\nc,3\nd,\n"))).fields["x"].array.tolist() == [[1], [0]]
    assert "line 3: field 'x' is blank, so it takes the training data's average. Such rows: 1 of 2." in caplog.text
    with pytest.raises(DataError, match=r"line 3: field 'x': there is no number\. Set optional = true"):
        read(write("id,x\nc,3\nd,\n"), TABLE, Field("x", "numbers"))
