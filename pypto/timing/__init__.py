"""The tasks of a launch, and when they run."""

from pypto.timing.build import build_topology
from pypto.timing.inputs import FrozenArguments, capture_inputs, needed_buffers
from pypto.timing.instances import TASK_LIMIT, TooManyTasks
from pypto.timing.simulator import estimate, pipe_spans
from pypto.timing.timeline import PIPES, Lane, PipeSpans, Timeline
from pypto.timing.topology import BlockInfo, Topology

__all__ = [
    "PIPES",
    "TASK_LIMIT",
    "BlockInfo",
    "FrozenArguments",
    "Lane",
    "PipeSpans",
    "Timeline",
    "TooManyTasks",
    "Topology",
    "build_topology",
    "capture_inputs",
    "estimate",
    "needed_buffers",
    "pipe_spans",
]
