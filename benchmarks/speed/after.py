"""What else a user can ask of a finished fit, and the calls that fit nothing."""

from benchmarks.speed import Call, Row, Sample
from benchmarks.speed.parametric import ANSWER, LARGE, MIDDLE, SM, SMALL, margins, truncated
from benchmarks.speed.samples import SOME_WAGES, VISITS, WAGES, curve


def _ols(job: str, s: Sample, ours: str, statsmodels: str, r: str) -> Row:
    f = f"y ~ {s.rhs}"
    peers = (
        Call("statsmodels", statsmodels, f"{SM}; fit = smf.ols('{f}', d).fit()"),
        Call("R", r, f"library(AER); fit <- lm({f}, d)"),
    )
    return Row(job, s, ours, peers, f"fit = cp.ols('{f}', d, cov='classical')")


def ols_predictions(s: Sample) -> Row:
    return _ols(
        "OLS predictions with errors",
        s,
        "answer = [fit.predict(d, se=True)['se']]",
        "answer = [fit.get_prediction(d).se_mean]",
        "answer <- list(predict(fit, d, se.fit = TRUE)$se.fit)",
    )


def wald_test(s: Sample) -> Row:
    a, b = s.terms[-2:]
    return _ols(
        "Wald test",
        s,
        f"answer = [fit.wald_test('{a} = {b}').statistic]",
        f"answer = [fit.f_test('{a} = {b}').fvalue]",
        f"answer <- list(linearHypothesis(fit, '{a} = {b}')$F[2])",
    )


def summary(s: Sample) -> Row:
    return _ols(
        "Summary as text",
        s,
        "str(fit.summary()); answer = [fit.params]",
        "str(fit.summary()); answer = [fit.params]",
        "capture.output(summary(fit)); answer <- list(coef(fit))",
    )


def ols_effects(s: Sample) -> Row:
    f, code = f"y ~ {s.rhs} + {':'.join(s.terms[-2:])}", f"fit = model.marginal_effects(); {ANSWER}"
    peers = (margins(f"regress('{f}', d)"),)
    return Row("OLS marginal effects", s, code, peers, f"model = cp.ols('{f}', d, cov='classical')")


def mills(s: Sample) -> Row:
    code = "answer = [np.exp(norm.logpdf(c) - norm.logcdf(c))]"
    peers = (
        Call("SciPy", code, "from scipy.stats import norm; c = d['x1'].to_numpy()"),
        Call("R", "answer <- list(exp(dnorm(d$x1, log = TRUE) - pnorm(d$x1, log.p = TRUE)))"),
    )
    return Row("Mills ratio", s, "answer = [cp.mills(c)]", peers, "c = d['x1'].to_numpy()")


def monte_carlo(s: Sample) -> Row:
    code = "cp.monte_carlo(lambda rng: {'mean': rng.choice(x, len(x)).mean()}, 1000)"
    return Row("Monte Carlo, 1,000 resampled means", s, code, setup="x = d['x1'].to_numpy()")


LIMITED, SMOOTH = (SMALL, LARGE, VISITS), (curve(2000), curve(200_000), WAGES)
ROBINSON = "robinson('y ~ t', d, controls='{}')"
# No peer offers these: the job, the fit, the call and the samples.
ALONE = [
    ("Truncated regression predictions", "truncated('y ~ {}', d)", "predict(d)", LIMITED),
    ("Truncated regression effects", "truncated('y ~ {}', d)", "marginal_effects()", LIMITED),
    ("CLAD predictions", "clad('y ~ {}', d, bootstrap=20)", "predict(d, se=True)", (SMALL, VISITS)),
    ("Density, slope at each row", "kde(d['v'])", "derivative()", SMOOTH),
    ("Density, cross-validation curve", "kde(d['v'])", "cv_curve()", SMOOTH),
    (
        "Local linear, cross-validation curve",
        "kernel_regression('y ~ {}', d)",
        "cv_curve()",
        SMOOTH,
    ),
    ("Robinson predictions", ROBINSON, "predict(d)", (*SMOOTH[:2], SOME_WAGES)),
]

ROWS = [
    *(ols_predictions(s) for s in LIMITED),
    *(ols_effects(s) for s in (SMALL, MIDDLE, VISITS)),
    *(job(s) for job in (wald_test, summary) for s in (SMALL, VISITS)),
    truncated(SMALL, "robust"),
    truncated(VISITS, "clustered"),
    *(mills(s) for s in (SMALL, LARGE)),
    monte_carlo(SMALL),
    *(
        Row(job, s, f"fit.{call}", setup=f"fit = cp.{fit.format(s.rhs)}")
        for job, fit, call, samples in ALONE
        for s in samples
    ),
]
