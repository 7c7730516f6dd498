"""The corpora of the DANN and MHAN papers, one module each."""

from hf_dann.data.corpora.loading import LOW_RESOURCE, load_corpus

__all__ = ["LOW_RESOURCE", "load_corpus"]
