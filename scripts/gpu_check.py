"""The body of gpu-check.sh: build, check, benchmark, and report each result as it comes."""

import argparse
import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from gpu_report import Report

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))
FILES = [
    "tests/gpu/test_first_run.py",
    "tests/gpu/test_gpu_kernels.py",
    "tests/cli/test_exact_resume.py",
    "tests/cli/test_memory_promise.py",
    "tests/cli/test_any_layout.py",
    "tests/cli/test_speed.py",
    "tests/cli/test_tasks.py::test_every_command_works_on_a_run",
]
# The checks that tell the most, by parts of their names, in the order in which they start. The rest
# of FILES follows the benchmark for as long as there is time.
FIRST = [
    "test_stopping_anywhere_changes_no_bit[{gpus}-bf16]",
    "test_stopping_anywhere_changes_no_bit[1-fp16]",
    "test_signals_and_kills_change_no_bit",
    "test_first_run.py",
    "test_gpu_kernels.py",
    "test_a_real_model_on_image_files_resumes_exactly[mobilenetv3_large_100-fp16]",
    "test_a_run_resumes_within_one_percent_of_its_fresh_peak[None-",
    "test_the_plan_is_within_five_percent[resnet18-bf16-",
    "test_begun_on_four_and_finished_on_one_equals_three[optimizer.name=sgd]",
    "test_recorded_passes_and_a_pinned_snapshot_resume_exactly",
    "test_every_command_works_on_a_run",
    "test_no_rank_holds_a_context_on_anothers_gpu",
    "test_the_stages_add_up_to_the_steps",
    "test_the_extra_memory_is_planned",
    "test_a_loss_scale_that_backed_off_skips_the_same_steps[2]",
]
USUAL_SECONDS = 9 * 60
LONGEST_COUNTED_BUILD = 3 * 60
BENCHMARK_SECONDS = 200  # Up to torch.compile, which gets what is left.
SECONDS_TO_CLEAN_UP = 10


class Ending(NamedTuple):
    code: int | None  # None if time ran out.
    text: str
    seconds: float


