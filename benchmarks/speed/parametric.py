"""Least squares, probit, Tobit, truncated regression, CLAD and Heckit, and what follows a fit."""

from benchmarks.speed import FLOOR, Call, Row, Sample
from benchmarks.speed.samples import FULL_TIME, VISITS, limited

ANSWER = "answer = [fit.params, fit.bse]"
SM = "import statsmodels.formula.api as smf"
SP = "import statspai as sp"
# Programs differ in small-sample factors, and in using the observed or expected information.
ERRORS = 0.03

OURS = {"classical": "cov='classical'", "robust": "cov='robust'", "clustered": "cluster='g'"}
STATSMODELS = {
    "classical": "",
    "robust": "cov_type='HC1'",
    "clustered": "cov_type='cluster', cov_kwds={'groups': d['g']}",
}
STATSPAI = {"classical": "", "robust": "{}='robust'", "clustered": "cluster='g'"}
R = {"classical": "vcov(fit)", "robust": "sandwich(fit)", "clustered": "vcovCL(fit, d$g)"}
GRETL = {"classical": "", "robust": "--robust", "clustered": "--cluster=g"}


def _job(name: str, errors: str) -> str:
    return name if errors == "classical" else f"{name}, {errors} errors"


def _statsmodels(model: str, errors: str, options: str = "") -> Call:
    code = f"fit = smf.{model}.fit({options}{STATSMODELS[errors]}); {ANSWER}"
    return Call("statsmodels", code, SM, ERRORS)


def _statspai(model: str, s: Sample, setup: str = "", extra: int = 0) -> Call:
    k = len(s.columns) + 1 + extra
    code = f"fit = sp.{model}; answer = [fit.params[:{k}], fit.std_errors[:{k}]]"
    return Call("statspai", code, f"{SP}; {setup}", ERRORS)


def _r(software: str, model: str, errors: str, target: float = FLOOR) -> Call:
    se = f"sqrt(diag({R[errors]}))[seq_along(coef(fit))]"
    code = f"fit <- {model}; answer <- list(coef(fit), {se})"
    return Call(software, code, "library(AER)", ERRORS, target)


def _gretl(command: str, s: Sample, options: str, extra: int = 0, target: float = FLOOR) -> Call:
    k = len(s.columns) + 1 + extra
    code = f"{command} {options} --quiet\nanswer = $coeff[1:{k}] ~ $stderr[1:{k}]"
    return Call("gretl", code, f"list X = const {' '.join(s.columns)}", ERRORS, target)


def ols(s: Sample, errors: str = "classical") -> Row:
    f = f"y ~ {s.rhs}"
    peers = (
        _statsmodels(f"ols('{f}', d)", errors),
        _statspai(f"regress('{f}', d, {STATSPAI[errors].format('robust')})", s),
        _r("R", f"lm({f}, d)", errors),
        _gretl("ols y X", s, GRETL[errors]),
    )
    return Row(_job("OLS", errors), s, f"fit = cp.ols('{f}', d, {OURS[errors]}); {ANSWER}", peers)


def probit(s: Sample, errors: str = "classical") -> Row:
    f = f"s ~ {s.rhs}"
    peers = (
        _statsmodels(f"probit('{f}', d)", errors, "disp=0, "),
        _statspai(f"probit('{f}', d, {STATSPAI[errors].format('robust')})", s),
        _gretl("probit s X", s, f"{GRETL[errors]} --p-values"),
    )
    code = f"fit = cp.probit('{f}', d, {OURS[errors]}); {ANSWER}"
    return Row(_job("Probit", errors), s, code, peers)


def tobit(s: Sample, errors: str = "classical", over_aer: float = FLOOR) -> Row:
    f = f"y ~ {s.rhs}"
    peers = (
        _r("AER", f"tobit({f}, data = d)", errors, over_aer),
        _statspai(f"tobit(d, formula='{f}', {STATSPAI[errors].format('vce')})", s),
        _gretl("tobit y X", s, GRETL[errors]),
    )
    code = f"fit = cp.tobit('{f}', d, {OURS[errors]}); {ANSWER}"
    return Row(_job("Tobit", errors), s, code, peers)


def tobit_scale(s: Sample) -> Row:
    code = f"fit = cp.tobit('y ~ {s.rhs}', d, scale='~ {s.terms[-1]}'); {ANSWER}"
    return Row("Tobit, modelled variance", s, code)


def specification_tests(s: Sample) -> Row:
    fit = f"fit = cp.tobit('y ~ {s.rhs}', d)"
    return Row("Tobit specification tests", s, "fit.specification_tests()", setup=fit)


