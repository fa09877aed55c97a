"""Cluster membership, against SciPy and brute-force sums. Whole fits are in the next file."""

import re

import astropy.units as u
import jax
import numpy as np
import pytest
from astropy.table import Table
from helpers import subset
from scipy import integrate, stats
from star_clusters import (
    ASTROMETRY,
    LIMIT,
    PHOTOMETRY,
    RATIOS,
    basti,
    members,
    simulate,
    toy,
    toy_columns,
    toy_grid,
)

from astrohbm import catalogs, zoo
from astrohbm.catalogs.clusters import segments
from astrohbm.catalogs.clusters.sequence import Loci, Sequence, Stars

CENTRE = {"fraction": 0.4, "pmra": -2.0, "pmdec": 1.0, "pm_sd": 0.15}
CENTRE |= {"parallax": 1.0, "parallax_sd": 0.03}
track = jax.jit(Sequence.track)


def sequence(grid, **changes):
    return grid.sequence(**PHOTOMETRY | {"distance": ASTROMETRY["distance"]} | changes)


def test_astrometry_agrees_with_scipy_with_correlated_errors():
    data = simulate(60)[0]
    data["pmra"][0] = 400.0  # far in every tail
    corr = {"pmra_pmdec_corr": 0.6, "parallax_pmra_corr": -0.4, "parallax_pmdec_corr": 0.1}
    catalog = catalogs.ClusterStars(**data, **corr)
    matrix = np.array([[1, 0.6, -0.4], [0.6, 1, 0.1], [-0.4, 0.1, 1]])
    errors = np.array([data[f"{name}_err"] for name in ("pmra", "pmdec", "parallax")]).T
    used = catalog.field.weight > 0
    weight, mean, cov = (part[used] for part in catalog.field)
    weight, mean = np.append(0.4, 0.6 * weight), np.vstack([[-2, 1, 1], mean])
    cov = np.vstack([[np.diag([0.15, 0.15, 0.03]) ** 2], cov])
    expected = []
    for y, err in zip(catalog.observed, errors, strict=True):
        totals = cov + matrix * np.outer(err, err)
        parts = list(zip(mean, cov, totals, strict=True))
        terms = np.log(weight) + [stats.multivariate_normal.logpdf(y, m, t) for m, _, t in parts]
        share = np.exp(terms - (total := np.logaddexp.reduce(terms)))
        true = np.array([m[2] + c[2] @ np.linalg.solve(t, y - m) for m, c, t in parts])
        variance = [c[2, 2] - c[2] @ np.linalg.solve(t, c[2]) for _, c, t in parts]
        cdf = weight @ stats.norm.cdf(y[2], mean[:, 2], np.sqrt(totals[:, 2, 2]))
        spread = share @ (variance + (true - share @ true) ** 2)
        expected.append([total, total, cdf, share[0], share @ true, spread])

    @jax.jit
    def ours(catalog, copy):
        block, value = catalog.marginal(**CENTRE), catalog.observed
        return block.log_prob(value), block.log_prob(copy), block.cdf(value), block.posterior(value)

    *found, posterior = jax.device_get(ours(catalog, catalog.observed))
    moments = jax.tree.map(lambda leaf: leaf[None], posterior["parallax"]).moments()
    found += [posterior["prob"], *(moment[0] for moment in moments)]
    np.testing.assert_allclose(np.transpose(found), expected, rtol=1e-7, atol=1e-12)


def test_a_segments_integral_and_its_gradient_agree_with_quadrature():
    cases = np.array([[1, 2, -3, 0.5], [-300, 1, 900, 2], [0.3, -1, 0, 0], [4, 5, 1, 0.2]]).T

    def mean(function):
        return [
            integrate.quad(
                lambda t, c=c: function(t, *(p := c[:2] + t * c[2:])) * np.exp(-p @ p / 2),
                *(0, 1),
                points=[0.3, 1 / 3, 0.36],
            )[0]
            for c in cases.T
        ]

    both = jax.jit(jax.vmap(jax.value_and_grad(segments.mean_gaussian, (0, 1, 2, 3))))
    value, slopes = both(*cases)
    np.testing.assert_allclose(value, mean(lambda t, x, y: 1), rtol=1e-5)
    wanted = [
        lambda t, x, y: -x,
        lambda t, x, y: -y,
        lambda t, x, y: -t * x,
        lambda t, x, y: -t * y,
    ]
    np.testing.assert_allclose(slopes, [mean(f) for f in wanted], rtol=1e-4, atol=1e-9)


