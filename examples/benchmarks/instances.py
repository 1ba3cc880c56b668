"""The 36 perishable inventory instances, with reference results.

Instances 1 to 24 are those of Marcante (2023). "c" marks the cheaper purchase cost of Pakiman, Nadarajah,
Soheili and Lin (Management Science 71(4), 2025).

In 3-D and 5-D ``cost`` is the optimum, by value iteration on two grids, extrapolated. In 10-D it is the
cost of a small network trained through a simulator, so the optimum is no higher. The gaps, in percent, are
from Table VII of the thesis (PSMD, FALP) and Table 4 of Pakiman et al. (self-guided ALP).
"""

from typing import NamedTuple

import skalp


class ReferenceResult(NamedTuple):
    cost: float
    uncertainty: float
    psmd_gap: float | None
    falp_gap: float | None
    self_guided_gap: float | None


REFERENCE_RESULTS = {
    "1": ReferenceResult(2048.71, 0.02, 0.5, 0.1, None),
    "2": ReferenceResult(2048.63, 0.02, 6.1, 5.9, None),
    "3": ReferenceResult(2127.57, 0.02, 0.3, 0.2, None),
    "4": ReferenceResult(2126.91, 0.02, 0.5, 0.2, None),
    "5": ReferenceResult(2069.67, 0.02, 0.5, 0.2, None),
    "6": ReferenceResult(2069.56, 0.02, 1.9, 1.7, None),
    "7": ReferenceResult(11229.47, 0.1, 0.6, 0.2, None),
    "8": ReferenceResult(11229.22, 0.1, 5.9, 5.6, None),
    "9": ReferenceResult(11621.15, 0.1, 0.4, 0.3, None),
    "10": ReferenceResult(11618.88, 0.1, 2.2, 1.5, None),
    "11": ReferenceResult(11324.78, 0.1, 0.8, 0.3, None),
    "12": ReferenceResult(11324.43, 0.1, 1.5, 1.5, None),
    "13": ReferenceResult(2109.90, 0.2, 18.8, None, None),
    "14": ReferenceResult(1810.35, 0.2, 22.4, None, None),
    "15": ReferenceResult(2101.78, 0.2, 17.3, None, None),
    "16": ReferenceResult(1863.26, 0.2, 14.7, None, None),
    "17": ReferenceResult(2210.45, 0.2, 17.2, None, None),
    "18": ReferenceResult(1904.84, 0.2, 18.0, None, None),
    "19": ReferenceResult(1709.90, 1.05, 14.1, None, None),
    "20": ReferenceResult(1530.54, 0.69, 6.7, None, None),
    "21": ReferenceResult(1704.23, 0.99, 12.0, None, None),
    "22": ReferenceResult(1550.88, 0.63, 9.6, None, None),
    "23": ReferenceResult(1935.89, 1.17, 16.5, None, None),
    "24": ReferenceResult(1721.61, 0.75, 10.4, None, None),
    "13c": ReferenceResult(1286.32, 0.2, None, 19.6, None),
    "14c": ReferenceResult(1070.31, 0.2, None, 21.0, None),
    "15c": ReferenceResult(1254.94, 0.2, None, 15.6, None),
    "16c": ReferenceResult(1099.43, 0.2, None, 12.1, None),
    "17c": ReferenceResult(1383.73, 0.2, None, 15.9, None),
    "18c": ReferenceResult(1159.51, 0.2, None, 16.1, None),
    "19c": ReferenceResult(1171.80, 0.81, None, 13.0, 7.4),
    "20c": ReferenceResult(1030.02, 0.54, None, 6.1, 4.8),
    "21c": ReferenceResult(1160.34, 0.72, None, 11.4, 7.1),
    "22c": ReferenceResult(1043.54, 0.45, None, 7.0, 5.1),
    "23c": ReferenceResult(1400.78, 0.96, None, 14.5, 8.1),
    "24c": ReferenceResult(1221.82, 0.60, None, 9.1, 6.5),
}


def create_instance(name, **overrides):
    number = int(name.rstrip("c"))
    if name.endswith("c"):
        lead_time = skalp.PerishableInventory.instance(number).lead_time
        overrides = {"purchase_cost": 10 * 0.95 ** (2 - lead_time), **overrides}
    return skalp.PerishableInventory.instance(number, **overrides)
