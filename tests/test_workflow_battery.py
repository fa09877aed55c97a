"""Every example of the zoo is checked, simulated, calibrated and compared."""

import numpy as np
import pytest
from test_battery import EXAMPLES

import astrohbm as ahb

QUICK = ("Counts", "Regression")
each_example = pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in EXAMPLES]
)


@each_example
def test_check(name):
    fit = ahb.fit(EXAMPLES[name][0](0, slice(None)), seed=0)
    check = fit.check()
    assert check.tests["p_value"].min() > 1e-4 or check.notes, check
    assert np.isfinite(check.objects["elpd"]).all() and 0 < check.p_loo < 30
    assert len(check.sensitivity) and len(check.plot().axes) >= 2


@each_example
def test_calibrate(name):
    model = EXAMPLES[name][0](0, slice(None))
    if skipped := ahb.simulate(model, draws=1, seed=0).skipped:
        with pytest.raises(ValueError, match=f"{skipped[0]} cannot be simulated"):
            ahb.calibrate(model)
    else:
        result = ahb.calibrate(model, runs=20, seed=0)
        assert result.summary()["p_value"].min() > 1e-3 and result.failed <= 4, result


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_model_ties_with_itself(name):
    fits = [ahb.fit(EXAMPLES[name][0](0, slice(None)), seed=seed) for seed in (0, 1)]
    table = ahb.compare(fits).table
    assert table["elpd_diff"].min() > -1 and table["bic_diff"].max() < 0.5, table
    assert table["log_bayes_factor"].min() > -0.1 - 4 * table["log_z_error"].max(), table
