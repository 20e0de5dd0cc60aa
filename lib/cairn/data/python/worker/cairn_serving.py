"""Answers Cairn's requests. One process imports the user's file, and all others are its forks."""

import contextlib
import ctypes
import fcntl
import gc
import hashlib
import os
import random
import signal
import stat
import sys
import time
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from cairn_batches import Batches
from cairn_channel import Channel, Message, Refusal
from cairn_importing import import_file
from cairn_metrics import Metric, read_batches
from cairn_pairs import Pairs, class_names, listed_labels
from cairn_seeding import Seeder
from cairn_tables import hash_tables

PR_SET_PDEATHSIG = 1


def find(reference: Message) -> Any:
    module = import_file(reference["file"])
    if not hasattr(module, reference["name"]):
        raise Refusal(
            "is not defined once its file is imported; define it at the top level, before any "
            'call of cairn.train and outside `if __name__ == "__main__"`'
        )
    return getattr(module, reference["name"])


def reopen_files() -> None:
    """Forks share the position in an open file, so two workers would read each other's bytes."""
    for number in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            is_read_only = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
            if is_read_only and stat.S_ISREG(os.fstat(number).st_mode):
                own = os.open(f"/proc/self/fd/{number}", os.O_RDONLY)
                os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, number, inheritable=False)
                os.close(own)


def users_traceback(error: BaseException) -> str:
    trace = traceback.TracebackException.from_exception(error)
    trace.stack[:] = [frame for frame in trace.stack if not frame.filename.startswith("<")]
    return "".join(trace.format()).rstrip().encode(errors="replace").decode()


class Server:
    """Each method that takes a request is one that Cairn may ask for."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.descriptors: list[int] = []

    def serve(self) -> None:
        while received := self.channel.receive():
            request, self.descriptors = received
            try:
                answer = getattr(self, request["call"])(request)
            except Refusal as problem:
                answer = {"refusal": str(problem)}
            except BaseException as error:
                may_pass = isinstance(error, OSError | MemoryError)
                answer = {
                    "traceback": users_traceback(error),
                    "may_pass": may_pass and not isinstance(error, FileNotFoundError),
                }
            sys.stdout.flush()
            self.channel.send(answer)

    def load_file(self, request: Message) -> Message:
        # A split or a shuffle at the top of the file, or in a constructor, is then always the same.
        Seeder().seed(request["seed"])
        import_file(request["file"])
        return {"source": hashlib.sha256(Path(request["file"]).read_bytes()).hexdigest()}

    def fork(self, _: Message) -> Message:
        gc.freeze()  # A collection would make each fork copy every page with an object.
        parent, state = os.getpid(), random.getstate()
        if child := os.fork():
            for number in self.descriptors:
                os.close(number)
            return {"pid": child}
        try:
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(signal.SIGKILL))
            random.setstate(state)  # Python seeds it anew in a fork.
            reopen_files()
            self.channel.close()
            self.channel = Channel(*self.descriptors)
            if os.getppid() == parent:
                self.serve()
        finally:
            os._exit(0)

    def end(self, request: Message) -> Message:
        os.kill(request["pid"], signal.SIGKILL)
        for _ in range(1000):  # A process that hangs in a read may never end.
            ended, status = os.waitpid(request["pid"], os.WNOHANG)
            if ended:
                return {"status": status}
            time.sleep(0.001)
        return {"status": int(signal.SIGKILL)}

    def open_dataset(self, request: Message) -> Message:
        dataset = find(request["dataset"])
        if isinstance(dataset, type) or not isinstance(dataset, torch.utils.data.Dataset):
            dataset = dataset() if callable(dataset) else dataset
        if isinstance(dataset, torch.utils.data.DataLoader):
            raise Refusal("is a DataLoader; return its dataset, since Cairn makes the batches")
        is_map = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
        if isinstance(dataset, torch.utils.data.IterableDataset) or (
            isinstance(dataset, Iterable) and not is_map
        ):
            raise Refusal(
                "is an IterableDataset or another stream, whose samples have no index, so Cairn "
                "could neither seed them nor find its place again on a resume; give it "
                "__len__ and __getitem__ in a map-style Dataset"
            )
        if not is_map:
            raise Refusal(f"gives a {type(dataset).__name__}, which lacks __len__ or __getitem__")
        collate = request["collate"] and find(request["collate"])
        self.dataset = dataset
        self.form: Any = Batches(request, collate) if request["inputs"] else Pairs(request)
        self.seeder = Seeder(dataset, collate)
        return {
            "size": len(dataset),
            "classes": class_names(dataset),
            "tables": hash_tables(dataset),
        }

    def load(self, request: Message) -> Message:
        items = []
        for index, key in zip(request["indices"], request["keys"], strict=True):
            self.channel.begin_sample(index)
            self.seeder.seed(key)
            items.append(self.form.convert(self.dataset[index]))
        self.channel.begin_sample(-1)
        self.seeder.seed(request["batch_key"])
        answer: Message = self.form.hand_over(items, self.channel)
        return answer

    def list_labels(self, _: Message) -> Message:
        return {"targets": listed_labels(self.dataset)}

    def measure_memory(self, _: Message) -> Message:
        lines = map(str.split, Path("/proc/self/smaps_rollup").read_text().splitlines()[1:])
        sizes = {words[0]: 1024 * int(words[1]) for words in lines}
        return {"all": sizes["Anonymous:"], "own": sizes["Private_Dirty:"]}

    def open_metric(self, request: Message) -> Message:
        self.metric = Metric(find(request["metric"]), request)
        self.seeder = Seeder(self.metric.metric)
        return self.metric.describe()

    def score(self, request: Message) -> Message:
        self.seeder.seed(0)
        # As text, because JSON has no NaN.
        return {"value": repr(self.metric.score(read_batches(self.channel, request["sizes"])))}


def main(link: int, memory: int) -> None:
    torch.set_num_threads(1)
    Server(Channel(link, memory)).serve()
    os._exit(0)
