"""Model loading for the commands."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hf_dann import Classifier


def load_classifier(model: str, revision: str | None) -> "Classifier":
    """Load a classifier without the progress bars of transformers."""
    from hf_dann import Classifier
    from hf_dann.progress import hide_transformers_bars

    with hide_transformers_bars():
        return Classifier.from_pretrained(model, revision=revision)
