"""Cross-matching, against direct sums, quadrature on the sphere, and skies with known matches."""

import itertools

import astropy.units as u
import jax
import numpy as np
import pandas as pd
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, Table
from scipy import stats
from skies import ARCSEC, cap_area, place, reliability, scatter, sky, three_skies

import astrohbm as ahb
from astrohbm.catalogs import SkyNeighbours, SkyPositions
from astrohbm.catalogs.sky import search
from astrohbm.catalogs.sky.counterparts import pair_density, ring_fractions
from astrohbm.zoo import CrossMatch

FIXED = {"fraction": 0.6, "error_scale": 1.0}
PER_STERADIAN = (180 / np.pi) ** 2


def coords(columns):
    return SkyCoord(columns["ra"], columns["dec"], unit="deg")


@jax.jit
def evaluate(catalog, values):
    block = catalog.marginal(**values)
    return *block.matches(), block.log_prob(catalog.observed), block.log_prob_sum(catalog.observed)


def pairs(catalog, **values):
    """Return each pair's probability and Bayes factor."""
    prob, bayes, each, total = map(np.asarray, evaluate(catalog, FIXED | values))
    assert total == pytest.approx(each.sum(), abs=1e-8)
    count = len(catalog.source)
    return prob[:count], bayes[:count] * np.exp(catalog.log_bayes)


def is_right(table, truth):
    found = [table[name].filled() for name in table.colnames if name.startswith("match")]
    return (np.column_stack(found) == truth.reshape(len(truth), -1)[table["row"]]).all(axis=1)


def assert_calibrated(table, truth):
    _, stated, found, error = reliability(table["prob"], is_right(table, truth)).T
    assert len(stated) >= 4 and np.all(np.abs(found - stated) < 3.5 * error), (stated, found)


@pytest.mark.parametrize("dec", [0, 90, -90])
def test_probabilities_equal_a_sum_over_every_pair_across_ra_zero_and_at_the_poles(dec):
    first, second, _, mag = sky(0, 40, 600, radius=0.03, dec=dec)
    second["err"] = np.geomspace(0.05, 9, 600)  # some exceed the sources' errors
    weight = 25 - mag
    other = SkyPositions(**second, weight=weight, area=cap_area(0.03))
    catalog = SkyNeighbours(SkyPositions(**first), other, reach=20)
    angle = coords(first)[:, None].separation(coords(second)).rad
    variance = (1.1**2 * (first["err"][:, None] ** 2 + second["err"] ** 2) + 0.5**2) * ARCSEC**2
    core = variance / (1 + 3 * 0.2)
    bayes = sum(
        share * 2 / v * np.exp(-(angle**2) / (2 * v)) for share, v in [(0.8, core), (0.2, 4 * core)]
    )
    odds = 1.5 * bayes * weight / weight.mean() / (4 * np.pi * PER_STERADIAN * 600 / cap_area(0.03))
    prob, found = pairs(catalog, error_scale=1.1, error_floor=0.5, error_tail=0.2)
    index = catalog.source, catalog.entries[:, 0]
    np.testing.assert_allclose(found, bayes[index], rtol=1e-4)
    np.testing.assert_allclose(prob, (odds / (1 + odds.sum(1, keepdims=True)))[index], rtol=1e-4)
    assert np.ptp(first["ra"]) > 300
    assert len(prob) >= np.sum(angle < 20 * ARCSEC * np.hypot(first["err"][:, None], second["err"]))


def covariance_in(origin, point, major, minor, angle):
    """Return a point's offset and covariance, in arcsec, projected on the plane at `origin`."""

    def east_north(position):
        vectors = position.spherical.unit_vectors()
        return np.array([vectors[name].xyz.value for name in ("lon", "lat")])

    sin, cos, plane = np.sin(np.radians(angle)), np.cos(np.radians(angle)), east_north(origin)
    axes = np.array([[major * sin, major * cos], [minor * cos, -minor * sin]])
    axes = axes @ east_north(point) @ plane.T
    return plane @ point.cartesian.xyz.value / ARCSEC, axes.T @ axes


