"""Lee's bounds against slow obvious versions, closed forms and a peer."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.stats import norm

import companion as cp
from companion.selection.experiment import read_experiment
from companion.selection.lee_cuts import bias_of_sums, find_cuts
from companion.selection.lee_errors import bounds_with_errors
from companion.selection.lee_result import imbens_manski
from tests.reference import cases


def simulate(n=400, seed=0, s0=0.55, s1=0.8):
    """In the cells of kind "b" the rates are the other way round."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(["a", "b", "c"], n)
    d = rng.random(n) < np.where(kind == "c", 0.3, 0.5)
    s = rng.random(n) < np.where(d == (kind != "b"), s1, s0)
    y = np.where(s, d + (kind == "c") + rng.normal(size=n), np.nan)
    columns = {"y": y, "d": d * 1, "s": s * 1, "kind": kind}
    return pd.DataFrame(columns).assign(w=rng.uniform(1, 4, n), group=rng.integers(25, size=n))


@pytest.fixture
def trial():
    return simulate()


def by_linear_programming(data):
    """Choose how much of each selected row is always-selected, to move the mean furthest."""
    arms = [data[data["d"] == d] for d in (0, 1)]
    always = min(np.average(arm["s"], weights=arm["w"]) for arm in arms)
    ends = []
    for arm in arms:
        seen = arm[arm["s"] == 1]
        limits = [(0, w / arm["w"].sum() / always * (1 + 1e-12)) for w in seen["w"]]
        rule = {"A_eq": np.ones((1, len(seen))), "b_eq": [1], "bounds": limits}
        ends.append([sign * optimize.linprog(sign * seen["y"], **rule).fun for sign in (1, -1)])
    (low0, high0), (low1, high1) = ends
    return np.array([low1 - high0, high1 - low0]), always * data["w"].sum()


@pytest.mark.parametrize("decimals", [8, 0], ids=["distinct", "tied"])
@pytest.mark.parametrize("kind", ["a", "b"], ids=["raised", "lowered"])
def test_the_bounds_are_the_extremes_of_a_linear_programme(trial, kind, decimals):
    data = trial[trial["kind"] == kind].round({"y": decimals})
    fit = cp.lee_bounds("y ~ d", data, selected="s", weights="w")
    assert_allclose(fit.params[["lower", "upper"]], by_linear_programming(data)[0], atol=1e-7)


def test_cells_are_trimmed_in_their_own_direction_and_weighted_by_the_always_selected(trial):
    fit = cp.lee_bounds("y ~ d", trial, by="kind", weights="w")
    bounds, sizes = zip(*(by_linear_programming(x) for _, x in trial.groupby("kind")), strict=True)
    assert_allclose(fit.cells[["lower", "upper"]], bounds, atol=1e-7)
    assert_allclose(fit.params, np.average(bounds, axis=0, weights=sizes), atol=1e-7)
    assert list(fit.cells.index) == ["kind=a", "kind=b", "kind=c"]
    assert "more often in 2 of 3 cells, and less often in 1" in fit.notes[0]


@pytest.mark.parametrize("case", cases("lee_bounds"))
def test_agrees_with_a_peer_that_keeps_the_row_at_the_cut_whole(case):
    data = cp.load("nsw")
    fit = cp.lee_bounds(case["formula"], data, **case["options"])
    y = np.sort(np.log(data.query("re78 > 0 and train == 1")["re78"]))
    control = np.log(data.query("re78 > 0 and train == 0")["re78"]).mean()
    kept = 185 * 168 / 260
    at_cut = np.array([y[119], y[-120]]) - control
    whole = (kept * fit.params + (120 - kept) * at_cut) / 120
    assert_allclose(whole, list(case["results"]["params"].values()), rtol=1e-9)


def test_a_binary_outcome_has_closed_form_bounds():
    rows = [(1, 1)] * 30 + [(1, 0)] * 50 + [(1, np.nan)] * 20
    rows += [(0, 1)] * 15 + [(0, 0)] * 45 + [(0, np.nan)] * 40
    fit = cp.lee_bounds("y ~ d", pd.DataFrame(rows, columns=["d", "y"]))
    assert_allclose(fit.params, [(30 - 20) / 60 - 0.25, 30 / 60 - 0.25])


