"""What pandas and scikit-learn give on the data sets of `league`, with features made by hand."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

TOP = 10
Rankings = Mapping[int, Sequence[int]]  # each sample's likeliest items, best first


def _best(*candidates: Iterable[int], without: Iterable[int] = ()) -> list[int]:
    shunned = set(without)
    return [item for item in dict.fromkeys(chain(*candidates)) if item not in shunned][:TOP]


def own_counts(train: pd.DataFrame, history: pd.DataFrame) -> Rankings:
    """The products that a customer has bought most often. Popularity breaks ties, and fills the list."""
    popularity = train.product_id.value_counts()
    own = history.groupby(["customer_id", "product_id"]).size().reset_index(name="times")
    own = own.assign(popularity=own.product_id.map(popularity)).sort_values(["times", "popularity"], ascending=False)
    return {customer: _best(items, popularity.index[:TOP]) for customer, items in own.groupby("customer_id").product_id}


def followers(history: pd.DataFrame) -> Rankings:
    """The items that most often came right after a user's latest, then the popular ones, and none that the user had."""
    by_user = history.sort_values("position").groupby("user_id").item_id
    pairs = history.assign(before=by_user.shift()).value_counts(["before", "item_id"]).reset_index()
    after, popular = pairs.groupby("before").item_id.agg(list), history.item_id.value_counts().index[:100].tolist()
    return {user: _best(after.get(items[-1], ()), popular, without=items) for user, items in by_user.agg(list).items()}


def trees_on_summaries(events: pd.DataFrame, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """The chance of death, by boosted trees on a stay's attributes and on seven statistics of each parameter."""
    values = events.sort_values("minute", kind="stable").groupby(["stay_id", "parameter"]).value
    summaries = values.agg(["count", "mean", "std", "min", "max", "first", "last"]).unstack()
    stays = pd.get_dummies(pd.concat([train.drop(columns="died"), test]).set_index("stay_id"), dtype=float)
    features = np.hstack([stays, summaries.reindex(stays.index)])
    trees = HistGradientBoostingClassifier(
        learning_rate=0.03, max_iter=400, max_leaf_nodes=15, max_features=0.3, early_stopping=False, random_state=0
    )
    return np.asarray(trees.fit(features[: len(train)], train.died).predict_proba(features[len(train) :])[:, 1])


def regression_on_counts(train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """The chance of a right answer, by logistic regression on its question, its skill and the student's record."""

    def features(answers: pd.DataFrame) -> pd.DataFrame:
        ordered, made = answers.sort_values("position"), answers[["item_id", "skill_id"]].copy()
        for name, keys in {"all": [], "skill": ["skill_id"], "item": ["item_id"]}.items():
            earlier = ordered.groupby(["user_id", *keys]).correct
            right = earlier.cumsum() - ordered.correct
            made[f"{name}_right"], made[f"{name}_wrong"] = np.log1p(right), np.log1p(earlier.cumcount() - right)
        return made

    ids = (OneHotEncoder(handle_unknown="ignore"), ["item_id", "skill_id"])
    model = make_pipeline(make_column_transformer(ids, remainder=StandardScaler()), LogisticRegression(max_iter=1000))
    return np.asarray(model.fit(features(train), train.correct).predict_proba(features(test))[:, 1])


def ridge_on_totals(train: pd.DataFrame, test: pd.DataFrame, label: str) -> np.ndarray:
    """Each household's label, in the order of their ids, by ridge regression on its counts and its totals by month."""

    def features(rows: pd.DataFrame) -> pd.DataFrame:
        households, month = rows.groupby("household_id"), pd.to_datetime(rows.timestamp).dt.month
        monthly = rows.groupby(["household_id", month]).sales_value.sum().unstack(fill_value=0).add_prefix("month")
        return monthly.assign(
            discounts=households.retail_disc.sum(),
            lines=households.size(),
            baskets=households.basket_id.nunique(),
            products=households.product_id.nunique(),
        )

    known, model = features(train), make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 3, 9)))
    model.fit(known, train.groupby("household_id")[label].first())
    return np.asarray(model.predict(features(test).reindex(columns=known.columns, fill_value=0)))
