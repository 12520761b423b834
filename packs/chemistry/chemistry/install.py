"""Fetches model weights. `holdfast tools install` runs this on the host, after pip."""

from collections.abc import Callable
from functools import partial

from . import embeddings, weights
from .tool import ToolError, models_folder


def install(extras: list[str]) -> str:
    """One failure does not stop the other downloads, and what is there already is not fetched again."""
    steps: dict[str, Callable[[], None]] = {"local document search": embeddings.fetch_local_model}
    steps |= {f"the extra {extra}": partial(weights.fetch, extra) for extra in extras}
    failures = []
    for purpose, fetch in steps.items():
        try:
            fetch()
        except Exception as error:  # Each library's client has errors of its own.
            failures.append(f"No weights for {purpose}: {' '.join(str(error).split())[:500]}")
    if failures:
        raise ToolError("\n".join([*failures, "All else is installed and usable. Run the command again to retry."]))
    return f"The model weights are in {models_folder()}.\n"
