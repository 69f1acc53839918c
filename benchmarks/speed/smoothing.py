"""Kernel regressions and Robinson's estimator, each with its bandwidth search."""

from benchmarks.speed import FLOOR, Call, Row, Sample, release
from benchmarks.speed.samples import SOME_WAGES, curve

# Where the rules for the bandwidth differ, the curves can agree only this well.
OTHER_RULE = 0.1


def _grid(column: str) -> tuple[str, str]:
    """Python and R for 401 points over the middle 98% of a column."""
    return (
        f"grid = np.linspace(*d['{column}'].quantile([0.01, 0.99]), 401)",
        f"ends <- quantile(d${column}, c(0.01, 0.99)); grid <- seq(ends[1], ends[2], length = 401)",
    )


def _points(s: Sample) -> tuple[str, str]:
    """Python and R for the points of prediction: a grid, or 401 rows with several regressors."""
    if len(s.terms) > 1:
        return "grid = d[:401]", "grid <- d[1:401, ]"
    python, r = _grid(s.terms[0])
    return (
        f"{python}; grid = pd.DataFrame({{'{s.rhs}': grid}})",
        f"{r}; grid <- data.frame({s.rhs} = grid)",
    )


def _np(s: Sample, answer: str, tolerance: float, target: float = FLOOR) -> Call:
    bandwidth = f"npregbw(y ~ {s.rhs}, data = d, regtype = 'll', nmulti = 1)"
    curve = "fitted(npreg(h, data = d, newdata = grid))"
    code = f"h <- {bandwidth}; curve <- {curve}; answer <- list({answer})"
    return Call("np", code, f"library(np); {_points(s)[1]}", tolerance, target, limit=15)


def _locpoly(s: Sample, bandwidth: str, tolerance: float) -> Call:
    fit = f"locpoly(d${s.rhs}, d$y, degree = 1, bandwidth = {bandwidth})"
    code = f"answer <- list(approx({fit}, xout = grid)$y)"
    return Call("KernSmooth", code, f"library(KernSmooth); {_grid(s.rhs)[1]}", tolerance)


def _plug_in(s: Sample) -> Call:
    return _locpoly(s, f"dpill(d${s.rhs}, d$y)", OTHER_RULE)


def _regression(job: str, s: Sample, bandwidth: str, *peers: Call) -> Row:
    fit = f"cp.kernel_regression('y ~ {s.rhs}', d, bandwidth={bandwidth})"
    return Row(f"Local linear, {job}", s, f"answer = [{fit}.predict(grid)]", peers, _points(s)[0])


def cross_validated(s: Sample, over_np: float = FLOOR) -> Row:
    return _regression("cross-validated", s, "'cv'", _np(s, "curve", 0.02, over_np))


def several_regressors(s: Sample) -> Row:
    """The criterion has several minima here, so ours must be no higher than np's."""
    code = (
        f"fit = cp.kernel_regression('y ~ {s.rhs}', d); fit.predict(grid)\n"
        "answer = [fit.cv_curve([fit.bandwidth.iloc[0]])]"
    )
    peers = (_np(s, "h$fval", 1e-3),)
    return Row("Local linear, cross-validated", s, code, peers, _points(s)[0], minimises=True)


def against_plug_in(s: Sample) -> Row:
    return _regression("cross-validated against plug-in", s, "'cv'", _plug_in(s))


def _robinson(s: Sample, options: str = "") -> str:
    fit = f"cp.robinson('y ~ t', d, controls={list(s.terms)}, {options})"
    return f"fit = {fit}; fit.bse; answer = [fit.params]"


def robinson(s: Sample) -> Row:
    return Row("Robinson", s, _robinson(s), (release(_robinson(s)),))


def robinson_as_in_np(s: Sample) -> Row:
    """np cross-validates each stage on the controls as given, not on their ranks."""
    bandwidths = f"npplregbw(y ~ t | {s.rhs}, data = d, regtype = 'll', nmulti = 1)"
    code = f"h <- {bandwidths}; answer <- list(coef(npplreg(h, data = d)))"
    peer = Call("np", code, "library(np)", 0.03, limit=15)
    return Row("Robinson", s, _robinson(s, "bandwidth='cv'"), (peer,))


ROWS = [
    cross_validated(curve(2000), over_np=50),
    cross_validated(SOME_WAGES),
    several_regressors(curve(300, 3)),
    against_plug_in(curve(200_000)),
    robinson_as_in_np(SOME_WAGES),
    robinson(curve(20_000, 3)),
]
