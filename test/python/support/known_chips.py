"""Every chip, oldest first. test_compile.py checks the list against the compiler's."""

CHIPS = ["sm_70", "sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_90a", "sm_100a", "sm_120a"]