@pytest.mark.parametrize("dec", [30, 89.9997, 90])
def test_three_ellipses_equal_their_joint_gaussian_even_where_north_turns(dec):
    origin = SkyCoord(359.9999, dec, unit="deg")
    points = [origin, *(origin.directional_offset_by(a * u.deg, 2 * u.arcsec) for a in (20, 85))]
    shapes = [(3.0, 1.0, 25.0), (2.0, 0.4, 110.0), (1.5, 1.0, -40.0)]
    parts = [
        SkyPositions([p.ra.deg], [p.dec.deg], major=a, minor=b, angle=turn, area=1)
        for p, (a, b, turn) in zip(points, shapes, strict=True)
    ]
    catalog = SkyNeighbours(parts[0], parts[1:], independent=True)
    _, bayes = pairs(catalog, shares=np.full(3, 1 / 3))
    (_, own), *rest = (covariance_in(origin, p, *s) for p, s in zip(points, shapes, strict=True))
    assert len(bayes) == 3
    for entries, found in zip(catalog.entries, bayes, strict=True):
        offsets, covs = zip(*itertools.compress(rest, entries >= 0), strict=True)
        cov = np.block([[own + (a is b) * a for a in covs] for b in covs])
        density = stats.multivariate_normal(cov=cov).pdf(np.concatenate(offsets))
        assert found == pytest.approx(density * (4 * np.pi / ARCSEC**2) ** len(covs), rel=1e-4)


def test_every_way_to_state_errors_gives_the_same_points():
    turn = np.radians(25)
    axes = np.array([[3 * np.sin(turn), 3 * np.cos(turn)], [np.cos(turn), -np.sin(turn)]])
    (east, both), (_, north) = axes.T @ axes
    gaia = {"ra_err": 1e3 * east**0.5 * u.mas, "dec_err": north**0.5}
    wide = np.sqrt(stats.chi2(2).ppf(0.95))
    ways = [
        SkyPositions([15.0], [5], major=3, minor=1, angle=25),
        SkyPositions([1] * u.hourangle, [5], **gaia, corr=both / np.sqrt(east * north)),
        SkyPositions([15], [5], major=3 * wide, minor=wide, angle=turn * u.rad, enclosed=0.95),
    ]
    first, *rest = (way.points() for way in ways)
    for points, name in itertools.product(rest, ("xyz", "variance", "shear")):
        np.testing.assert_allclose(getattr(points, name), getattr(first, name), rtol=1e-9)


def test_large_circles_equal_quadrature_over_the_true_direction():
    first, second = {"ra": [10.0], "dec": [60.0]}, {"ra": [40, 200, 190], "dec": [50, 10, -60]}
    errors = np.array([10, 45, 25]) * u.deg
    catalog = SkyNeighbours(
        SkyPositions(**first, err=30 * u.deg), SkyPositions(**second, err=errors, area=41253)
    )
    z, weights = np.polynomial.legendre.leggauss(120)
    grid = SkyCoord(np.arange(0, 360, 2)[:, None], np.degrees(np.arcsin(z)), unit="deg")

    def fisher(point, error):
        centre = point.cartesian.xyz.value.ravel()
        law = stats.vonmises_fisher(centre, error.to_value("rad") ** -2)
        return law.pdf(np.moveaxis(grid.cartesian.xyz.value, 0, -1))

    def exact(width):
        own = fisher(coords(first), width * 30 * u.deg) * weights * np.radians(2)
        others = map(fisher, coords(second), width * errors)
        return np.array([4 * np.pi * np.sum(own * other) for other in others])

    np.testing.assert_allclose(pairs(catalog)[1], plain := exact(1), rtol=1e-8)
    tailed = pair_density(catalog.pairs, 1.0, 0.0, 0.2, np)[:3]
    np.testing.assert_allclose(4 * np.pi * tailed, 0.8 * plain + 0.2 * exact(2), rtol=1e-8)


