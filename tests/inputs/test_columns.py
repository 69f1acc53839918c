"""Reading columns. Each refusal is followed by the remedy that it advises."""

import ast
import io
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import companion as cp
from companion.inputs.columns import read


def refusal(data, name="x"):
    with pytest.raises(cp.InputError) as caught:
        read(data, [name])
    return str(caught.value)


def file_with(*cells, **options):
    text = "y;x\n" + "".join(f"1;{cell}\n" for cell in cells)
    return pd.read_csv(io.StringIO(text), sep=";", **options)


def test_the_advised_missing_values_clean_the_file():
    cells = ["1", ".", " ", " n/a ", ".a", "#DIV/0!", "2"]
    advised = re.search(r"na_values=(\[.*?\])", refusal(file_with(*cells)))[1]
    frame, _, _ = read(file_with(*cells, na_values=ast.literal_eval(advised)), ["x"])
    assert_array_equal(frame["x"], [1, 2])


@pytest.mark.parametrize(
    ("cells", "option", "value", "expected"),
    [
        (["1,5", "2"], "decimal", ",", [1.5, 2]),
        (["1,500", "2"], "thousands", ",", [1500, 2]),
        (["1", "refused", "2"], "na_values", ["refused"], [1, 2]),
    ],
)
def test_numbers_as_text_are_read_with_the_advised_option(cells, option, value, expected):
    assert f"{option}=" in refusal(file_with(*cells))
    assert_array_equal(read(file_with(*cells, **{option: value}), ["x"])[0]["x"], expected)


def test_plain_numbers_as_text_are_converted():
    data = pd.DataFrame({"x": ["1", "2.5"]})
    assert "pd.to_numeric" in refusal(data)
    assert_array_equal(read(data.apply(pd.to_numeric), ["x"])[0]["x"], [1, 2.5])


@pytest.mark.parametrize("labels", [["NA", "EU"], ["1", "2"], ["a", "A"], [1, "many"]])
def test_real_labels_can_be_declared_and_keep_their_gaps(labels):
    data = pd.DataFrame({"x": [*labels, None]})
    assert ".astype('string').astype('category')" in refusal(data)
    frame, complete, _ = read(data.astype("string").astype("category"), ["x"])
    assert set(frame["x"].levels) == set(map(str, labels))
    assert_array_equal(complete, [True, True, False])


def test_dates_become_dummies_as_advised():
    data = cp.load("mroz")
    data["start date"] = pd.to_datetime("1975-01-01") + pd.to_timedelta(data["city"], "D")
    term = re.search(r"write (C\(.*\))", refusal(data, "start date"))[1]
    assert_allclose(cp.ols(f"hours ~ {term}", data).params, cp.ols("hours ~ city", data).params)


@pytest.mark.parametrize("labels", [["no", "yes"], [0, 1]])
def test_a_labelled_outcome_is_recoded_as_advised(labels):
    data = cp.load("mroz")
    data["y"] = pd.Categorical.from_codes(data["inlf"], labels)
    with pytest.raises(cp.InputError) as caught:
        cp.ols("y ~ educ", data)
    level = ast.literal_eval(re.search(r"== (.*)\)\.where", str(caught.value))[1])
    assert_array_equal(data["y"] == level, data["inlf"])


def test_many_columns_are_read_as_each_would_be():
    data = cp.load("mroz").astype({"educ": "Int64", "age": np.float32, "city": bool})
    together, complete, gaps = read(data, data.columns)
    assert gaps == ["wage", "lwage"]
    for name in data:
        alone, _, _ = read(data[complete], [name])
        assert_array_equal(together[name], alone[name], strict=True)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_decimals_in_single_precision_are_read_as_typed(dtype):
    rng = np.random.default_rng(0)
    typed = (rng.integers(-999_999, 999_999, 2000) / 10 ** rng.integers(4, size=2000)).tolist()
    data = pd.DataFrame({"x": [*typed, 0, 16_777_215, None]}).astype(dtype)
    frame, complete, _ = read(data, ["x"])
    assert frame["x"].tolist() == [*typed, 0, 16_777_215]
    assert not complete[-1]


def test_conditions_and_levels_in_single_precision_mean_what_was_typed():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"gpa": rng.integers(35, 41, 200) / 10, "y": rng.normal(size=200)})
    single = data.astype({"gpa": "float32"})
    for formula in ("y ~ I(gpa >= 3.8)", "y ~ I(gpa == 3.6)", "y ~ C(gpa)"):
        pd.testing.assert_series_equal(cp.ols(formula, single).params, cp.ols(formula, data).params)


@pytest.mark.parametrize("labels", [["<25", "25-35", ">35"], ["<65", "65+"]])
def test_brackets_are_labels_but_a_bound_among_numbers_is_not(labels):
    data = pd.DataFrame({"age": labels * 6, "y": np.arange(6 * len(labels)) % 5})
    assert len(cp.ols("y ~ age", data).params) == len(labels)
    with pytest.raises(cp.InputError, match="numbers as text"):
        cp.ols("y ~ age", data.replace({"age": {labels[1]: "30"}}))
