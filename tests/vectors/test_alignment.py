import numpy as np
import pytest
import torch
import toy
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group

import hf_dann
from hf_dann import InputError
from hf_dann.vectors import Vectors
from hf_dann.vectors.alignment import solve_procrustes

NAMES = [f"name{number}" for number in range(300)]


def make_english_vectors():
    table = toy.vectors()
    rng = np.random.default_rng(1)
    matrix = np.vstack([table.matrix, rng.normal(size=(len(NAMES), toy.SIZE))])
    return Vectors(table.words + NAMES, np.hstack([matrix, rng.normal(size=(len(matrix), 24))]).astype(np.float32))


def translate_word(word):
    return word if word == "." else "x" + word


def make_foreign_vectors(same_names=True, related=True):
    """Return the English vectors, rotated, with noise and translated words. `same_names` keeps `NAMES` unchanged."""
    table, rng = make_english_vectors(), np.random.default_rng(2)
    matrix = related * table.matrix @ ortho_group.rvs(40, random_state=0) + 0.1 * rng.normal(size=table.matrix.shape)
    return Vectors(
        [word if same_names and word in NAMES else translate_word(word) for word in table.words],
        matrix.astype(np.float32),
    )


def make_foreign_reviews(seed):
    table = toy.reviews("books", seed=seed, language="xx")
    return table.assign(text=[" ".join(map(translate_word, text.split())) for text in table.text])


def train_cross_lingual(vectors, target=None, **options):
    target = toy.unlabelled(make_foreign_reviews(1)) if target is None else target
    return hf_dann.train(
        toy.reviews("books"),
        target,
        vectors={"en": make_english_vectors(), "xx": vectors},
        max_steps=60,
        verbose=False,
        **options,
    )


def test_procrustes_matches_scipy():
    moving, fixed = torch.randn(2, 50, 6, generator=torch.Generator().manual_seed(0))
    np.testing.assert_allclose(solve_procrustes(moving, fixed), orthogonal_procrustes(moving, fixed)[0], atol=1e-4)


def test_identical_spellings_align_after_training():
    classifier = train_cross_lingual(make_foreign_vectors())
    assert classifier.run["alignments"]["xx"]["method"] == "procrustes"
    assert classifier.run["coverage"] == {"en": 1.0, "xx": 1.0}
    assert classifier.evaluate(make_foreign_reviews(2))["accuracy"] > 0.9
    model = classifier.model.dann
    first, second = (
        model(**classifier.tokenizer(text, language=code, return_tensors="pt")).pooler_output
        for text, code in [("gooda", "en"), ("xgooda", "xx")]
    )
    assert torch.cosine_similarity(first, second) > 0.95


def test_shared_spelling_has_vector_per_language():
    model, tokenizer = hf_dann.new_dann(
        toy.LABELS, vectors={"en": make_english_vectors(), "xx": make_foreign_vectors(related=False)}
    )
    index = tokenizer.convert_tokens_to_ids("name7")
    first, second = model.dann.vectors(torch.tensor([index, index + model.config.vocab_size]))
    assert [first.norm().item(), second.norm().item()] == pytest.approx([5, 5], abs=0.05)
    assert torch.cosine_similarity(first, second, 0) < 0.6


def test_dictionary_aligns_disjoint_vocabularies(tmp_path):
    (tmp_path / "pairs.txt").write_text("".join(f"{name}\t{translate_word(name)}\n" for name in NAMES))
    assert (
        train_cross_lingual(make_foreign_vectors(same_names=False), dictionary=tmp_path / "pairs.txt").evaluate(
            make_foreign_reviews(2)
        )["accuracy"]
        > 0.9
    )


@pytest.mark.parametrize("vectors", [make_foreign_vectors(same_names=False), make_foreign_vectors(related=False)])
def test_failed_alignment_requires_target_labels(vectors):
    with pytest.raises(InputError, match=r"could not be aligned.*at chance"):
        train_cross_lingual(vectors)
    assert train_cross_lingual(vectors, make_foreign_reviews(1)).evaluate(make_foreign_reviews(2))["accuracy"] > 0.85


def test_aligned_vectors_are_not_rotated():
    table = make_english_vectors()
    classifier = train_cross_lingual(Vectors(list(map(translate_word, table.words)), table.matrix))
    assert classifier.run["alignments"]["xx"]["method"] == "already aligned"


def test_paper_recipe_learns_projection():
    classifier = train_cross_lingual(make_foreign_vectors(), recipe="paper", extractor="avg")
    assert classifier.run["unaligned"]
    assert all((matrix - torch.eye(40)).abs().max() > 0.001 for matrix in classifier.model.dann.vectors.projection)


def test_low_coverage_is_rejected():
    with pytest.raises(InputError, match=r"cover only 0\.0% of the words in the 'xx' text"):
        hf_dann.train(toy.reviews("books"), make_foreign_reviews(1), vectors=make_english_vectors(), verbose=False)


def test_encoder_embeddings_combine_with_word_vectors(base_encoder_directory):
    vectors = {"en": str(base_encoder_directory), "xx": make_foreign_vectors()}
    classifier = hf_dann.train(
        toy.reviews("books"), make_foreign_reviews(1), vectors=vectors, max_steps=30, verbose=False
    )
    assert classifier.run["coverage"] == {"en": 1.0, "xx": 1.0}
