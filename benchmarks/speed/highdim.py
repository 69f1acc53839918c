"""The lasso, double selection and double machine learning."""

from dataclasses import replace

from benchmarks.speed import FLOOR, Call, Row, Sample
from benchmarks.speed.samples import WAGE_CONTROLS, confounded

ANSWER = "answer = [fit.params, fit.bse]"
LEARNERS = (
    "from sklearn.ensemble import RandomForestRegressor\n"
    "from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, Ridge\n"
)
FOREST = "RandomForestRegressor(10, min_samples_leaf=5, max_features=0.3, random_state=0)"
# Our named learners tune their penalty, so they match a peer's fixed one only roughly.
OTHER_PENALTY = 0.1


def _setup(s: Sample, imports: str = "") -> str:
    return f"{imports}\ncontrols = {list(s.columns)}; folds = d['fold'].to_numpy(int)"


def lasso(s: Sample) -> Row:
    code = "fit = sp.rlasso(d[controls], d['y']); answer = [np.sum(fit.residuals**2)]"
    peer = Call("statspai", code, _setup(s, "import statspai as sp"), 0.01)
    code = f"fit = cp.lasso('y ~ {s.rhs}', d); answer = [np.sum((d['y'] - fit.predict(d)) ** 2)]"
    return Row("Lasso, plug-in penalty", s, code, (peer,))


def double_selection(s: Sample, method: str = "double-selection") -> Row:
    fit = f"sp.rlasso_effect(d[controls], d['y'], d['t'], method='{method.replace('-', ' ')}')"
    code = f"fit = {fit}; answer = [fit.alpha, fit.se]"
    tolerance = 0.03 if method == "double-selection" else 0.15  # its errors are then not robust
    peer = Call("statspai", code, _setup(s, "import statspai as sp"), tolerance)
    code = f"fit = cp.double_selection('y ~ t', d, controls=controls, method='{method}'); {ANSWER}"
    return Row(f"Lasso, {method.replace('-', ' ')}", s, code, (peer,), _setup(s))


def _doubleml(s: Sample, model: str, roles: str, repeats: int = 1, target: float = FLOOR) -> Call:
    """DoubleML on our folds, or on its own random ones when the split is repeated."""
    setup = _setup(s, f"{LEARNERS}import doubleml; np.random.seed(0)")
    setup += (
        "; splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(5)]"
    )
    data = f"data = doubleml.DoubleMLData(d, 'y', x_cols=controls, {roles})"
    if repeats == 1:
        model = f"{model}, draw_sample_splitting=False).set_sample_splitting(splits)"
    else:
        model = f"{model}, n_rep={repeats})"
    code = f"{data}; fit = doubleml.DoubleML{model}.fit(); answer = [fit.coef, fit.se]"
    return Call("DoubleML", code, setup, OTHER_PENALTY, target)


def _statspai(s: Sample, treatment: str, options: str, repeats: int = 1) -> Call:
    folds = "fold_indices=folds" if repeats == 1 else f"n_rep={repeats}"
    fit = f"sp.dml(d, 'y', '{treatment}', controls, {options}, {folds})"
    setup = _setup(s, f"{LEARNERS}import statspai as sp")
    return Call("statspai", f"fit = {fit}; answer = [fit.estimate, fit.se]", setup, OTHER_PENALTY)


def _fit(treatment: str, options: str, repeats: int = 1) -> str:
    folds = "folds=folds" if repeats == 1 else f"repeats={repeats}"
    return f"fit = cp.dml('y ~ {treatment}', d, controls=controls, {options}, {folds})"


def _row(job: str, s: Sample, fit: str, *peers: Call) -> Row:
    return Row(f"DML, {job}", s, f"{fit}; {ANSWER}", peers, _setup(s, LEARNERS))


def ridge(s: Sample, repeats: int = 1, target: float = FLOOR) -> Row:
    return _row(
        "ridge" if repeats == 1 else f"ridge, {repeats} repeats",
        s,
        _fit("t", "learner='ridge'", repeats),
        _doubleml(s, "PLR(data, Ridge(), Ridge()", "d_cols='t'", repeats, target),
        _statspai(s, "t", "ml_g=Ridge(), ml_m=Ridge()", repeats),
    )


