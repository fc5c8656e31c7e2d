import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference():
    """The folder of outside measurements, which the project may not redistribute."""
    default = Path(__file__).parents[2] / "shared" / "reference"
    folder = Path(os.environ.get("FLAPENV_REFERENCE", default))
    if not folder.is_dir():
        pytest.skip(f"no reference data at {folder}: set FLAPENV_REFERENCE")
    return folder
