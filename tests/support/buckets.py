"""A run folder in MinIO, for a user who has exactly the manual's policy."""

import itertools
import re

from harness import ROOT, wait_until
from local_bucket import BUCKET

names = (f"run {number}+é" for number in itertools.count())


def manuals_policy(prefix):
    text = re.search(r"```json\n(.*?)```", (ROOT / "docs/checkpoints.md").read_text(), re.DOTALL)[1]
    return text.replace("my-bucket", BUCKET).replace("pets", prefix)


def read_until(process, text, stream="stderr"):
    while text not in (line := getattr(process, stream).readline()):
        assert line, f'no line has "{text}"'


class Bucket:
    """One run folder in the bucket."""

    def __init__(self, project, minio, proxy):
        self.project, self.minio, self.proxy = project, minio, proxy
        self.name = next(names)
        self.url = f"s3://{BUCKET}/{self.name}"

    def train(self, *words, **options):
        return self.project.train(self.url, *words, **options)

    def start(self, *words, ranks=None, **options):
        """Returns once the bucket has a checkpoint."""
        command = self.project.train_words(self.url, "log.every_steps=1000", *words, ranks=ranks)
        process = self.project.start(*command, **options)
        wait_until(lambda: self.steps() or process.poll() is not None, "an upload")
        assert process.poll() is None, process.communicate()
        return process

    def steps(self):
        keys = "\n".join(self.minio.keys(f"{self.name}/checkpoints/"))
        return sorted(map(int, re.findall(r"step-(\d+)/manifest.json", keys)))

    def copy(self):
        self.minio.download(self.name, self.project.path / "copy")
        return self.project.folder("copy")