def lasso_learner(s: Sample) -> Row:
    peer = _doubleml(s, "PLR(data, LassoCV(), LassoCV()", "d_cols='t'")
    return _row("lasso", s, _fit("t", "learner='lasso'"), peer)


def instrumented(s: Sample) -> Row:
    return _row(
        "instrument, ridge",
        s,
        _fit("t", "instrument='z', learner='ridge'"),
        _doubleml(s, "PLIV(data, Ridge(), Ridge(), Ridge()", "d_cols='t', z_cols='z'"),
        _statspai(s, "t", "model='pliv', instrument='z', ml_g=Ridge(), ml_m=Ridge(), ml_r=Ridge()"),
    )


def anderson_rubin(s: Sample) -> Row:
    # The peer has no such set after DML, so it is given the cross-fitted residuals ready made.
    setup = _setup(s, f"{LEARNERS}import statspai as sp") + (
        "\nfrom sklearn.model_selection import PredefinedSplit, cross_val_predict"
        "\nv = d[['y', 't', 'z']]"
        "\nv = v - cross_val_predict(LinearRegression(), d[controls], v, cv=PredefinedSplit(folds))"
    )
    code = "r = sp.anderson_rubin_ci('y', 't', ['z'], data=v); answer = [[r.lower, r.upper]]"
    fit = _fit("t", "instrument='z', learner='ols'")
    peer = Call("statspai", code, setup, 0.03)
    code = "answer = [fit.anderson_rubin().intervals]"
    return Row("DML, Anderson-Rubin set", s, code, (peer,), f"{_setup(s)}; {fit}")


def average_effect(s: Sample, model: str = "ate") -> Row:
    score = "score='ATE'" if model == "ate" else "score='ATTE'"
    outcome, logit = "LinearRegression()", "LogisticRegression(C=np.inf, solver='newton-cholesky')"
    return _row(
        f"{model.upper()}, least squares and logit",
        s,
        _fit("b", f"model='{model}', learner='ols'"),
        _doubleml(s, f"IRM(data, {outcome}, {logit}, {score}", "d_cols='b'"),
        _statspai(s, "b", f"model='irm', ml_g={outcome}, ml_m={logit}, {score}"),
    )


def forest(s: Sample) -> Row:
    alone = (
        f"y, t = (d[v] - cross_val_predict({FOREST}, d[controls].to_numpy(), d[v].to_numpy(),"
        " cv=PredefinedSplit(folds)) for v in 'yt')\n"
        "theta = t @ y / (t @ t); answer = [theta, np.linalg.norm(t * (y - theta * t)) / (t @ t)]"
    )
    imports = f"{LEARNERS}from sklearn.model_selection import PredefinedSplit, cross_val_predict"
    row = _row(
        "the same forest",
        s,
        _fit("t", f"learner={FOREST}"),
        Call("scikit-learn", alone, _setup(s, imports), 0.05, target=1 / 1.05),
        _doubleml(s, f"PLR(data, {FOREST}, {FOREST}", "d_cols='t'", target=1 / 1.05),
    )
    return replace(row, span=4)  # a margin of 5% needs more than one call


def default(s: Sample) -> Row:
    return _row("default learner and repeats", s, "fit = cp.dml('y ~ t', d, controls=controls)")


SMALL, LARGE, LONG = confounded(500, 20), confounded(5000, 500), confounded(50_000, 20)
SIZES = (SMALL, LARGE, WAGE_CONTROLS)

ROWS = [
    *(job(s) for job in (lasso, double_selection) for s in SIZES),
    double_selection(confounded(200, 400)),
    *(double_selection(s, "partialling-out") for s in SIZES),
    *(ridge(s) for s in SIZES),
    ridge(confounded(64, 5), repeats=100, target=5),
    lasso_learner(SMALL),
    *(instrumented(s) for s in SIZES),
    *(anderson_rubin(s) for s in (SMALL, LONG)),
    *(average_effect(s) for s in (SMALL, LONG, WAGE_CONTROLS)),
    *(average_effect(s, "att") for s in (SMALL, LONG)),
    forest(confounded(10_000, 10)),
    *(default(s) for s in SIZES),
]
