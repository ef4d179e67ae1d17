"""The tasks of a launch, and when they run."""

from pypto.timing.timeline import PIPES, Lane, PipeSpans, Timeline
from pypto.timing.topology import BlockInfo, Topology

__all__ = ["PIPES", "BlockInfo", "Lane", "PipeSpans", "Timeline", "Topology"]