def test_the_mass_integrals_agree_with_a_sum_over_the_stellar_model():
    """The sum knows no grid, segment or Gauss rule: only the toy model, at 3,000 × 150 masses."""
    mass, *bands = toy(np.linspace(0, 2, 3001), PHOTOMETRY["log_age"], PHOTOMETRY["metallicity"])
    edges = np.log(mass)
    x, ratio = (edges[1:] + edges[:-1]) / 2, np.append(1e-9, (np.arange(150) + 0.5) / 150)
    other = x + np.log(ratio)[:, None]
    fading = 5 * np.maximum(edges[0] - other, 0)
    flux = [
        10 ** (-0.4 * np.interp(x, edges, b)) + 10 ** (-0.4 * (np.interp(other, edges, b) + fading))
        for b in bands
    ]
    mag, blue, red = -2.5 * np.log10(flux) + 10 + 0.5 * RATIOS[:, None, None]
    weight = np.diff(edges) * stats.norm.pdf(x / np.log(10), -1.0 * np.log(10) * 0.677**2, 0.677)
    weight = weight * np.append(0.65, np.full(150, 0.35 / 150))[:, None]
    weight /= np.sum(weight * stats.norm.cdf(LIMIT, mag, 0.03))
    # Dwarfs, binaries, the turn-off, a subgiant, a giant, and a star 3σ too blue.
    places = [
        (0, 700),
        (0, 1200),
        (120, 600),
        (149, 1000),
        (0, 1470),
        (0, 1750),
        (0, 2500),
        (0, 900),
    ]
    points = np.array([[mag[p] + 0.01, (blue - red)[p]] for p in places])
    points[-1, 1] -= 0.1
    cov = np.array([[0.01**2 + 0.03**2, 1e-4], [1e-4, 0.02**2 + 0.03**2]])
    grid = np.stack([mag, blue - red], axis=-1)
    terms = np.array([weight * stats.multivariate_normal.pdf(grid, p, cov) for p in points])
    total = terms.sum(axis=(1, 2))

    @jax.jit
    def ours(sequence, stars):
        loci = sequence.loci(24, LIMIT, 0.0)
        return loci.density(stars), loci.masses(stars)

    fine = catalogs.Isochrones(**toy_columns((9, 9.06), 0.01), extinction=RATIOS, tolerance=2e-4)
    stars = Stars(*points.T, *(np.full(len(points), c) for c in (cov[0, 0], cov[1, 1], cov[0, 1])))
    dense, (share, mean, _) = ours(sequence(fine), stars)
    np.testing.assert_allclose(dense, total, rtol=0.03)
    np.testing.assert_allclose(share[0], terms[:, 0].sum(axis=1) / total, atol=0.01)
    expected = terms.sum(axis=1) @ x / total / np.log(10)
    np.testing.assert_allclose((share * mean).sum(axis=0), expected, atol=1e-3)


