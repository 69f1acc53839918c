"""The lasso, double selection and double machine learning."""

from dataclasses import replace

from benchmarks.speed import FLOOR, Call, Row, Sample
from benchmarks.speed.samples import WAGE_CONTROLS, confounded

ANSWER = "answer = [fit.params, fit.bse]"
LEARNERS = (
    "from sklearn.ensemble import RandomForestRegressor\n"
    "from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression, Ridge\n"
)
# Our named learners tune their penalty, so they match a peer's fixed one only roughly.
OTHER_PENALTY = 0.1


def _setup(s: Sample, imports: str = "") -> str:
    return f"{imports}\ncontrols = {list(s.columns)}; folds = d['fold'].to_numpy(int)"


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


def default(s: Sample) -> Row:
    forests = "PLR(data, RandomForestRegressor(), RandomForestRegressor()"
    peer = replace(_doubleml(s, forests, "d_cols='t'", target=5), limit=120)
    return _row("default", s, "fit = cp.dml('y ~ t', d, controls=controls)", peer)


LARGE = confounded(5000, 500)

ROWS = [
    double_selection(LARGE),
    double_selection(WAGE_CONTROLS),
    ridge(LARGE),
    ridge(confounded(64, 5), repeats=100, target=3),
    average_effect(WAGE_CONTROLS),
    default(confounded(5000, 10)),
]