def truncated(s: Sample, errors: str = "classical") -> Row:
    f, keep = f"y ~ {s.rhs}", "d = d[d['y'] > 0]"
    options = STATSPAI[errors].format("robust")
    peer = _statspai(f"truncreg(d, formula='{f}', ll=0, {options})", s, keep)
    code = f"fit = cp.truncated('{f}', d, {OURS[errors]}); {ANSWER}"
    return Row(_job("Truncated regression", errors), s, code, (peer,), keep)


def _crq(s: Sample, data: str = "d") -> str:
    return f"crq(Curv(y, 0 * y, 'left') ~ {s.rhs}, taus = 0.5, data = {data}, method = 'Powell')"


def clad(s: Sample, target: float = FLOOR) -> Row:
    loss = f"sum(abs(d$y - pmax(0, model.matrix(~ {s.rhs}, d) %*% coef(fit)))) / 2"
    code = f"fit <- {_crq(s)}; answer <- list({loss})"
    peer = Call("quantreg", code, "library(quantreg)", 1e-9, target, limit=60)
    code = f"answer = [cp.clad('y ~ {s.rhs}', d, bootstrap=0).objective]"
    return Row("CLAD, all starts against one", s, code, (peer,), minimises=True)


def clad_bootstrap(s: Sample, refits: bool = True) -> Row:
    """quantreg's own summary does not refit: it resamples a linear quantile regression."""
    resampled = _crq(s, "d[sample(nrow(d), replace = TRUE), ]")
    if refits:
        draw = f"tryCatch(coef({resampled}), error = function(error) NA * coef(fit))"
        job, se = "refits", f"apply(replicate(100, {draw}), 1, sd, na.rm = TRUE)"
    else:
        job, se = "refits against a linear shortcut", "summary(fit, R = 100)$coefficients[, 4]"
    code = f"fit <- {_crq(s)}; answer <- list({se})"
    peer = Call("quantreg", code, "library(quantreg); set.seed(1)", tolerance=0.5, limit=15)
    code = f"answer = [cp.clad('y ~ {s.rhs}', d, bootstrap=100).bse]"
    return Row(f"CLAD, 100 bootstrap {job}", s, code, (peer,))


def _heckit(s: Sample, options: str) -> str:
    return f"cp.heckit('w ~ {s.rhs}', 's ~ {s.rhs} + z', d, {options})"


def _heckman(s: Sample, options: str) -> str:
    return f"heckman(d, 'w', {list(s.columns)}, 's', {[*s.columns, 'z']}, {options})"


def two_step(s: Sample, errors: str = "classical") -> Row:
    peers = (
        _statspai(_heckman(s, "method='twostep'"), s, extra=1),
        _gretl("heckit w X; s X z", s, "--two-step", extra=1),
    )
    code = f"fit = {_heckit(s, OURS[errors])}; {ANSWER}"
    return Row(_job("Heckit, two-step", errors), s, code, peers if errors == "classical" else ())


def heckit_ml(s: Sample, errors: str = "classical", over_gretl: float = FLOOR) -> Row:
    peers = (
        _statspai(_heckman(s, f"method='ml', {STATSPAI[errors].format('vce')}"), s),
        _gretl("heckit w X; s X z", s, GRETL[errors], target=over_gretl),
    )
    options = f"method='ml', {OURS[errors]}"
    code = f"fit = {_heckit(s, options)}; {ANSWER}"
    return Row(_job("Heckit, maximum likelihood", errors), s, code, peers)


def _effects(job: str, s: Sample, fit: str, kind: str, *peers: Call) -> Row:
    code = f"fit = model.marginal_effects({kind}); {ANSWER}"
    return Row(f"{job} marginal effects", s, code, peers, f"model = {fit}")


def margins(model: str, options: str = "") -> Call:
    code = f"m = sp.margins(fit, d, {options}); answer = [m['dy/dx'], m['se']]"
    return Call("statspai", code, f"{SP}; fit = sp.{model}", ERRORS)


def probit_effects(s: Sample) -> Row:
    f = f"s ~ {s.rhs}"
    code = "m = fit.get_margeff(dummy=True); answer = [m.margeff, m.margeff_se]"
    # statsmodels switches each dummy on and off without regard to the factor's other levels.
    statsmodels = Call("statsmodels", code, f"{SM}; fit = smf.probit('{f}', d).fit(disp=0)", 0.05)
    return _effects(
        "Probit", s, f"cp.probit('{f}', d)", "", statsmodels, margins(f"probit('{f}', d)")
    )


def tobit_effects(s: Sample) -> Row:
    f = f"y ~ {s.rhs}"
    peer = margins(f"tobit(d, formula='{f}')", "predict='ystar'")
    return _effects("Tobit", s, f"cp.tobit('{f}', d)", "kind='censored'", peer)