def test_the_search_radius_biases_nothing():
    """The mean likelihood ratio of an unrelated sky is 1, even for errors past the radius."""
    first, second, _, _ = sky(3, 20_000, 100_000, radius=1, fraction=0)
    catalog = SkyNeighbours(SkyPositions(**first), SkyPositions(**second))
    for scale in 1.0, 5.0:
        ratio = np.exp(evaluate(catalog, {"fraction": 0.9, "error_scale": scale})[2])
        assert ratio.mean() == pytest.approx(1, abs=3.5 * ratio.std() / 20_000**0.5)


def test_a_trend_keeps_the_mean_fraction():
    first, second, _, _ = sky()
    rings, rng = (
        SkyNeighbours(SkyPositions(**first), SkyPositions(**second)).rings,
        np.random.default_rng(0),
    )
    fraction, trend = rng.beta(0.3, 0.3, 500), rng.normal(0, [1.5, 0.75], (500, 2))
    found = jax.jit(jax.vmap(ring_fractions, (None, 0, 0)))(rings, fraction, trend)
    np.testing.assert_allclose(found @ rings["share"], fraction, rtol=1e-4)


@pytest.mark.parametrize("factor", [8, 3600])
def test_the_search_widens_for_understated_errors(factor):
    first, second, truth, _ = sky(0, 300, other_err=0)
    first["err"] /= factor
    catalog = SkyNeighbours(SkyPositions(**first), SkyPositions(**second))
    listed = set(zip(catalog.source, catalog.entries[:, 0], strict=True))
    assert {(i, j) for i, j in enumerate(truth) if j >= 0} <= listed


def test_sources_outside_the_other_catalog_do_not_count():
    first, second, _, _ = sky(0, 400, 8000)
    north = {"ra": second["ra"][second["dec"] > 20], "dec": second["dec"][second["dec"] > 20]}
    catalog = SkyNeighbours(SkyPositions(**first), SkyPositions(**north, err=0.2))
    covered = catalog.sources["covered"]
    assert covered[first["dec"] > 20].all() and not covered[first["dec"] < 19.95].any()
    assert "No other catalog covers rows" in catalog.columns.notes[0]
    assert np.all(np.asarray(evaluate(catalog, FIXED)[2])[~covered] == pytest.approx(0, abs=1e-12))


def test_dropped_rows_keep_their_places_in_both_catalogs_and_in_a_file(tmp_path):
    first, second, truth, mag = sky(fraction=1, err=(0.2, 0.4))
    first, second = (
        pd.DataFrame(first, index=np.arange(150)[::-1]),
        Table(second | {"err": [0.2] * 3000}),
    )
    second["ra"] = MaskedColumn(second["ra"].astype(">f8"), mask=np.arange(3000) == truth[5])
    second["g"], first.loc[149, "err"] = np.where(np.arange(3000) % 7, mag, np.nan), np.nan
    with pytest.raises(ValueError, match="'err' must not be masked.*row 0"):
        SkyPositions("ra", "dec", "err", data=first)
    model = CrossMatch(
        SkyPositions("ra", "dec", "err", data=first, missing="drop"),
        {"prob": SkyPositions("ra", "dec", "err", mag="g", data=second, missing="drop")},
        priors=FIXED | {"shares": 1 / 7},
    )
    ahb.fit(model, seed=0).save(tmp_path / "fit.nc")
    fit = ahb.load(tmp_path / "fit.nc")
    table = CrossMatch.matches(fit)
    assert table["row"].tolist() == [row for row in range(1, 150) if row != 5]
    np.testing.assert_array_equal(table["prob_"], truth[table["row"]])
    assert fit.dropped_rows == [0] and f"In prob: Dropped row {truth[5]}" in repr(fit)
    assert fit.model.catalog.kinds[-1] == "blank"
    np.testing.assert_allclose(fit.members()["prob"][table["row"] - 1], table["prob_any"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dec": [0, 91]}, "'dec' must be within ±90.*row 1"),
        ({"ra": [0, 1, 2]}, "same number of rows"),
        ({"ra": [0, 1] * u.m}, "cannot be converted"),
        ({"err": [1, -99]}, "must not be negative"),
        ({"err": None}, "Got none of them"),
        ({"major": 2}, "Got err, major"),
        ({"err": None, "major": 1, "minor": 2, "angle": 0}, "must not exceed major"),
        ({"err": None, "major": 11 * u.deg, "minor": 2, "angle": 0}, "at most 10°"),
        ({"err": None, "ra_err": 1, "dec_err": 1, "corr": [0, 1.2]}, "between -1 and 1"),
        ({"mag": [20, -99]}, "set it to NaN"),
        ({"weight": [0, 0]}, "zero in every row"),
        ({"enclosed": 95}, "such as 0.95"),
        ({"area": 1e5}, "at most 41,253"),
    ],
)
def test_bad_positions_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        SkyPositions(**{"ra": [0, 1], "dec": [0, 1], "err": 1} | change)


