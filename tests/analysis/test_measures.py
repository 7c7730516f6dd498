"""Comparison of the papers' analyses with reference implementations."""

import tracemalloc
from xml.etree import ElementTree

import numpy as np
import pytest
import toy
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist
from sklearn.manifold import TSNE
from sklearn.metrics import f1_score

from hf_dann import Classifier, InputError, analysis, train
from hf_dann.analysis.tsne import ITERATIONS

SVG = "{http://www.w3.org/2000/svg}"


def make_points(point_count, dimension=5, seed=0):
    return np.random.default_rng(seed).normal(size=(point_count, dimension))


def measure_peak_megabytes(compute):
    tracemalloc.start()
    try:
        return compute(), tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def test_separation_sums_true_means_over_pairs():
    a, b, c = make_points(7), make_points(40, seed=1) + 1, make_points(19, seed=2) - 2
    expected = sum(cdist(second, first).min(1).mean() for first, second in [(a, b), (a, c), (b, c)])
    assert analysis.separation(np.concatenate([c, a, b]), ["c"] * 19 + ["a"] * 7 + ["b"] * 40) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("offset", [0, 1e9])
def test_hausdorff_distances(offset):
    a, b = make_points(30) + offset, make_points(50, seed=1) * 2 + offset
    forward, backward = cdist(a, b).min(1).max(), cdist(b, a).min(1).max()
    assert forward < backward
    assert analysis.directed_hausdorff(a, b) == pytest.approx(forward)
    assert analysis.hausdorff(a, b) == analysis.hausdorff(b, a) == pytest.approx(backward)
    assert analysis.hausdorff(a, a) == 0


def test_separation_memory_is_bounded():
    points, groups, separation = make_points(50_000, 3), np.arange(50_000) % 5 == 0, analysis.separation
    actual, peak_megabytes = measure_peak_megabytes(lambda: separation(points, groups))
    assert actual == pytest.approx(cKDTree(points[~groups]).query(points[groups])[0].mean())
    assert peak_megabytes < 30


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: analysis.hausdorff(make_points(0), make_points(3)), "at least one point"),
        (lambda: analysis.hausdorff(make_points(3, 2), make_points(3)), "2 dimensions"),
        (lambda: analysis.hausdorff([[np.nan]], [[1]]), "NaN"),
        (lambda: analysis.separation(make_points(3), [1, 1, 1]), "two groups"),
        (lambda: analysis.separation(make_points(3), [1, 2]), "each of 3"),
        (lambda: analysis.joint_tsne({}), "found none"),
        (lambda: analysis.scatter_svg(make_points(3), "abc"), "two dimensions"),
        (lambda: analysis.scatter_svg(make_points(3, 2), "ab"), "2 groups"),
        (lambda: analysis.label_gains(["a"], ["a"], []), "0 of predictions"),
    ],
)
def test_invalid_input_is_rejected(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_joint_tsne_matches_single_fit():
    wide, narrow, joint_tsne = make_points(50_000), make_points(50_000, 3, seed=1), analysis.joint_tsne
    layouts = joint_tsne({"wide": wide, "narrow": narrow}, max_points=100)
    indices = layouts["wide"].rows
    assert len(set(indices)) == 50 and np.array_equal(indices, layouts["narrow"].rows)
    stacked = np.concatenate([wide[indices], np.pad(narrow[indices], ((0, 0), (0, 2)))])
    expected = TSNE(max_iter=ITERATIONS, random_state=0).fit_transform(stacked)
    np.testing.assert_allclose(np.concatenate([layouts["wide"].points, layouts["narrow"].points]), expected)


@pytest.mark.parametrize("points", [np.ones((9, 4)), make_points(1), make_points(2), make_points(6, 1)])
def test_tsne_supports_degenerate_inputs(points):
    layout = analysis.joint_tsne({"model": points}, max_points=None)["model"]
    svg_root = ElementTree.fromstring(analysis.scatter_svg(layout.points, ["a"] * len(points)))
    assert len(svg_root.find(f"{SVG}g[@class='dots']")) == len(points)


def test_scatter_renders_svg_with_hulls():
    points = [[0, 0], [2, 0], [2, 2], [0, 2], [1, 1], [5, 5], [6, 6], [7, 7]]
    names = ["<a> & \x01"] * 5 + ["line"] * 3
    svg_root = ElementTree.fromstring(
        analysis.scatter_svg(points, names, shapes="xy" * 4, words="pqrstuvw", title="<T>")
    )
    (hull,) = svg_root.iter(f"{SVG}polygon")
    assert len(hull.get("points").split()) == 2 * 4
    assert {"<T>", "<a> & \ufffd", "line", "x", "y", "w"} <= {text.text for text in svg_root.iter(f"{SVG}text")}


def test_word_vectors_before_and_after_projection():
    source, target = toy.reviews("books"), toy.unlabelled(toy.reviews("kitchen", language="de"))
    options = {"recipe": "paper", "extractor": "avg", "max_steps": 20, "verbose": False}
    classifier = train(source, target, vectors=toy.vectors(), **options)
    vectors = classifier.model.dann.vectors
    actual = analysis.word_vectors(classifier, ["gooda", "§", "Badb wordc", ""], "de")
    table = (vectors.table * vectors.scale[:, None]).numpy()
    before = np.stack([table[classifier.tokenizer(word, language="de").input_ids].mean(0) for word in actual.words])
    assert actual.words == ["gooda", "Badb wordc"]
    np.testing.assert_allclose(actual.before, before, atol=1e-5)
    matrix = vectors.projection[classifier.tokenizer.get_language_id("de")].detach().numpy()
    np.testing.assert_allclose(actual.after, before @ matrix, atol=1e-4)
    assert not np.allclose(actual.before, actual.after, atol=1e-3)
    assert analysis.word_vectors(classifier, ["gooda"] * 50_000, "en").after.shape == (50_000, toy.SIZE)


def test_encoder_word_vectors_match_input_embeddings(trained):
    actual, table = analysis.word_vectors(Classifier.from_pretrained(trained("encoder")), ["gooda", ""]), toy.vectors()
    assert actual.words == ["gooda"]
    np.testing.assert_allclose(actual.before[0], table.matrix[table.words.index("gooda")], atol=0.03)
    np.testing.assert_array_equal(actual.after, actual.before)


def test_label_gains_match_sklearn():
    rng, names = np.random.default_rng(0), np.array(list("abcd"))
    gold = rng.random((50_000, 4)) < [0.1, 0.5, 0.02, 0.3]
    baseline, predicted = (gold ^ (rng.random(gold.shape) < noise) for noise in (0.2, 0.1))
    gains = analysis.label_gains(*([names[row].tolist() for row in matrix] for matrix in (gold, baseline, predicted)))
    order = [1, 3, 0, 2]
    assert gains.index.tolist() == names[order].tolist()
    expected = f1_score(gold, predicted, average=None) - f1_score(gold, baseline, average=None)
    np.testing.assert_allclose(gains["gain"], expected[order])
    assert (
        gains["cumulative_hits"].tolist()
        == ((gold & predicted).sum(0) - (gold & baseline).sum(0))[order].cumsum().tolist()
    )


def test_label_gains_sort_by_training_frequency():
    gains = analysis.label_gains(["ab", "ab", "c"], ["ab", None, "ab"], ["ab", "ab", "c"], training=["c", "c", "z"])
    assert gains[["frequency", "gain"]].to_dict("index") == {
        "c": {"frequency": 2, "gain": 1.0},
        "ab": {"frequency": 0, "gain": 0.5},
    }