@pytest.mark.slow
def test_skipping_segments_in_float32_changes_neither_the_density_nor_its_gradient():
    data = simulate(150, fraction=1, photometry=True)[0]  # unsorted, and in several groups
    err = data["colour_err"]
    stars = Stars(data["mag"], data["colour"], err**2, err**2, 0.5 * err**2)

    def everywhere(loci, stars):
        grouped, scale = stars.grouped()
        mag, colour, down, across, lean = grouped.reshape(-1, 5)[: len(scale)].T
        x = (loci.mag[..., None] - mag) * down
        y = (loci.colour[..., None] - colour) * across - lean * x
        ends = x[:, :-1], y[:, :-1], x[:, 1:] - x[:, :-1], y[:, 1:] - y[:, :-1]
        return (loci.weight[..., None] * segments.mean_gaussian(*ends)).sum(axis=(0, 1)) * scale

    def log_likelihood(values, density):
        loci = toy_grid().sequence(**values).loci(8, LIMIT, 0.0)
        return jax.numpy.log(density(loci, stars.widened(values["scatter"])) + 1e-3).sum()

    both = jax.jit(jax.value_and_grad(log_likelihood), static_argnums=1)
    values = PHOTOMETRY | {"distance": 1000.0}
    ours, full = (jax.tree.leaves(both(values, f)) for f in (Loci.density, everywhere))
    np.testing.assert_allclose(ours, full, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_members_are_simulated_as_the_stellar_model_makes_them():
    count = 20_000
    stars = Stars(*np.zeros((5, count))).widened(0.03)
    draw = jax.jit(lambda s: s.loci(16, LIMIT, 0.0).sample(jax.random.key(0), stars, LIMIT))
    mag, colour = np.asarray(draw(sequence(toy_grid())))
    truth = ASTROMETRY | PHOTOMETRY | {"stray_fraction": 0}
    model = toy(np.linspace(0, 2, 2001), truth["log_age"], truth["metallicity"])
    theirs = members(np.random.default_rng(0), 1000, truth, model)
    theirs = theirs[:, theirs[0] < LIMIT]
    assert stats.ks_2samp(mag, theirs[0]).pvalue > 1e-3
    assert stats.ks_2samp(colour - 0.2 * mag, theirs[1] - 0.2 * theirs[0]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("count", "fraction", "pm_sd"),
    [(2000, 0.015, 0.15), (1000, 0.1, 0.6), (1000, 1, 1.0), (300, 0.9, 1.5), (500, 0.2, 0.02)],
)
def test_cold_warm_weak_and_lone_clusters_are_found(count, fraction, pm_sd):
    data, stars = simulate(count, fraction=fraction, pm_sd=pm_sd)
    catalog = catalogs.ClusterStars(**data)
    start = catalog.start
    assert np.mean((catalog.prob > 0.5) == stars["member"]) > 0.9
    assert start["fraction"] == pytest.approx(stars["member"].mean(), rel=0.2)
    assert start["pmra"] == pytest.approx(-2, abs=0.4 * pm_sd + 0.02)
    assert start["pm_sd"] == pytest.approx(pm_sd, rel=0.25, abs=0.025)


def test_near_chooses_between_two_clusters_and_a_bare_field_has_none():
    one, two = simulate(400)[0], simulate(300, 1, fraction=0.2, pmra=1.5, distance=500)[0]
    data = {name: np.append(one[name], two[name]) for name in one}
    assert catalogs.ClusterStars(**data).start["distance"] == pytest.approx(1000, rel=0.02)
    for near in (1.5, 1), (1.5 * u.mas / u.yr, 1e-3 * u.arcsec / u.yr, 2):
        start = catalogs.ClusterStars(**data, near=near).start
        assert start["distance"] == pytest.approx(500, rel=0.02)
        assert start["fraction"] == pytest.approx(60 / 700, rel=0.3)
    assert catalogs.ClusterStars(**simulate(1000, fraction=0)[0]).significance < 5.5
    with pytest.raises(ValueError, match="No star lies near"):
        catalogs.ClusterStars(**data, near=(500, 0))


def test_units_are_converted_and_blank_rows_are_named_or_dropped():
    data = simulate(80)[0]
    table = Table(data, masked=True)
    table["parallax"] = (data["parallax"] / 1000).astype(">f8") * u.arcsec
    table["pmra_err"] = 1000 * data["pmra_err"] * u.uas / u.yr
    table["pmdec"].mask[3] = True
    names = {name: name for name in data}
    with pytest.raises(ValueError, match="'pmdec' must not be masked.* row 3 "):
        zoo.Cluster(**names, data=table)
    ours = zoo.Cluster(**names, data=table, missing="drop").catalog
    plain = zoo.Cluster(**subset(data, np.arange(80) != 3)).catalog
    for name in "observed", "noise":
        np.testing.assert_allclose(getattr(ours, name), getattr(plain, name))
    np.testing.assert_allclose(ours.backgrounds.field, plain.backgrounds.field)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pmra_err": -1}, "pmra_err must not be negative"),
        ({"parallax": np.ones(30) * u.km}, "cannot be converted to 'mas'"),
        ({"pmdec": np.ones(7)}, "pmdec has 7"),
        ({"pmra_pmdec_corr": 1.5}, "between -1 and 1"),
        ({"pmra_pmdec_corr": 0.9, "parallax_pmra_corr": 0.9}, "must make a covariance"),
        ({"pmra_pmdec_corr": 0.9, "parallax_pmra_corr": np.full(30, 0.9)}, "make a covariance"),
        ({"colour_err": None}, "Photometry also needs colour_err"),
        ({"isochrones": None}, "Photometry also needs isochrones"),
        ({"isochrones": Table()}, "must be a catalogs.Isochrones"),
        ({"mag": np.full(30, 99.99)}, "not a placeholder"),
        ({"mag_limit": 15}, "beyond mag_limit"),
        ({"mag_limit": np.nan}, "mag_limit must be one finite"),
        ({"near": 3.0}, "near must be"),
        ({"color": 1}, "does not support color="),
    ],
)
def test_bad_catalogs_are_refused(changes, message):
    data = simulate(30, photometry=True)[0] | {"isochrones": toy_grid()}
    with pytest.raises((ValueError, TypeError), match=message):
        zoo.Cluster(**data | changes)