def test_a_normal_outcome_gives_the_mills_ratio():
    y = norm.ppf((np.arange(8000) + 0.5) / 8000)
    treated = np.append(y, np.full(2000, np.nan))
    control = np.append(np.zeros(6000), np.full(4000, np.nan))
    data = pd.DataFrame({"y": np.append(treated, control), "d": np.repeat([1, 0], 10_000)})
    half_width = norm.pdf(norm.ppf(0.75)) / 0.75
    assert_allclose(cp.lee_bounds("y ~ d", data).params, [-half_width, half_width], rtol=1e-4)


def test_robust_errors_are_lee_s_three_terms_and_the_controls(trial):
    data = trial[trial["kind"] == "a"]
    fit = cp.lee_bounds("y ~ d", data, cov="robust")
    (n0, n1), (s0, s1) = data.groupby("d")["s"].agg(["size", "mean"]).T.to_numpy()
    q = s0 / s1
    y = np.sort(data.query("d == 1")["y"].dropna())
    kept = np.clip(q * len(y) - np.arange(len(y)), 0, 1)
    mean = np.average(y, weights=kept)
    distance = y[kept > 0].max() - mean
    variance = np.average((y - mean) ** 2, weights=kept) / kept.sum()
    variance += distance**2 * (1 - q) / kept.sum()
    variance += distance**2 * ((1 - s0) / (n0 * s0) + (1 - s1) / (n1 * s1))
    variance += data.query("d == 0")["y"].var(ddof=0) / (n0 * s0)
    assert_allclose(fit.bse["lower"] ** 2, variance * len(data) / (len(data) - 1))


@pytest.mark.parametrize("by", [None, "kind", "I(group % 2)"])
def test_the_jackknife_is_close_to_refitting_without_each_cluster(by):
    data = simulate(3000, s0=0.4, s1=0.9)
    data["y"] += data["d"] * np.sin(data["group"])
    fit = cp.lee_bounds("y ~ d", data, by=by, cluster="group", weights="w")
    moves = [
        cp.lee_bounds("y ~ d", data[data["group"] != g], by=by, weights="w").params - fit.params
        for g in range(25)
    ]
    assert_allclose(fit.bse, np.linalg.norm(moves, axis=0), rtol=0.03)


@pytest.mark.parametrize("options", [{}, {"cluster": "group", "weights": "w"}])
def test_with_everyone_selected_the_bounds_are_least_squares(trial, options):
    fit = cp.lee_bounds("y ~ d", trial.dropna(), **options)
    ols = cp.ols("y ~ d", trial.dropna(), **options)
    for name in ("params", "bse", "df"):
        assert_allclose(getattr(fit, name), getattr(ols, name)["d"])


def test_the_errors_are_those_of_the_bounds_reported(trial):
    errors, _ = bounds_with_errors(read_experiment("y ~ d", trial, "s", "kind", None, None, "w"))
    assert_allclose(errors.theta, cp.lee_bounds("y ~ d", trial, by="kind", weights="w").params)


@pytest.mark.parametrize("by", [None, "kind"])
@pytest.mark.parametrize("formula", ["I(-y) ~ d", "y ~ I(1 - d)"])
def test_reversing_the_outcome_or_the_arms_mirrors_everything(trial, formula, by):
    fit, mirrored = (cp.lee_bounds(f, trial, by=by) for f in ("y ~ d", formula))
    assert_allclose(mirrored.params, -fit.params[::-1])
    assert_allclose(mirrored.bse, fit.bse[::-1])
    assert_allclose(mirrored.interval(), -np.array(fit.interval())[::-1])


def test_the_critical_value_runs_from_two_sided_to_one_sided():
    assert_allclose([imbens_manski(0), imbens_manski(50)], norm.ppf([0.975, 0.95]))
    assert_allclose(imbens_manski(0, 0.05, 9), 2.262157, rtol=1e-6)
    C = imbens_manski(0.5, 0.1)
    assert_allclose(norm.cdf(C + 0.5) - norm.cdf(-C), 0.9)


@pytest.mark.parametrize("sign", [1, -1])
def test_at_the_level_of_the_pvalue_the_interval_ends_at_zero(trial, sign):
    fit = cp.lee_bounds("y ~ d", trial.assign(y=sign * trial["y"]), by="kind")
    assert_allclose(np.abs(fit.interval(fit.pvalues["lower"])).min(), 0, atol=1e-8)
    assert_allclose(fit.conf_int(0.1), [fit.interval(0.1)] * 2)


