"""The fast path for least squares and ridge, against the learners that it stands in for."""

import pytest
from numpy.testing import assert_allclose

from companion.highdim.dml import crossfit
from tests.highdim.dml.helpers import CONTROLS, FOLDS, dml

AWKWARD = {
    "plain": lambda data: data.a**2,
    "collinear": lambda data: data.a - 2 * data.b,
    "far from zero": lambda data: 1e7 + data.a**2,
    "constant outside one fold": lambda data: 0.1 + (data.index < 3),
    "one wild value": lambda data: (data.a**2).mask(data.index == 0, 1e5),
}


@pytest.mark.filterwarnings("ignore::companion.InferenceWarning")
@pytest.mark.parametrize("model", ["partially-linear", "ate"])
@pytest.mark.parametrize("learner", ["ols", "ridge"])
@pytest.mark.parametrize("name", AWKWARD)
def test_the_plain_learners_predictions(name, learner, model, data, monkeypatch):
    data = data.assign(extra=AWKWARD[name](data))
    options = {"controls": [*CONTROLS, "extra"], "learner": learner, "model": model, "folds": FOLDS}
    with monkeypatch.context() as patch:
        patch.setattr(crossfit, "can_share", lambda *_: False)
        plain = dml(data, "y ~ t", **options)
    if model == "partially-linear":
        monkeypatch.setattr(crossfit, "out_of_fold", None)  # so only the fast path can run
    assert_allclose(dml(data, "y ~ t", **options).predictions, plain.predictions, 1e-6, 1e-6)
