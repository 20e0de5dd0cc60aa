#!/usr/bin/env python3
"""Run clang-tidy on every C++ source, except those that passed with the same contents before."""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE_FOLDERS = [ROOT / "lib", ROOT / "apps", ROOT / "tests", ROOT / "examples"]


def with_headers(source: Path) -> list[Path]:
    """The source and all of the project's headers that it reaches."""
    found = [source]
    for path in found:
        for name in re.findall(r'^#include "(.+?)"', path.read_text(), re.MULTILINE):
            for folder in (path.parent, *SOURCE_FOLDERS):
                if (folder / name).is_file() and folder / name not in found:
                    found.append(folder / name)
    return found


def passes(source: Path, build: Path, settings: str, cache: Path) -> bool:
    digest = hashlib.sha256(settings.encode())
    for path in with_headers(source):
        digest.update(path.read_bytes())
    stamp = cache / digest.hexdigest()
    if stamp.exists():
        return True
    command = ["clang-tidy", "--quiet", "-p", str(build), str(source)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", type=Path, nargs="+", help="configured with CAIRN_UNITY=OFF")
    parser.add_argument("--cache", type=Path, required=True)
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)

    common = subprocess.check_output(["clang-tidy", "--version"], text=True)
    common += (ROOT / ".clang-tidy").read_text()
    jobs: dict[Path, tuple[Path, str]] = {}
    for build in args.builds:
        toolchain = (build / ".toolchain").read_text()
        for entry in json.loads((build / "compile_commands.json").read_text()):
            settings = (common + toolchain + entry["command"]).replace(str(ROOT), "")
            jobs.setdefault(Path(entry["file"]), (build, settings))
    unbuilt = {path for folder in SOURCE_FOLDERS for path in folder.rglob("*.cpp")} - set(jobs)
    if unbuilt:
        sys.exit(f"no build compiles {', '.join(map(str, sorted(unbuilt)))}")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda source: passes(source, *jobs[source], args.cache), jobs))
    print(f"clang-tidy: findings in {results.count(False)} of {len(results)} files")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
