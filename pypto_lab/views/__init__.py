"""What each view draws, as pure functions of a Run. The drawing itself is in `static/`."""

from typing import Any

Json = dict[str, Any]
"""Plain data, in which NumPy arrays may appear."""
