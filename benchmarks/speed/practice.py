"""Fixed effects, instruments, the jackknife and discontinuities."""

from benchmarks.speed import Call, Row, Sample
from benchmarks.speed.parametric import ANSWER, ERRORS, SP
from benchmarks.speed.samples import curve, limited, panel

ABSORBED = "absorb=['g', 'year'], cluster='g'"
JACKKNIFE_COST = 3  # times our own sandwich, at most


def _pyfixest(formula: str) -> Call:
    fit = f"pf.feols('{formula}', d, vcov={{'CRV1': 'g'}})"
    code = f"fit = {fit}; answer = [fit.coef(), fit.se()]"
    return Call("pyfixest", code, "import pyfixest as pf", ERRORS, limit=30)


def absorbed(s: Sample) -> Row:
    code = f"fit = cp.ols('y ~ {s.rhs}', d, cov='robust', {ABSORBED}); {ANSWER}"
    return Row("OLS, two absorbed factors", s, code, (_pyfixest(f"y ~ {s.rhs} | g + year"),))


def instrumented(s: Sample) -> Row:
    endogenous, *others = s.terms
    controls = " + ".join(others)
    options = f"instruments='z', controls='{controls}', cov='robust', {ABSORBED}"
    peer = _pyfixest(f"y ~ {controls} | g + year | {endogenous} ~ z")
    code = f"fit = cp.iv('y ~ {endogenous}', d, {options}); {ANSWER}"
    return Row("IV, two absorbed factors", s, code, (peer,))


def jackknife(s: Sample, job: str, call: str) -> Row:
    """The default against the same ``call`` with the sandwich."""

    def code(cov: str) -> str:
        return f"fit = cp.{call.format(s.rhs, f'cov={cov!r}')}; fit.tidy(); {ANSWER}"

    sandwich = Call(
        "sandwich", code("robust"), "import companion as cp", 0.1, 1 / JACKKNIFE_COST, 30
    )
    return Row(f"{job}, jackknife", s, code("jackknife"), (sandwich,))


def discontinuity(s: Sample) -> Row:
    code = "answer = [rdrobust(d['y'], d['x1'], c=2).se.iloc[0]]"
    peer = Call("rdrobust", code, "from rdrobust import rdrobust", 0.5, limit=15)
    code = "answer = [sp.rdrobust(d, 'y', 'x1', c=2, manipulation_test=False).se]"
    other = Call("statspai", code, SP, 0.5, limit=15)
    code = "answer = [cp.discontinuity('y ~ x1', d, cutoff=2).bse]"
    return Row("Discontinuity, window chosen", s, code, (peer, other))


def lee_bounds(s: Sample, textbook: bool = False) -> Row:
    """The bounds with their interval. By default statspai's is a bootstrap, and ours a jackknife.

    With ``textbook``, both use Lee's large-sample formula.
    """
    setup = "d['treated'] = 1.0 * (d['z'] > 0)"
    theirs = "se_method='analytic'" if textbook else ""
    fit = f"sp.lee_bounds(d, 'w', 'treated', 's', {theirs})"
    bounds = "[fit.model_info['lower_bound'], fit.model_info['upper_bound']]"
    peer = Call("statspai", f"fit = {fit}; answer = [{bounds}, fit.ci]", f"{SP}; {setup}", ERRORS)
    ours = "cov='robust'" if textbook else ""
    fit = f"cp.lee_bounds('w ~ treated', d, selected='s', {ours})"
    job = "Lee bounds, large-sample errors" if textbook else "Lee bounds, default errors"
    return Row(job, s, f"fit = {fit}; answer = [fit.params, fit.interval()]", (peer,), setup)


PANEL = panel(1_000_000, 5)

ROWS = [
    absorbed(PANEL),
    instrumented(PANEL),
    jackknife(PANEL, "OLS, two absorbed factors", f"ols('y ~ {{}}', d, {{}}, {ABSORBED})"),
    jackknife(limited(200_000, 10), "Tobit, clustered", "tobit('y ~ {}', d, {}, cluster='g')"),
    lee_bounds(limited(1_000_000, 1)),
    lee_bounds(limited(1_000_000, 1), textbook=True),
    discontinuity(curve(200_000)),
]