class Checker:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.start = time.monotonic()
        self.deadline: float = self.start + 60 * (args.minutes or math.inf)
        self.report = Report(args.report)
        # A host's visible memory may grow with use, so it does not limit the build here.
        jobs = {"CMAKE_BUILD_PARALLEL_LEVEL": str(CORES)}
        self.environment = jobs | os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        self.pytest = [sys.executable, "-m", "pytest", "--long", "-q", "-p", "no:cacheprovider"]

    def seconds_left(self, keep: float = 0) -> float:
        return self.deadline - time.monotonic() - keep - SECONDS_TO_CLEAN_UP

    def give_up(self, *_: object) -> None:
        self.deadline = 0

    def run(
        self,
        command: list[str],
        keep: float = 0,
        seconds: float = 3600,
        on_line: Callable[[str], object] = len,
    ) -> Ending:
        """Runs a command until `keep` seconds are left, and passes on each line as it comes."""
        start, text, passed_on = time.monotonic(), "", 0
        with (
            tempfile.NamedTemporaryFile(dir=self.folder) as log,
            open(log.name, errors="replace") as reader,
        ):
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            while True:
                code = process.poll()
                text += reader.read()
                whole = text.rfind("\n") + 1
                for line in text[passed_on:whole].splitlines():
                    on_line(line)
                passed_on = whole
                is_late = self.seconds_left(keep) <= 0 or time.monotonic() > start + seconds
                if code is not None or is_late:
                    break
                time.sleep(0.05)
            # pytest ends the runs that it started when it is interrupted.
            for ending in (signal.SIGINT, signal.SIGKILL):
                if process.poll() is None:
                    os.killpg(process.pid, ending)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(SECONDS_TO_CLEAN_UP / 3)
        return Ending(code, text, time.monotonic() - start)

    def step(
        self, name: str, command: list[str], shows: bool = True, seconds: float = 3600
    ) -> Ending:
        """Runs a command and reports its result. Without `shows`, only a failure is quoted."""
        ending = self.run(command, seconds=seconds)
        text = ending.text + "\nIt ran out of time." * (ending.code is None)
        outcome = "passed" if ending.code == 0 else "failed"
        self.report.result(outcome, name, ending.seconds, text * (shows or ending.code != 0))
        return ending

    def test(self, name: str, keep: float) -> None:
        code = None
        if self.seconds_left(keep) > 0:
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                flags = ["--tb=short", "-rsP", f"--basetemp={scratch}/tests"]
                code, text, seconds = self.run([*self.pytest, *flags, name], keep)
        if code is None:
            self.report.not_run.append(name)
            return
        lines = text.splitlines()
        if code != 0:
            self.report.result("failed", name, seconds, text)
        elif reasons := [line.split(": ", 1)[-1] for line in lines if line.startswith("SKIPPED")]:
            self.report.result("skipped", name, text=reasons[0])
        else:
            figures = [line for line in lines if line.startswith("measured: ")]
            self.report.result("passed", name, seconds, "\n".join(figures))

    def tests(self, title: str, names: list[str], keep: float = 0) -> None:
        self.report.write(f"\n## {title}\n")
        # A test has up to four ranks, and each takes a context of its own on the GPU.
        with ThreadPoolExecutor(self.args.jobs) as pool:
            list(pool.map(lambda name: self.test(name, keep), names))

    def collect(self, name: str, selection: list[str]) -> list[str]:
        """A file that fails to load is a failure, but costs none of the other files' tests."""
        command = [*self.pytest, "--collect-only", "--continue-on-collection-errors"]
        files = [entry.split("::")[0] for entry in FILES]
        lines = self.step(name, [*command, *files, *selection], shows=False).text.splitlines()
        return [line for line in lines if line.startswith(tuple(FILES)) and ".py::" in line]

    def choose_first(self, names: list[str], gpus: int) -> list[str]:
        first: list[str] = []
        for part in FIRST:
            found = [name for name in names if part.format(gpus=gpus) in name]
            if not found:
                self.report.result("failed", part, text="No test has this name.")
            first += found
        return first

    def benchmark(self, program: str, mebibytes: int) -> None:
        self.report.write("\n## Speed against timm\n")
        # ViT-B/16 needs about 100 MiB for an image.
        batch = 256 if mebibytes > 38_000 else 64 if mebibytes > 10_000 else 8
        flags = ["--device=cuda", f"--precision={self.args.precision}", f"--batch={batch}"]
        python = self.args.peer_python
        needs = "import timm, torch; assert torch.cuda.is_available()"
        if self.run([python, "-c", needs]).code not in (0, None):
            self.report.result("skipped", "timm", text=f"{python} lacks timm or CUDA.")
            python, flags = sys.executable, [*flags, "--no-peer"]
        command = [python, "benchmarks/speed.py", f"--cairn={program}", "--quick", *flags]

        def keep_figures(line: str) -> None:
            if re.search(r"samples/s$|\(\S+ to \S+\)  ", line):
                self.report.figure(line)

        code, text, seconds = self.run([*command, "resnet50", "vit"], on_line=keep_figures)
        self.report.write("")
        if code is None and "torch.compile follows" in text and " nan " not in text:
            code = 0
            self.report.not_run.append(
                "the benchmark's torch.compile, which --benchmark has time for"
            )
        text += "\nIt ran out of time." * (code is None)
        self.report.result(
            "passed" if code == 0 else "failed", "benchmark", seconds, text * (code != 0)
        )

    def time_the_sums(self, program: str, gpus: int) -> None:
        self.report.write("\n## The ordered sum against the all-reduce\n")
        command = [sys.executable, "benchmarks/any_layout.py", f"--cairn={program}"]
        command += [f"--ranks={gpus}", f"--precision={self.args.precision}", "--micro-batch=64"]
        self.step("both sums", [*command, "--rounds=1", "--steps=20", "--repeats=1"], seconds=60)

    def describe_host(self) -> int:
        """Returns the MiB of the smallest GPU."""
        self.step("memory", ["sh", "-c", "free -h; df -h /dev/shm"])
        if self.args.stand_in:
            return 0
        fields = "index,name,compute_cap,memory.total,memory.used,driver_version"
        cards = self.step(
            "nvidia-smi", ["env", "nvidia-smi", f"--query-gpu={fields}", "--format=csv"]
        )
        return min(map(int, re.findall(r"(\d+) MiB, \d+ MiB", cards.text)), default=0)

    def find_program(self) -> str | None:
        if self.args.program:
            return str(self.args.program)
        stand_in = self.args.stand_in
        built = self.step(
            "build", ["scripts/build.sh", "--stand-in" if stand_in else "cuda"], shows=False
        )
        return built.text.splitlines()[-1] + "_standin" * stand_in if built.code == 0 else None

    def count_gpus(self, program: str) -> int:
        settings = ["--set=device=cuda", f"--set=train.precision={self.args.precision}"]
        doctor = self.step("cairn doctor", ["env", program, "doctor", *settings], seconds=120)
        found = re.search(r"^cuda: (\d+) ", doctor.text, re.MULTILINE)
        if not found:
            self.report.result("failed", "finding a GPU", text="Nothing more can be checked.")
        return int(found[1]) if found else 0

    def check(self, selection: list[str]) -> None:
        stand_in = self.args.stand_in
        self.report.write(
            f"# Cairn on {'the stand-in, which is no GPU' if stand_in else 'a GPU host'}"
        )
        self.report.write(f"\n{time.strftime('%F %T %Z')}, {CORES} cores\n\n## The host\n")
        mebibytes = self.describe_host()
        program = self.find_program()
        if program is None:
            return
        if not (self.args.minutes or self.args.all or stand_in):
            # A small host, or one that must first install its packages, takes longer.
            start = max(self.start, time.monotonic() - LONGEST_COUNTED_BUILD)
            self.deadline = min(self.deadline, start + USUAL_SECONDS)
        gpus = self.count_gpus(program)
        if gpus == 0:
            return
        self.environment |= {"CAIRN": program, "CAIRN_TEST_GPUS": str(gpus)}
        names = self.collect("collecting the tests", [])
        first = self.choose_first(names, gpus)
        rest = [name for name in names if name not in first]
        if selection or self.args.benchmark:
            first, rest = self.collect("selecting tests", selection) if selection else [], []
        # The stand-in computes on the CPU, so its speed would say nothing.
        times = not stand_in and (self.args.benchmark or not selection)

        self.tests("The most telling checks", first, keep=BENCHMARK_SECONDS * times)
        if late := self.report.not_run:
            text = f"Time ran out before {len(late)} of them, such as {late[0]}."
            self.report.result("failed", "the most telling checks", text=text)
        if times and gpus > 1:
            self.time_the_sums(program, gpus)
        if times:
            self.benchmark(program, mebibytes)
        if stand_in and not self.args.all:
            self.report.not_run += rest
        elif rest:
            self.tests("Further checks, for as long as there is time", rest)


