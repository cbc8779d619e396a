"""Writing results to a file, and reading them back."""

import os
import pickle
import shutil
import uuid
from pathlib import Path
from typing import Any, BinaryIO

# Protocol 5 reads on every supported Python.
PROTOCOL = 5


def write(value: object, target: str | os.PathLike[str] | BinaryIO) -> None:
    """Pickle `value`. A file at the path is either replaced whole or left as it was."""
    content = pickle.dumps(value, PROTOCOL)
    if not isinstance(target, str | os.PathLike):
        target.write(content)
        return
    path = Path(target).resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {target}: there is no folder {path.parent}.")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read(source: str | os.PathLike[str] | BinaryIO) -> Any:
    """Unpickle a file."""
    content = Path(source).read_bytes() if isinstance(source, str | os.PathLike) else source.read()
    try:
        return pickle.loads(content)
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(f"{source} is damaged, or was not written by save().") from error
