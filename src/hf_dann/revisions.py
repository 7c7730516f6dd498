"""Parse `ID@REVISION`, and resolve a revision of a Hub repository to a commit hash."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from huggingface_hub import HfApi, constants
from huggingface_hub.errors import RevisionNotFoundError
from huggingface_hub.file_download import REGEX_COMMIT_HASH, repo_folder_name

from hf_dann.errors import InputError
from hf_dann.files import PathLike

PINNED_COMMITS = {
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    "sentence-transformers/LaBSE": "836121a0533e5664b21c7aacc5d22951f2b8b25b",
}
REVISION_SPEC = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)@(.+)", re.ASCII)
RESOLVE_TIMEOUT_SECONDS = 10

logger = logging.getLogger(__name__)
_resolved_commits: ContextVar[dict[tuple[str, str], str]] = ContextVar("resolved_commits")


def split_revision(spec: PathLike, revision: str | None = None) -> tuple[str, str | None]:
    """Split `ID@REVISION` into the id and the revision. An existing path is never split.

    Args:
        spec: A path, a Hub id, or `ID@REVISION`.
        revision: A revision that was passed separately.

    Returns:
        The path or Hub id, and the revision if there is one.

    Raises:
        InputError: If `spec` and `revision` name different revisions.
    """
    name = os.path.expanduser(spec)  # noqa: PTH111 (it may be a Hub id)
    if Path(name).exists() or not (match := REVISION_SPEC.fullmatch(name)):
        return name, revision
    if revision not in (None, match[2]):
        raise InputError(f"{name} names the revision {match[2]!r}, but revision is {revision!r}. Pass only one.")
    return match[1], match[2]


@contextmanager
def reuse_revisions() -> Iterator[None]:
    """Resolve each revision only once in this block, so that a run loads and records the same commit."""
    token = _resolved_commits.set(_resolved_commits.get({}))
    try:
        yield
    finally:
        _resolved_commits.reset(token)


def resolve_commit(
    repo_id: str,
    revision: str | None = None,
    *,
    token: str | bool | None = None,
    cache_dir: PathLike | None = None,
    local_files_only: bool = False,
) -> str:
    """Resolve a revision with at most one request. If that fails, return the commit that it last resolved to.

    The client's `resolve_revision` has no timeout, and does not use the cache after HTTP 429.

    Args:
        repo_id: The Hub id.
        revision: A branch, tag or commit hash. The default is the pinned commit of a default encoder, or else `main`.
        token: The access token.
        cache_dir: The Hub cache directory.
        local_files_only: Whether to use only the cache.

    Returns:
        The full commit hash.

    Raises:
        OSError: If the revision does not exist, or is neither available from the Hub nor cached.
    """
    revision = revision or PINNED_COMMITS.get(repo_id, constants.DEFAULT_REVISION)
    if REGEX_COMMIT_HASH.fullmatch(revision):
        return revision
    resolved = _resolved_commits.get({})
    if (repo_id, revision) in resolved:
        return resolved[repo_id, revision]
    cache_directory = Path(cache_dir or constants.HF_HUB_CACHE).expanduser()
    ref_file = cache_directory / repo_folder_name(repo_id=repo_id, repo_type="model") / "refs" / revision
    commit = ref_file.read_text(encoding="ascii").strip() if ref_file.is_file() else None
    if not local_files_only and not constants.HF_HUB_OFFLINE:
        try:
            latest_commit = (
                HfApi(token=token).model_info(repo_id, revision=revision, timeout=RESOLVE_TIMEOUT_SECONDS).sha
            )
        except Exception as error:  # the client's transports have no exception class in common
            if not commit or isinstance(error, RevisionNotFoundError):
                raise
            logger.warning("The Hub did not resolve %s@%s. Using the cached commit %s.", repo_id, revision, commit)
        else:
            if latest_commit and latest_commit != commit:
                commit = latest_commit
                with suppress(OSError):  # the cache may be read-only
                    ref_file.parent.mkdir(parents=True, exist_ok=True)
                    ref_file.write_text(commit, encoding="ascii")
    if not commit:
        raise FileNotFoundError(f"Revision {revision!r} is not cached, and downloads are disabled.")
    resolved[repo_id, revision] = commit
    return commit
