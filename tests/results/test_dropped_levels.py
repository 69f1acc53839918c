"""Predictions for the fit's own data, when some level was only in rows that it dropped."""

import numpy as np
import pytest

import companion as cp


@pytest.mark.parametrize("estimator", [cp.ols, cp.tobit, cp.poisson, cp.two_part])
@pytest.mark.parametrize("term", ["town", "C(code)"])
def test_such_rows_get_no_prediction_and_other_unseen_levels_are_refused(mroz, estimator, term):
    data = mroz.assign(code=mroz.index % 3, town=np.array(list("abc"))[mroz.index % 3])
    data["hours"] = data["hours"].where(data["code"] > 0)
    data.loc[1, "educ"] = np.nan
    fit = estimator(f"hours ~ educ + {term}", data)
    assert np.allclose(fit.predict(data), fit.predict().reindex(data.index), equal_nan=True)
    assert fit.predict(data.query("code == 0")).isna().all()
    with pytest.raises(cp.InputError, match="never saw"):
        fit.predict(data.assign(code=7, town="z"))
