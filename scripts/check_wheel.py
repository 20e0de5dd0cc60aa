#!/usr/bin/env python3
"""Check by auditwheel's policies that a wheel runs on every system that its tag names.

The command `auditwheel show` cannot do that, since it takes the wheel's own libstdc++ for the
system's.
"""

import sys
import zipfile
from pathlib import Path

from auditwheel.wheel_abi import analyze_wheel_abi

OF_TORCH = frozenset({"libtorch*", "libc10*", "libcudart*", "libnv*"})


def problems_of(wheel: Path) -> list[str]:
    found = analyze_wheel_abi(
        None, None, wheel, OF_TORCH, disable_isa_ext_check=False, allow_graft=False
    )
    promised = found.policies.get_policy_by_name(wheel.stem.split("-")[-1])
    with zipfile.ZipFile(wheel) as archive:
        own = {Path(name).name for name in archive.namelist()}
    from_system = {name: used for name, used in found.versioned_symbols.items() if name not in own}
    reached = {
        "symbols": found.policies.versioned_symbols_policy(from_system),
        "instructions": found.machine_policy,
        "forbidden symbols": found.blacklist_policy,
    }
    problems = [f"its {what} need {one.name}" for what, one in reached.items() if one < promised]
    return problems + [f"it lacks {name}" for name in found.external_refs[promised.name].libs]


if __name__ == "__main__":
    if problems := problems_of(Path(sys.argv[1])):
        sys.exit(f"error: {sys.argv[1]}: {'; '.join(problems)}")
    print(f"{sys.argv[1]} suits its tag")
