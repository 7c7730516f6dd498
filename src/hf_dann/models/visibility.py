"""Private-by-default repositories for the upload methods of transformers."""

from typing import Any


class PrivateByDefaultMixin:
    """A mixin that creates a public repository only for `private=False`, because a model can leak training words."""

    def push_to_hub(self, repo_id: str, *, private: bool | None = None, **kwargs: Any) -> Any:
        """Upload to the Hugging Face Hub.

        Args:
            repo_id: The destination repository.
            private: A new repository is private unless this is `False`.
            **kwargs: Passed to the base class's `push_to_hub`.

        Returns:
            The result of the base class's `push_to_hub`.
        """
        return super().push_to_hub(repo_id, private=private is not False, **kwargs)  # type: ignore[misc]

    def save_pretrained(self, *args: Any, **kwargs: Any) -> Any:
        """Save to a directory. With `push_to_hub`, a new repository is private unless `private` is `False`.

        Args:
            *args: Passed to the base class's `save_pretrained`.
            **kwargs: Passed to the base class's `save_pretrained`. An explicit `visibility` overrides the default.

        Returns:
            The result of the base class's `save_pretrained`.
        """
        if kwargs.get("push_to_hub") and "visibility" not in kwargs:
            kwargs["private"] = kwargs.get("private") is not False
        return super().save_pretrained(*args, **kwargs)  # type: ignore[misc]
