"""Resolution of input columns to roles: text, label, domain and language."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from hf_dann.errors import InputError

ROLES = ("text", "label", "domain", "language")


def normalize_column_name(name: str) -> str:
    """Return a comparison key that ignores case and separators, so that "Review Text" matches "review_text"."""
    return re.sub(r"[\s_\-\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold())


def format_list(values: Iterable[str], most: int = 12, width: int = 40) -> str:
    """Format `values` for a message, truncated to `most` items of `width` characters."""
    items = [repr(value if len(value) <= width else value[:width] + "...") for value in values]
    suffix = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + suffix if items else "none"


def find_unused_name(name: str, used_names: Iterable[str]) -> str:
    """Return the first of `name`, `name_2`, `name_3`, ... that is not in `used_names`."""
    used_names, candidate, suffix = set(used_names), name, 1
    while candidate in used_names:
        suffix += 1
        candidate = f"{name}_{suffix}"
    return candidate


@dataclass(frozen=True)
class Columns:
    """The user-specified column name of each role. None defaults to the name of the role."""

    text: str | None = None
    label: str | None = None
    domain: str | None = None
    language: str | None = None
    labels_optional: bool = False
    extra_text_columns: tuple[str, ...] = ()
    """Additional columns that are concatenated to the text column."""

    @classmethod
    def from_arguments(
        cls,
        text: str | Sequence[str] | None,
        label: str | None,
        domain: str | None,
        language: str | None,
        labels_optional: bool,
    ) -> "Columns":
        """Create an instance from the arguments of `load_table`, where `text` may be a sequence of names."""
        first_name, *other_names = [text] if isinstance(text, str) else text or [""]
        return cls(first_name or None, label, domain, language, labels_optional, tuple(other_names))

    def get_name(self, role: str) -> str:
        """Return the column name of `role`."""
        return getattr(self, role) or role

    @cached_property
    def keys(self) -> set[str]:
        """The normalized names of all columns that have a role."""
        return set(map(normalize_column_name, (*map(self.get_name, ROLES), *self.extra_text_columns)))

    def is_text(self, name: str) -> bool:
        """Return whether `name` matches the text column."""
        return normalize_column_name(name) == normalize_column_name(self.get_name("text"))

    def format_missing_error(self, role: str, expected_name: str, column_names: Sequence[str], source_name: str) -> str:
        """Format the error message for a missing column."""
        return (
            f"{source_name} has no column {expected_name!r}. Its columns: {format_list(column_names)}. "
            f"Name the one that holds the {role} with --{role}-column ({role}_column= in Python)."
        )

    def match(self, role: str, requested_name: str | None, column_names: Sequence[str], source_name: str) -> str | None:
        """Return the column that matches `requested_name`, which defaults to `role`, or None if there is none.

        Raises:
            InputError: Several columns match, or a required column is missing.
        """
        if requested_name in column_names:
            return requested_name
        matches = [
            name
            for name in column_names
            if normalize_column_name(name) == normalize_column_name(requested_name or role)
        ]
        if role == "label" and not requested_name and not matches:
            matches = [name for name in column_names if normalize_column_name(name) == "labels"]
        if len(matches) > 1:
            raise InputError(
                f"{source_name}: columns {format_list(matches)} could each hold the {role}. "
                f"Name one with --{role}-column."
            )
        if not matches and (role == "text" or (requested_name and not (role == "label" and self.labels_optional))):
            raise InputError(self.format_missing_error(role, requested_name or role, column_names, source_name))
        return matches[0] if matches else None

    def resolve_roles(self, column_names: Sequence[str], source_name: str) -> dict[str, str]:
        """Map each role that is present in `column_names` to its column."""
        matches = {role: self.match(role, getattr(self, role), column_names, source_name) for role in ROLES}
        return {role: name for role, name in matches.items() if name is not None}
