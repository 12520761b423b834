"""What a tool keeps from one call to the next."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def state_folder(name: str) -> Path:
    """In the thread's /tmp, which is always checkpointed. The workspace may be a host folder that threads share."""
    folder = Path(tempfile.gettempdir(), ".chemistry", name)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """A reader, or a checkpoint that another call makes meanwhile, finds the old contents or all of the new."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("xb") as file:
            yield file
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
