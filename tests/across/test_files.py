"""Frames as pandas reads them from people's files: the clean result, or the column and cause."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import companion as cp
from tests.across.estimators import each


def through_csv(data, write=None, **read):
    return pd.read_csv(io.StringIO(data.to_csv(index=False, **write or {})), **read)


def through_excel(data):
    data.to_excel(file := io.BytesIO(), index=False)
    return pd.read_excel(file)


def through_stata(data, **labels):
    data.to_stata(file := io.BytesIO(), write_index=False, value_labels=labels)
    return pd.read_stata(io.BytesIO(file.getvalue()))


def with_blank_rows(data):
    return data.reindex([-1, *data.index[:100], -2, *data.index[100:], -3])


def padded(data):
    data = data.assign(g=data["g"].mask(data.index % 2 == 0, " " + data["g"] + " "))
    return data.rename(columns=lambda name: f" {name}\xa0")


def value_labels(data):
    data = data.assign(g=data["g"].map({"east": 1, "north": 2, "west": 3}))
    return through_stata(data, g={1: "east", 2: "north", 3: "west"}, flag={0: "no", 1: "yes"})


@each(lambda estimator: estimator.name != "kde")
@pytest.mark.parametrize(
    "save",
    [
        lambda data: through_csv(with_blank_rows(padded(data))),
        lambda data: through_csv(with_blank_rows(data.astype({"flag": bool, "s": bool}))),
        value_labels,
    ],
    ids=["padded-csv", "booleans-with-blanks", "stata"],
)
def test_the_clean_result(estimator, data, save):
    fit = estimator(save(data))
    assert_allclose(estimator.digest(data, fit), estimator.digest(data), rtol=1e-7)


def test_excel(data):
    saved = through_excel(with_blank_rows(padded(data.astype({"flag": bool}))))
    fit = cp.tobit("c ~ x + flag + g", saved, cluster="group")
    assert_allclose(fit.tidy(), cp.tobit("c ~ x + flag + g", data, cluster="group").tidy())


def marked(data, column, marker):
    return data.assign(**{column: data[column].astype(object).mask(data.index == 7, marker)})


@pytest.mark.parametrize(
    ("save", "message"),
    [
        (lambda d: through_csv(d, {"sep": ";", "decimal": ","}, sep=";"), "'c' holds numbers as"),
        (lambda d: through_csv(d, {"sep": ";"}), "no column 'c'. They have 'y;c;d"),
        (lambda d: through_csv(d.assign(x=d["x"].map("${:,.2f}".format))), "'x' holds numbers as"),
        (lambda d: through_csv(d.assign(x=d["x"].map("{:.1%}".format))), "'x' holds numbers as"),
        (lambda d: through_csv(marked(d, "flag", ".")), r"'flag' holds the text '\.'"),
        (lambda d: through_csv(marked(d, "flag", "refused")), "'flag' holds numbers.*'refused'"),
        (lambda d: through_csv(marked(d, "g", "?")), r"'g' holds the text '\?'"),
        (lambda d: through_csv(marked(d, "g", "East")), "'g' holds both 'east' and 'East'"),
        (lambda d: through_csv(marked(d, "group", ".")), r"'group' holds the text '\.'"),
        (lambda d: through_excel(marked(d, "x", "-")), "'x' holds the text '-'"),
        (lambda d: through_excel(marked(d, "x", " ")), "'x' holds the text ' '"),
        (
            lambda d: through_stata(marked(d, "flag", 9).infer_objects(), flag={9: "no idea"}),
            "idea",
        ),
        (lambda d: through_stata(d.assign(c=d["s"]), c={0: "no", 1: "yes"}), "'c' holds labels"),
        (
            lambda d: through_stata(d.assign(g=d["g"].mask(d.index < 2, ""))),
            "'g' holds the text ''",
        ),
        (
            lambda d: d.assign(x=pd.Timestamp("2020") + pd.to_timedelta(d.index, "D")),
            "'x' holds date",
        ),
    ],
)
def test_a_message_that_names_the_column_and_cause(data, save, message):
    with pytest.raises(cp.InputError, match=message):
        cp.tobit("c ~ x + flag + g", save(data), cluster="group")


def test_long_identifiers_stay_distinct(data):
    long = data.assign(group=data["group"] + np.int64(10**18))
    assert_allclose(*(cp.ols("y ~ x", d, cluster="group").bse for d in (long, data)))
