"""The names and numbers of Huawei's debug files."""

from pypto.chips import Chip, get_chip

PROGRAM = "program.json"
STATIC_TOPOLOGY = "topo.json"
TOPOLOGY = "dyn_topo.txt"
PROFILE = "tilefwk_L1_prof_data.json"
SWIMLANE = "merged_swimlane.json"
FILES = (PROGRAM, STATIC_TOPOLOGY, TOPOLOGY, PROFILE, SWIMLANE)

SIMULATOR_FOLDER = "CostModelSimulationOutput"
SIMULATOR_PROFILE = "_simulate.swim.json"
SIMULATOR_TICKS_PER_US = 1800

OLD_COLUMNS = (
    *("seqNo", "taskId", "rootIndex", "rootHash", "opmagic"),
    *("leafIndex", "leafHash", "coreType", "psgId"),
)
NEW_COLUMNS = (*OLD_COLUMNS, "wrapId", "staticSuccCount")

# A task id is `instance << CALL_BITS | call`.
CALL_BITS, INSTANCE_BITS = 16, 10
OLD_CALL_BITS, OLD_INSTANCE_BITS = 20, 11
FIRST_OPMAGIC = 10_000

CORE_TYPES = {"vector": 0, "cube": 1, "other": 4}
LANE_TYPES = {"vector": "AIV", "cube": "AIC", "scheduler": "AI-CPU"}
FLOW_LEAD_US = 0.0001
"""How long before its producer ends a dependency's arrow starts."""


def ticks_per_us(chip: Chip | None) -> int:
    return (chip or get_chip("DAV_2201")).counter_mhz
