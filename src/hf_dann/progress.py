"""Progress bars on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm
from transformers.utils.logging import set_tqdm_hook


def create_progress_bar(description: str, total: int, unit: str, enabled: bool, initial: int = 0) -> tqdm:
    """Create a progress bar with an ETA. If stderr is not a terminal, it refreshes every 10 seconds."""
    interval_seconds = 0.2 if sys.stderr.isatty() else 10
    return tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=unit == "token",
        mininterval=interval_seconds,
        smoothing=0.05,
        disable=not enabled,
    )


@contextmanager
def hide_transformers_bars() -> Iterator[None]:
    """Disable the progress bars of transformers for loading and saving weights. Download bars remain enabled."""
    previous_hook = set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(previous_hook)