def main() -> int:
    parser = argparse.ArgumentParser(prog="gpu-check.sh", allow_abbrev=False)
    parser.add_argument("--stand-in", action="store_true", help="use the stand-in accelerator")
    parser.add_argument("--report", type=Path, default=ROOT / "build/gpu-check.md")
    parser.add_argument("--program", type=os.path.abspath, help="check this one, and build none")
    parser.add_argument("--minutes", type=float, help="the time for everything; 9 by default")
    parser.add_argument("--all", action="store_true", help="run every check, however long it takes")
    parser.add_argument(
        "--benchmark", action="store_true", help="run only that, and any tests that -k selects"
    )
    parser.add_argument(
        "--jobs", type=int, default=min(max(CORES // 2, 2), 8), help="tests at once"
    )
    parser.add_argument("--peer-python", required=True, help=argparse.SUPPRESS)
    parser.add_argument("--precision", required=True, help=argparse.SUPPRESS)
    args, selection = parser.parse_known_args()
    if args.stand_in and args.benchmark:
        parser.error("--benchmark needs a GPU, and the stand-in is none")
    with tempfile.TemporaryDirectory() as folder:
        checker = Checker(args, Path(folder))
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, checker.give_up)
        try:
            checker.check(selection)
        except Exception:
            checker.report.result("failed", "gpu-check.sh itself", text=traceback.format_exc())
    checker.report.finish(time.monotonic() - checker.start)
    return 1 if checker.report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
