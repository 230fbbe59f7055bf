"""Where tests find their data. Tests that need SHARED_DIRECTORY skip if it is absent."""

from pathlib import Path

PROJECT_DIRECTORY = Path(__file__).parents[2]
DATA_DIRECTORY = PROJECT_DIRECTORY / "tests" / "data"
SHARED_DIRECTORY = PROJECT_DIRECTORY.parent / "shared"