def test_bad_matches_are_named(monkeypatch):
    first, second, _, _ = sky()
    a, b = SkyPositions(**first), SkyPositions(**second)
    exact = [SkyPositions(**columns | {"err": 0}) for columns in (first, second)]
    for arguments, options, message in [
        ((a, a), {}, "not two measurements"),
        (exact, {}, "errors of zero"),
        ((a, second["ra"]), {}, "must be a catalogs.SkyPositions"),
        ((a, [b] * 5), {}, "1 to 4 other"),
        ((a, SkyPositions([0], [20], 1)), {}, "area="),
        ((a, SkyPositions(**second | {"dec": -second["dec"]})), {}, "do not overlap"),
        ((SkyPositions(**first, mag=20), b), {}, "belongs to the other"),
        ((a, [b, SkyPositions(**first | {"err": 4000})]), {}, "only the first"),
        ((a, b), {"bins": 1}, "bins must be"),
        ((a, b), {"reach": 1}, "reach must be"),
        ((a, b), {"radius": 1}, "does not support radius="),
        ((a, b), {"priors": {"error_scale": 0}}, "above zero"),
        ((a, b), {"priors": {"fracton": 1}}, "mean 'fraction'"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            CrossMatch(*arguments, **options)
    monkeypatch.setattr(search, "MAX_PAIRS", 100)
    with pytest.raises(ValueError, match="over 100 candidate pairs"):
        CrossMatch(a, b)


def test_objects_shared_by_two_other_catalogs_are_not_taken_for_counterparts():
    first, second, third, truth = three_skies(0, 1500, 20_000, stated=0.7)
    others = [SkyPositions(**second), SkyPositions(**third)]
    catalog = SkyNeighbours(SkyPositions(**first), others)
    assert catalog.kinds == ["match_1", "match_2", "match_1+match_2"]
    prob, _ = pairs(catalog, shares=np.array([0.1, 0.2, 0.7]))
    right = (catalog.entries == truth[catalog.source]).all(axis=1)
    _, stated, found, error = reliability(prob, right).T
    assert np.all(np.abs(found - stated) < 3.5 * error)


@pytest.mark.slow
@pytest.mark.parametrize("magnitudes", [False, True])
def test_learned_probabilities_are_calibrated(magnitudes):
    first, second, truth, mag = sky(11, 4000, 20_000, radius=0.4, scale=1.4, floor=1.0)
    other = SkyPositions(**second, mag=mag if magnitudes else None)
    fit = ahb.fit(CrossMatch(SkyPositions(**first), other), seed=0)
    assert fit.converged and not fit.warnings and fit.check().passed
    assert_calibrated(CrossMatch.matches(fit, best=False), truth)
    for name, value in {"fraction": 0.6, "error_scale": 1.4, "error_floor": 1.0}.items():
        assert fit[name].mean() == pytest.approx(value, abs=3.5 * fit[name].std())


@pytest.mark.slow
def test_intervals_cover_on_whole_skies():
    runs, truth, hits = 60, {"fraction": 0.6, "error_scale": 1.4}, []
    for seed in range(runs):
        first, second, _, _ = sky(100 + seed, 300, 3000, scale=1.4, floor=1.0)
        fit = ahb.fit(CrossMatch(SkyPositions(**first), SkyPositions(**second)), seed=seed, ess=400)
        hits.append([np.mean(fit[name] < value) for name, value in truth.items()])
    for prob in 0.683, 0.95:
        share = np.mean(np.abs(np.array(hits) - 0.5) < prob / 2, axis=0)
        print(prob, share)
        assert np.all(np.abs(share - prob) < 3 * np.sqrt(prob * (1 - prob) / runs))


@pytest.mark.slow
def test_the_evidence_tests_bursts_for_coincidence():
    options = {"radius": 180, "err": (3600, 36_000), "other_err": 0}
    found = []
    for fraction in 0.7, 0:
        first, second, _, _ = sky(5, 100, 100, fraction=fraction, **options)
        model = CrossMatch(SkyPositions(**first), SkyPositions(**second, area=41253))
        found.append(ahb.evidence(ahb.fit(model, seed=0)).log_z)
    assert found[0] > 10 and found[1] < 0


@pytest.mark.slow
def test_efeds_has_gaia_counterparts_and_a_shifted_copy_has_none(real_data):
    xray = ahb.read_table(real_data / "crossmatch/eRoSITAagn.fits")
    gaia = ahb.read_table(real_data / "crossmatch/Gaia_QSO_data-result.csv.gz")
    fits = []
    for shift in 0, 0.03:
        sources = SkyPositions("RA_CORR", xray["DEC_CORR"] + shift, "RADEC_ERR_CORR", data=xray)
        fits.append(ahb.fit(CrossMatch(sources, SkyPositions("ra", "dec", 0, data=gaia)), seed=0))
    assert all(fit.converged for fit in fits)
    # 5,684 sources have a neighbour within 10 arcsec, against 78 after the shift.
    table = CrossMatch.matches(fits[0])
    assert table["prob_any"][table["separation"] < 10].sum() == pytest.approx(5684 - 78, rel=0.01)
    assert np.quantile(fits[1]["fraction"], 0.95) < 0.003


def test_a_density_is_measured_to_the_catalogs_edge():
    rng = np.random.default_rng(0)
    xyz = scatter(rng, 4000, 1)
    other = SkyPositions(*place(scatter(rng, 20_000, 1)), 0.1)
    catalog = SkyNeighbours(SkyPositions(*place(xyz), 1), other)
    ratio = 20_000 / cap_area(1) * PER_STERADIAN / catalog.sources["density"]
    rim = xyz[:, 2] < np.cos(np.radians(0.98))
    assert ratio.mean() == pytest.approx(1.03, abs=0.03)
    assert ratio[rim].mean() < 1.3  # these circles reach far past the edge


def test_a_crowded_circle_is_measured_to_the_edge_too():
    rng = np.random.default_rng(0)
    other = SkyPositions(*place(scatter(rng, 5000, 1)), 0.1)
    catalog = SkyNeighbours(SkyPositions(*place(scatter(rng, 200, 1)), 200), other)
    ratio = 5000 / cap_area(1) * PER_STERADIAN / catalog.sources["density"]
    assert ratio.mean() == pytest.approx(1, abs=0.03) and ratio.max() < 1.3


@pytest.mark.parametrize("elliptical", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_merged_candidates_give_the_likelihood_of_them_all(elliptical):
    sources, entries = (3, 200_000) if elliptical else (20, 40_000)
    first, second, _, _ = sky(0, sources, entries, radius=180, err=(15_000, 30_000))
    if elliptical:
        major = first.pop("err")
        first |= {"major": major, "minor": 0.7 * major, "angle": 30}
    catalog = SkyNeighbours(SkyPositions(**first), SkyPositions(**second, area=41253))
    assert 4 * len(catalog.merged["slot"]) < len(catalog.source)
    for scale in 0.7, 1.4:
        prob, _, each, _ = evaluate(catalog, {"fraction": 0.6, "error_scale": scale})
        block = catalog.marginal(0.6, scale)
        unmatched = (
            0.4 + 0.6 * np.asarray(jax.jit(type(block).lost)(block))[catalog.sources["ring"]]
        )
        none = 1 - np.bincount(catalog.source, prob[: len(catalog.source)])  # from every pair
        np.testing.assert_allclose(each, np.log(unmatched / none), atol=3e-3)


@pytest.mark.slow
def test_merged_candidates_serve_a_fit_with_magnitudes_and_large_errors_in_both_catalogs():
    wide = {"radius": 180, "err": (3600, 36_000), "other_err": np.geomspace(3600, 50_000, 8000)}
    first, second, _, mag = sky(0, 30, 8000, **wide)
    model = CrossMatch(SkyPositions(**first), SkyPositions(**second, mag=mag, area=41253), bins=2)
    fit = ahb.fit(model, seed=0, ess=400)
    print(len(model.catalog.source), "pairs in", len(model.catalog.merged["slot"]), "rows")
    assert fit.converged and fit.level == 0
    assert 4 * len(model.catalog.merged["slot"]) < len(model.catalog.source)
    table = CrossMatch.matches(fit)
    np.testing.assert_allclose(fit.members()["prob"], table["prob_any"], atol=0.05)


@pytest.mark.slow
def test_two_localisations_of_the_batse_bursts_find_each_other(real_data):
    """The trigger numbers, which the fit does not see, say which matches are right."""
    folder = real_data / "point_process/batse"
    scan = pd.read_csv(folder / "Stern_cat.txt", sep=r"\s+", comment="#", header=None)
    listed = pd.read_csv(folder / "BATSE_cat_complete_4B.txt.gz", sep="|", skiprows=2)
    listed = listed.rename(columns=str.strip).query("error_radius < 3")
    scan = scan[scan[6] < 4]
    where = SkyCoord(listed["lii"], listed["bii"], unit="deg", frame="galactic").icrs
    sources = SkyPositions(
        where.ra, where.dec, listed["error_radius"].to_numpy() * u.deg, enclosed=0.683
    )
    other = SkyPositions(scan[4], scan[5], scan[6].to_numpy() * u.deg, enclosed=0.683, area=41253)
    fit = ahb.fit(CrossMatch(sources, other), seed=0)
    table, numbers = CrossMatch.matches(fit, best=False), listed["trigger_num"].to_numpy()
    right = scan[2].to_numpy()[table["match"]] == numbers[table["row"]]
    share = np.isin(numbers, scan[2]).mean()
    print(fit, share, reliability(table["prob"], right))
    assert fit.converged and fit["fraction"].mean() == pytest.approx(
        share, abs=3.5 * fit["fraction"].std()
    )


def test_three_other_catalogs_with_magnitudes_and_copied_positions():
    first, second, third, truth = three_skies(0, 300, 3000)
    mag = np.random.default_rng(0).uniform(15, 20, len(second["ra"]))
    others = {"g": SkyPositions(**second, mag=mag), "w": SkyPositions(**third)}
    catalog = SkyNeighbours(SkyPositions(**first), others | {"forced": SkyPositions(**second)})
    assert sum(kind.startswith("g+w+forced: ") for kind in catalog.kinds) == 3
    # Each entry of a catalog belongs to one object, whatever its kind.
    for name in "g", "w", "forced":
        held = [name in kind.partition(":")[0].split("+") for kind in catalog.kinds]
        sizes = np.array([len(other) for other in catalog.others.values()])[catalog.home]
        assert (sizes * catalog.abundance)[held].sum() == pytest.approx(
            len(catalog.others[name]), rel=0.01
        )
    likely = catalog.pairs["weight"][: len(catalog.source)] > 0.1 / catalog.densities.max()
    listed = {
        (i, *entries)
        for i, entries in zip(catalog.source[likely], catalog.entries[likely], strict=True)
    }
    wanted = {(i, g, w, g) for i, (g, w) in enumerate(truth) if max(g, w) >= 0}
    assert len(wanted - listed) <= 2


@pytest.mark.slow
def test_doubts_name_repeated_sources_and_a_short_search():
    first, second, _, _ = sky()
    twice = SkyPositions(**{name: np.tile(column, 2) for name, column in first.items()})
    fit = ahb.fit(CrossMatch(twice, SkyPositions(**second, area=50), priors=FIXED), seed=0)
    assert any("also belong to another source" in warning for warning in fit.warnings)
    model = CrossMatch(
        SkyPositions(**first), SkyPositions(**second), priors=FIXED | {"error_scale": 3}
    )
    assert any("Raise reach" in warning for warning in ahb.fit(model, seed=0).warnings)
