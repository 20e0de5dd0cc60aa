"""One launcher of a chaos campaign, and what it has printed."""

import contextlib
import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path


class ChaosError(Exception):
    pass


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise ChaosError(f"waited two minutes for {what}")
        time.sleep(0.02)


class Job:
    def __init__(
        self,
        command: list[str],
        log: Path,
        ranks: int,
        restarts: int,
        env: dict[str, str],
        more_flags: list[str],
    ) -> None:
        self.log, self.rank_count, self.restarts_left = log, ranks, restarts
        self.attempts = 1
        flags = ["run", f"--nproc-per-node={ranks}", f"--max-restarts={restarts}", *more_flags]
        with log.open("w") as output:
            self.process = subprocess.Popen(
                [command[0], *flags, *command[1:]],
                cwd=log.parent,
                env=env,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def is_running(self) -> bool:
        return self.process.poll() is None

    def ranks(self) -> list[int]:
        """The live processes of the launcher's group, other than the launcher."""
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                state, _, group = stat.read_text().rsplit(")")[-1].split()[:3]
                if state != "Z" and int(group) == self.process.pid != int(stat.parent.name):
                    found.append(int(stat.parent.name))
        return sorted(found)

    def wait_while_running(self, condition: Callable[[], object], what: str) -> None:
        wait_for(lambda: not self.is_running() or condition(), what)
        if not self.is_running():
            raise ChaosError(f"the job ended with {self.process.returncode} before {what}")

    def output(self) -> str:
        """That of the current attempt."""
        return self.log.read_text().split("restarting from")[self.attempts - 1]

    def steps(self) -> list[int]:
        """Those that the current attempt has made."""
        return [int(step) for step in re.findall(r" step (\d+)/\d+  loss ", self.output())]

    def expect_end(self, *codes: int) -> None:
        wait_for(lambda: not self.is_running(), "the launcher to end")
        if self.process.returncode not in codes:
            raise ChaosError(f"the launcher ended with {self.process.returncode}, not {codes}")
        wait_for(lambda: not self.ranks(), "the ranks to end")

    def finish(self) -> None:
        self.process.wait()
        self.expect_end(0)

    def expect_failure(self, blame: str) -> list[int]:
        """Returns the steps of the attempt that failed."""
        if self.restarts_left == 0:
            self.expect_end(1)
        else:
            self.wait_while_running(
                lambda: self.log.read_text().count("restarting from") == self.attempts, "a restart"
            )
        if self.output().count(blame) != 1:
            raise ChaosError(f'the error does not say "{blame}"')
        steps = self.steps()
        self.restarts_left -= 1
        self.attempts += 1
        return steps