def heckit_effects(s: Sample) -> Row:
    ml = "method='ml'"
    peer = margins(_heckman(s, ml), "predict='ycond'")
    numeric = Sample(s.name, s.make, s.columns, s.columns)  # the peer takes no factors
    return _effects("Heckit", s, _heckit(numeric, ml), "kind='selected'", peer)


def probit_predictions(s: Sample) -> Row:
    f, code = f"s ~ {s.rhs}", "answer = [fit.predict(d)]"
    glm = f"fit <- glm({f}, binomial('probit'), d)"
    peers = (
        Call("statsmodels", code, f"{SM}; fit = smf.probit('{f}', d).fit(disp=0)"),
        Call("R", "answer <- list(predict(fit, d, type = 'response'))", glm),
    )
    return Row("Probit predictions", s, code, peers, f"fit = cp.probit('{f}', d)")


def tobit_predictions(s: Sample) -> Row:
    f = f"y ~ {s.rhs}"
    mean = "m * pnorm(m / fit$scale) + fit$scale * dnorm(m / fit$scale)"
    code = f"m <- predict(fit, d); answer <- list({mean})"
    peer = Call("AER", code, f"library(AER); fit <- tobit({f}, data = d)")
    return Row(
        "Tobit predictions", s, "answer = [fit.predict(d)]", (peer,), f"fit = cp.tobit('{f}', d)"
    )


def after_heckit(s: Sample, job: str, code: str) -> Row:
    return Row(f"Heckit {job}", s, code, setup="fit = " + _heckit(s, "method='ml'"))


def table(s: Sample) -> Row:
    formulas = [f"y ~ {' + '.join(s.terms[:k])}" for k in (2, 4, len(s.terms))]
    answer = "answer = [fits[-1].params]"
    peers = (
        Call(
            "statsmodels",
            f"summary_col(fits).as_latex(); {answer}",
            f"{SM}; from statsmodels.iolib.summary2 import summary_col\n"
            f"fits = [smf.ols(f, d).fit() for f in {formulas}]",
        ),
        Call(
            "statspai",
            f"sp.regtable(*fits).to_latex(); {answer}",
            f"{SP}; fits = [sp.regress(f, d) for f in {formulas}]",
        ),
    )
    code = f"cp.compare(dict(zip('abc', fits))).to_latex(); {answer}"
    return Row(
        "LaTeX table of three fits", s, code, peers, f"fits = [cp.ols(f, d) for f in {formulas}]"
    )


SMALL, LARGE, WIDER = limited(1000, 8), limited(100_000, 8), limited(200_000, 10)
MIDDLE = limited(10_000, 8)  # the large size where the peer must first make a slow fit
SIZES = (SMALL, LARGE, VISITS)
OTHER_ERRORS = ((SMALL, "robust"), (LARGE, "clustered"), (VISITS, "clustered"))

ROWS = [
    *(ols(s) for s in (SMALL, WIDER, VISITS)),
    *(ols(s, errors) for s, errors in OTHER_ERRORS),
    table(VISITS),
    *(probit(s) for s in SIZES),
    *(probit(s, errors) for s, errors in OTHER_ERRORS),
    *(job(s) for job in (probit_effects, probit_predictions) for s in SIZES),
    tobit(SMALL),
    tobit(WIDER, over_aer=10),
    tobit(VISITS),
    *(tobit(s, errors) for s, errors in OTHER_ERRORS),
    *(tobit_effects(s) for s in (SMALL, MIDDLE, VISITS)),
    *(job(s) for job in (tobit_predictions, tobit_scale, specification_tests) for s in SIZES),
    *(truncated(s) for s in SIZES),
    clad(limited(1000, 5), target=3),
    clad(limited(5000, 8), target=20),
    clad(VISITS),
    clad_bootstrap(limited(300, 3)),
    *(clad_bootstrap(s, refits=False) for s in (limited(300, 3), limited(2000, 5))),
    *(two_step(s) for s in (SMALL, LARGE, FULL_TIME)),
    two_step(SMALL, "robust"),
    two_step(LARGE, "clustered"),
    heckit_ml(SMALL),
    heckit_ml(LARGE, over_gretl=3),
    heckit_ml(FULL_TIME),
    heckit_ml(SMALL, "robust"),
    heckit_ml(FULL_TIME, "clustered"),
    *(heckit_effects(s) for s in (SMALL, MIDDLE, FULL_TIME)),
    *(after_heckit(s, "predictions", "fit.predict(d)") for s in (SMALL, LARGE, FULL_TIME)),
    *(after_heckit(s, "profile over rho", "fit.rho_profile()") for s in (SMALL, FULL_TIME)),
]
