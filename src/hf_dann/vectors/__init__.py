"""Token vectors: loading from files and the Hub, cross-lingual alignment, and vocabulary construction."""

from hf_dann.vectors.loading import Vectors, load_vectors

__all__ = ["Vectors", "load_vectors"]
