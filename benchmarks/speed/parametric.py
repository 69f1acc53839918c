"""Least squares, probit, Tobit, truncated regression, CLAD and Heckit, and what follows a fit."""

from dataclasses import replace

from benchmarks.speed import FLOOR, Call, Row, Sample, release
from benchmarks.speed.samples import FULL_TIME, VISITS, limited

ANSWER = "answer = [fit.params, fit.bse]"
SM = "import statsmodels.formula.api as smf"
SP = "import statspai as sp"
# Programs differ in small-sample factors, and in using the observed or expected information.
ERRORS = 0.03

OURS = {
    "classical": "cov='classical'",
    "robust": "cov='robust'",
    "clustered": "cov='robust', cluster='g'",
}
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


def poisson(s: Sample) -> Row:
    f = f"y ~ {s.rhs}"
    fixest = f"fit = pf.fepois('{f}', d, vcov='hetero'); answer = [fit.coef(), fit.se()]"
    peers = (
        _statsmodels(f"poisson('{f}', d)", "robust", "disp=0, "),
        _statspai(f"poisson('{f}', d, robust='robust')", s),
        _r("R", f"glm({f}, quasipoisson, d)", "robust"),
        Call("pyfixest", fixest, "import pyfixest as pf", ERRORS),
    )
    return Row("Poisson", s, f"fit = cp.poisson('{f}', d, cov='robust'); {ANSWER}", peers)


def two_part(s: Sample) -> Row:
    """statsmodels has no such model, so it fits the two parts apart."""
    first = f"smf.probit('positive ~ {s.rhs}', d).fit(disp=0, cov_type='HC1').bse"
    second = _statsmodels(f"poisson('y ~ {s.rhs}', d[d['y'] > 0])", "robust", "disp=0, ")
    setup = f"{SM}; d['positive'] = 1.0 * (d['y'] > 0)"
    peer = replace(second, code=f"{first}; {second.code}", setup=setup)
    code = f"fit = cp.two_part('y ~ {s.rhs}', d, cov='robust'); {ANSWER}"
    return Row("Two-part model", s, code, (peer,))


def tobit(s: Sample, errors: str = "classical", over_aer: float = FLOOR) -> Row:
    f = f"y ~ {s.rhs}"
    peers = (
        _r("AER", f"tobit({f}, data = d)", errors, over_aer),
        _statspai(f"tobit(d, formula='{f}', {STATSPAI[errors].format('vce')})", s),
        _gretl("tobit y X", s, GRETL[errors]),
    )
    code = f"fit = cp.tobit('{f}', d, {OURS[errors]}); {ANSWER}"
    return Row(_job("Tobit", errors), s, code, peers)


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


def clad_bootstrap(s: Sample) -> Row:
    """quantreg's own summary resamples a linear quantile regression, so here it refits too."""
    resampled = _crq(s, "d[sample(nrow(d), replace = TRUE), ]")
    draw = f"tryCatch(coef({resampled}), error = function(error) NA * coef(fit))"
    se = f"apply(replicate(100, {draw}), 1, sd, na.rm = TRUE)"
    code = f"fit <- {_crq(s)}; answer <- list({se})"
    peer = Call("quantreg", code, "library(quantreg); set.seed(1)", tolerance=0.5, limit=15)
    code = f"answer = [cp.clad('y ~ {s.rhs}', d, bootstrap=100).bse]"
    return Row("CLAD, 100 bootstrap refits", s, code, (peer,))


def clad_default(s: Sample) -> Row:
    code = f"fit = cp.clad('y ~ {s.rhs}', d); answer = [fit.params]"
    return Row("CLAD, default bootstrap", s, code, (release(code),))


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


LARGE = limited(100_000, 8)
WIDER = limited(200_000, 10)

ROWS = [
    ols(limited(1_000_000, 8), "clustered"),
    probit(LARGE),
    probit_effects(LARGE),
    poisson(LARGE),
    two_part(LARGE),
    tobit(WIDER, over_aer=10),
    tobit(LARGE, "clustered"),
    truncated(VISITS),
    clad(limited(5000, 8), target=50),
    clad_bootstrap(limited(300, 3)),
    clad_default(limited(50_000, 10)),
    two_step(LARGE),
    heckit_ml(LARGE, over_gretl=2.5),
    heckit_ml(FULL_TIME, "clustered"),
]
