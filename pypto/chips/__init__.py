"""Targets as data."""

from pypto.chips.catalogue import CHIPS, get_chip
from pypto.chips.chip import Chip, Figure

__all__ = ["CHIPS", "Chip", "Figure", "get_chip"]