def test_isochrones_of_unequal_length_are_matched_by_stage():
    rng, rows = np.random.default_rng(0), []
    for age in 9.0, 9.05:
        stage = np.unique([0, 1, 1.3, 2, *rng.uniform(0, 2, rng.integers(400, 600))])
        label = np.digitize(stage, [1, 1.3])
        rows.append(np.array([0 * stage + age, *toy(stage, age, 0), label]))
        rows.append(np.array([[age, 9.0, 29.99, 29.99, 29.99, 9]]).T)  # as PARSEC ends each one
    *columns, label = rng.permutation(np.hstack(rows), axis=1)
    with pytest.raises(ValueError, match="Give stage="):
        catalogs.Isochrones(*columns, extinction=RATIOS)
    grid = catalogs.Isochrones(*columns, stage=label, extinction=RATIOS)
    ours = track(sequence(grid, log_age=9.025, metallicity=0, distance=10, extinction=0))[1]
    assert distance_between(ours, toy(np.linspace(0, 2, 5001), 9.025, 0)[1:]).max() < 0.01
    np.testing.assert_allclose(
        catalogs.Isochrones(**grid.arguments()).table, grid.table, atol=1e-12
    )


def distance_between(bands, curve):
    ours, theirs = (np.asarray(m + 1j * (b - r)) for m, b, r in (bands, curve))
    return np.abs(ours[:, None] - theirs).min(axis=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c | {"log_age": 10 ** c["log_age"]}, "log10 of the age in years"),
        (lambda c: c | {"mass": np.log(c["mass"])}, "must be positive"),
        (lambda c: subset(c, slice(201, None)), "Every age needs every metallicity"),
        (lambda c: c | {"metallicity": c["mass"]}, "Give initial values"),
        (lambda c: c | {"stage": -c["mass"]}, "stage must not fall"),
        (lambda c: c | {"extinction": "johnson"}, "A_band / A_V"),
        (lambda c: c | {"extinction": (1, 0.6, 1.3)}, "larger in blue"),
    ],
)
def test_bad_grids_are_refused(change, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        catalogs.Isochrones(**{"extinction": RATIOS} | change(toy_columns()))


def test_the_gaia_law_reddens_the_sun_as_its_published_polynomial_does():
    grid = catalogs.Isochrones(9, [0.9, 1, 1.1], [5, 4.7, 4], 5.0, 4.18, extinction="gaia")
    bands = track(sequence(grid, log_age=9, distance=10, extinction=2.0))[1][:, 0]
    np.testing.assert_allclose(bands - np.array([5, 5, 4.18]), [1.6416, 2.082, 1.2694], atol=1e-4)


def test_offsets_shift_the_magnitude_and_the_colour_alone():
    plain = track(sequence(toy_grid()))[1]
    mag, blue, red = track(sequence(toy_grid(), mag_offset=0.2, colour_offset=-0.03))[1] - plain
    np.testing.assert_allclose(mag, 0.2)
    np.testing.assert_allclose(blue - red, -0.03)


@pytest.mark.slow
@pytest.mark.parametrize("shift", [-0.8, 0.6])
def test_the_search_leaves_the_distance_to_the_parallaxes(shift):
    data = simulate(128, fraction=0.8, photometry=True, mag_offset=shift)[0]
    start = catalogs.ClusterStars(**data, isochrones=toy_grid()).start
    assert start["distance"] == pytest.approx(1000, abs=20)
    assert start["mag_offset"] == pytest.approx(shift, abs=0.35)


def test_a_basti_isochrone_is_recovered_from_its_neighbours(real_data):
    table = basti(real_data / "stars/basti_isochrones")
    age = np.round(10 ** (table["log_age"] - 6))
    bands = ["G", "G_BP", "G_RP"]
    given = table[np.isin(age, [300, 340])]
    grid = catalogs.Isochrones("log_age", "M/Mo(ini)", *bands, extinction="gaia", data=given)
    _, ours = track(sequence(grid, log_age=np.log10(320e6), distance=10, extinction=0))
    steps = np.linspace(0, 2099, 40_000)
    theirs = [np.interp(steps, np.arange(2100), table[age == 320][band]) for band in bands]
    gaps = distance_between(ours, theirs)
    assert gaps.max() < 0.01
