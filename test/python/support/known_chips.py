"""Every chip, oldest first. test_compile.py checks the list against the compiler's."""

import re

import qgemm

ALL_CHIPS = [
    *("sm_70", "sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_90a"),
    *("sm_100f", "sm_100a", "sm_103a", "sm_110a", "sm_120f", "sm_120a", "sm_121a"),
]
# These have no instruction that the other chip lacks.
RELATIVES = {
    "sm_87": "sm_86",
    **dict.fromkeys(["sm_100f", "sm_103a", "sm_110a"], "sm_100a"),
    **dict.fromkeys(["sm_120f", "sm_121a"], "sm_120a"),
}
CHIPS = [chip for chip in ALL_CHIPS if chip not in RELATIVES]


def number(chip):
    return int(re.search(r"\d+", chip)[0])


def gpu_runs(chip):
    own = qgemm.gpu_chip()
    if chip.endswith("a"):
        return chip == own
    is_related = not chip.endswith("f") or number(chip) // 10 == number(own) // 10
    return is_related and number(chip) <= number(own)