def test_the_default_interval_allows_for_the_other_direction():
    """The controls are seen a little more often, but the long tail is among the treated."""
    y = np.exp(norm.ppf((np.arange(350) + 0.5) / 350))
    treated = np.append(y, np.full(150, np.nan))
    control = np.append(np.linspace(1, 2, 352), np.full(148, np.nan))
    data = pd.DataFrame({"y": np.append(treated, control), "d": np.repeat([1, 0], 500)})
    if_raised = y[: round(0.96 * 350)].mean() - 1.5  # rates one standard error apart
    assert cp.lee_bounds("y ~ d", data).interval()[0] < if_raised
    assert cp.lee_bounds("y ~ d", data, cov="robust").interval()[0] > if_raised


def test_the_interval_allows_for_the_bias_of_many_small_cells():
    rng = np.random.default_rng(0)
    n = 40_000
    d = np.arange(n) % 2
    y = np.where(rng.random(n) < 0.4 + 0.5 * d, rng.normal(size=n), np.nan)
    fit = cp.lee_bounds("y ~ d", pd.DataFrame({"y": y, "d": d, "x": np.arange(n) // 24}), by="x")
    truth = norm.pdf(norm.ppf(4 / 9)) / (4 / 9)
    assert fit.params["upper"] + 2 * fit.bse["upper"] < truth < fit.interval()[1]


def test_matched_pairs_are_pooled_and_not_shrunk_to_a_point(trial):
    pairs = trial.assign(d=trial.index % 2, pair=trial.index // 2)
    fit = cp.lee_bounds("y ~ d", pairs, by="pair")
    assert_allclose(fit.tidy(), cp.lee_bounds("y ~ d", pairs).tidy())
    assert "Pooled 200 of 200 cells" in fit.notes[0]


def test_pooled_cells_keep_their_own_probabilities_of_treatment():
    x = np.arange(400) // 4
    d = np.where(x % 2, np.arange(400) % 4 > 0, np.arange(400) % 4 == 0)
    data = pd.DataFrame({"y": 10.0 * (x % 2) + d, "d": d, "x": x})
    assert_allclose(cp.lee_bounds("y ~ d", data, by="x").params, 1)


def test_pairs_of_clusters_are_pooled(trial):
    data = trial.query("group < 24").eval("d = group % 2")
    fit = cp.lee_bounds("y ~ d", data, by="I(group // 2)", cluster="group")
    assert list(fit.cells.index) == ["pooled"]


def test_a_cell_that_lacks_an_arm_is_set_aside_by_name(trial):
    data = trial.query("kind != 'c' or d == 1")
    with pytest.warns(cp.InferenceWarning, match=r"Set aside \d+ rows.*'kind=c'"):
        fit = cp.lee_bounds("y ~ d", data, by="kind", cluster="group")
    rest = cp.lee_bounds("y ~ d", data.query("kind != 'c'"), by="kind", cluster="group")
    assert_allclose(fit.tidy(), rest.tidy())
    assert fit.nobs == rest.nobs


@pytest.mark.parametrize("lost", ["d == 0", "d == 1", "d >= 0"])
def test_a_cell_with_nobody_selected_in_an_arm_has_no_weight(trial, lost):
    data = trial.assign(y=trial["y"].mask(trial.eval(f"kind == 'c' and {lost}")))
    fit = cp.lee_bounds("y ~ d", data, by="kind")
    rest = cp.lee_bounds("y ~ d", data.query("kind != 'c'"), by="kind")
    assert_allclose(fit.params, rest.params)
    assert_allclose(fit.interval(), rest.interval(), rtol=0.01)


def test_one_treated_cluster_gives_bounds_without_errors(trial):
    data = trial.assign(group=trial["group"].where(trial["d"] == 0, -1))
    with pytest.warns(cp.InferenceWarning, match="treated rows are a single row or cluster"):
        fit = cp.lee_bounds("y ~ d", data, cluster="group")
    assert_allclose(fit.params, cp.lee_bounds("y ~ d", data).params)
    assert fit.tidy().drop(columns="estimate").isna().all(axis=None)


def test_every_way_of_writing_the_model_agrees(trial):
    expected = cp.lee_bounds("y ~ d", trial, by="kind").tidy()
    data = trial.assign(pay=np.exp(trial["y"]).fillna(0), junk=trial["y"].fillna(np.inf))
    data["arm"] = data["d"].map({0: "control", 1: "treated"})
    data["was seen"] = data["s"] == 1
    for formula, selected, by in [
        ("np.log(pay) ~ d", "I(pay > 0)", ["kind"]),
        ("junk ~ arm", "was seen", "C(kind)"),
        ("y ~ I(arm == 'treated')", "s", "I(kind == 'a') + I(kind == 'b')"),
    ]:
        assert_allclose(cp.lee_bounds(formula, data, selected=selected, by=by).tidy(), expected)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ group", {}, "'group' must be 0 or 1"),
        ("y ~ kind", {}, "treatment must take two values, but 'kind'"),
        ("y ~ d + w", {}, "Covariates go in by="),
        ("y ~ 1", {}, "treatment must be one term"),
        ("y ~ d", {"selected": "group"}, "'group' must be 0 or 1"),
        ("y ~ d", {"selected": "I(w > 0)"}, r"'y' is missing in \d+ selected rows"),
        ("y ~ d", {"selected": "nothing"}, "nothing"),
        ("y ~ d", {"selected": np.ones(400)}, "selected must be a column's name"),
        ("y ~ d", {"cov": "classical"}, "cov='classical' is not available"),
    ],
)
def test_bad_input_is_refused_by_name(trial, formula, options, message):
    with pytest.raises(cp.InputError, match=message):
        cp.lee_bounds(formula, trial, **options)


@pytest.mark.parametrize(
    ("rows", "by", "message"),
    [
        ("d == 1", None, "no control group: 'd'"),
        ("d == 0", None, "no treated group: 'd'"),
        ("d == 1 or s == 0", None, "control rows of 'd' is selected"),
        ("d >= 0", "w", "None of the 400 cells"),
        ("s == 0 or (d == 1) == (kind == 'a')", "kind", "No cell of by has selected rows in both"),
    ],
)
def test_an_empty_group_is_refused_by_name(rows, by, message):
    data = simulate(400 if by == "w" else 2000).query(rows)
    with pytest.raises(cp.IdentificationError, match=message):
        cp.lee_bounds("y ~ d", data, by=by)


def test_the_advice_in_the_errors_works(trial):
    fits = [
        cp.lee_bounds("y ~ I(group > 0)", trial),
        cp.lee_bounds("y ~ I(kind == 'a')", trial),
        cp.lee_bounds("y ~ kind", trial.query("kind != 'c'")),
        cp.lee_bounds("y ~ d", trial, by="I(w > 2)"),
    ]
    assert np.isfinite([fit.interval() for fit in fits]).all()


@pytest.mark.parametrize("selected", ["y.notna()", "I(y > -99)", "answered"])
def test_rows_with_nothing_recorded_are_unselected(trial, selected):
    data = trial.assign(answered=trial["s"].where((trial["s"] == 1) | (trial["w"] > 2)))
    fit = cp.lee_bounds("y ~ d", data, selected=selected)
    assert_allclose(fit.tidy(), cp.lee_bounds("y ~ d", trial).tidy())
    assert fit.nobs == len(trial)
    assert "count as unselected" in fit.notes[0]


def test_an_outcome_whose_selection_is_blank_is_refused(trial):
    data = trial.assign(s=trial["s"].where(trial["w"] > 2))
    with pytest.raises(cp.InputError, match=r"'s' is missing in \d+ rows that have an outcome"):
        cp.lee_bounds("y ~ d", data, selected="s")


def test_small_cells_with_a_gap_at_the_cut_cover():
    """Everyone who is drawn in fails, so the effect of zero is at the upper bound."""
    row = np.arange(6000)
    covered = 0
    for seed in range(20):
        u, e = np.random.default_rng(seed).random((2, 6000))
        data = pd.DataFrame({"d": row % 2, "cell": row // 40, "y": 1.0 * (u < 0.6) * (e < 0.95)})
        data["s"] = u < 0.6 + 0.2 * data["d"]
        covered += cp.lee_bounds("y ~ d", data, selected="s", by="cell").interval()[1] >= 0
    assert covered >= 18


def test_small_cells_with_a_rare_outcome_cover():
    """A tenth fail and a tenth are trimmed, so the upper bound is 1 - 0.9."""
    row = np.arange(3000)
    covered = 0
    for seed in range(20):
        u, e = np.random.default_rng(seed).random((2, 3000))
        data = pd.DataFrame({"d": row % 2, "cell": row // 30, "y": 1.0 * (e < 0.9)})
        data["s"] = u < 0.9 + 0.1 * data["d"]
        covered += cp.lee_bounds("y ~ d", data, selected="s", by="cell").interval()[1] >= 0.1
    assert covered >= 17


def test_the_advice_to_recode_labels_keeps_the_unselected(trial):
    passed = 1.0 * (trial["y"] > 0).where(trial["y"].notna())
    data = trial.assign(y=passed.map({0: "no", 1: "yes"}))
    with pytest.raises(cp.InputError, match="Recode") as error:
        cp.lee_bounds("y ~ d", data)
    advice = re.search(r"for example as (.*), which", str(error.value))[1]
    fit = cp.lee_bounds("y ~ d", data.assign(y=eval(advice)))
    assert_allclose(fit.tidy(), cp.lee_bounds("y ~ d", trial.assign(y=passed.astype(float))).tidy())


def test_losing_most_of_the_unselected_rows_is_warned_of(trial):
    is_known = (trial["s"] == 1) | (np.arange(len(trial)) % 10 == 0)
    with pytest.warns(cp.InferenceWarning, match="without an outcome were dropped, and only"):
        cp.lee_bounds("y ~ d", trial.assign(later=trial["w"].where(is_known)), weights="later")


def test_copying_rows_within_clusters_leaves_the_allowance_for_bias(trial):
    """Copies add no information, though they multiply the rows in each cell."""

    def bias(data, cluster):
        experiment = read_experiment("y ~ d", data, None, "kind", None, cluster, None)
        return bias_of_sums(experiment, find_cuts(experiment, experiment.gaps > 0, 1)).sum()

    copies = pd.concat([trial.assign(row=trial.index)] * 10)
    assert bias(copies, "row") == pytest.approx(bias(trial, None), rel=0.25)
    assert bias(copies, None) < bias(trial, None) / 3


@pytest.mark.parametrize("option", ["weights", "cluster", "by"])
def test_losing_all_the_unselected_rows_is_refused(trial, option):
    data = trial.assign(later=(1 + trial["group"] % 3).where(trial["s"] == 1))
    with pytest.raises(cp.IdentificationError, match=r"without an outcome were dropped.*'later'"):
        cp.lee_bounds("y ~ d", data, **{option: "later"})


def test_a_sample_with_no_unselected_rows_says_so(trial):
    assert "nothing is trimmed" in cp.lee_bounds("y ~ d", trial.dropna()).notes[0]


def test_the_advice_on_a_logarithm_of_zero_works(trial):
    data = trial.assign(pay=np.exp(trial["y"]).fillna(0))
    with pytest.raises(cp.InputError, match=r"Keep those rows.*selected='I\(pay > 0\)'"):
        cp.lee_bounds("np.log(pay) ~ d", data)
    fit = cp.lee_bounds("np.log(pay) ~ d", data, selected="I(pay > 0)")
    assert_allclose(fit.params, cp.lee_bounds("y ~ d", trial).params)


def test_labels_do_not_say_which_rows_are_selected(trial):
    data = trial.assign(works=pd.Categorical.from_codes(1 - trial["s"], ["Yes", "No"]))
    with pytest.raises(cp.InputError, match="works == 'Yes'"):
        cp.lee_bounds("y ~ d", data, selected="works")
    fit = cp.lee_bounds("y ~ d", data, selected="I(works == 'Yes')")
    assert_allclose(fit.params, cp.lee_bounds("y ~ d", trial).params)


def test_a_note_says_which_label_counts_as_treated_and_its_advice_reverses_the_bounds(trial):
    data = trial.assign(arm=np.where(trial["d"], "Cash", "Control"))
    fit = cp.lee_bounds("y ~ arm", data)
    assert "labelled 'Control' count as the treated" in fit.notes[0]
    advised = fit.notes[0].partition("write ")[2].rstrip(".")
    assert_allclose(cp.lee_bounds(f"y ~ {advised}", data).params, -fit.params[::-1])
