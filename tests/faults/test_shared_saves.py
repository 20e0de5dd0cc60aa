"""The ranks write, upload and read a large checkpoint together."""

import os
import signal
import threading

import pytest
import xxhash

from harness import ENDLESS, assert_same_run, free_port, ranks_of, skip_for_want_of, wait_until
from local_bucket import FaultyProxy

# Its 107 MiB of state are worth three ranks.
LARGE = ["model.width=160", "optimizer.name=adamw", "optimizer.lr=1e-3", "data.image_size=8"]
LARGE += [*ENDLESS, "train.global_batch=6", "train.micro_batch=2", "log.tensorboard=false"]
LARGE += ["--resume"]
SHARDED = "memory.shard_state=true"


def until(step):
    return [*LARGE, f"--stop-at-step={step}"]


def start_ranks(project, words, prefixes):
    """Starts each rank by hand, behind its own words of a command line."""
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    group |= {"WORLD_SIZE": str(len(prefixes)), "LOCAL_WORLD_SIZE": str(len(prefixes))}
    return [
        project.start(
            *prefix,
            project.program,
            *words,
            program="env",
            env=group | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
        )
        for rank, prefix in enumerate(prefixes)
    ]


def train_by_hand(project, name, words, prefixes):
    ranks = start_ranks(project, project.train_words(name, *words), prefixes)
    results = [project.finish(rank) for rank in ranks]
    return results[0]


@pytest.mark.parametrize("state", ["whole", "sharded"])
@pytest.mark.long(but=["whole"])
def test_each_rank_writes_and_reads_a_share_of_the_same_files(project, state):
    words = [SHARDED] * (state == "sharded")
    first = project.train("run", *until(1), *words, ranks=3)
    assert first.column("writers", "checkpoint") == [3]
    snapshots = [e["snapshot_bytes"] for e in first.events("memory") if e["phase"] == "save"]
    # One tensor is half of the model, and in a sharded state its owner has all that goes with it.
    assert max(snapshots) < (0.55 if words else 0.4) * first.column("bytes", "checkpoint")[0]
    run = project.train("run", *until(2), *words, ranks=3)
    assert "read by 3 ranks" in run.stdout
    unbroken = project.train("unbroken", *until(2))
    assert_same_run(run, unbroken)
    assert run.manifest()["files"] == unbroken.manifest()["files"]
    assert {path.name for path in run.checkpoint().iterdir()} == {
        "manifest.json",
        *run.manifest()["files"],
    }

    scoring = ["eval", run.path, "--data=val-images-idx3-ubyte.gz", "--json"]
    together = project.cairn("run", "--nproc-per-node", 3, *scoring)
    assert together.stdout == project.cairn(*scoring).stdout

    # The checksum is as the manual says.
    record = run.manifest()["files"]["model.safetensors"]
    contents, size = (run.checkpoint() / "model.safetensors").read_bytes(), record["block_bytes"]
    blocks = (contents[start : start + size] for start in range(0, len(contents), size))
    assert (
        xxhash.xxh3_64_hexdigest("".join(map(xxhash.xxh3_64_hexdigest, blocks))) == record["xxh3"]
    )

    with (run.checkpoint() / "optimizer.safetensors").open("r+b") as file:
        file.seek(-5, os.SEEK_END)
        file.write(b"\x55\xaa")
    again = project.train("run", *until(2), *words, ranks=3)
    assert "optimizer.safetensors does not match its checksum" in again.stderr
    assert_same_run(again, unbroken)


@pytest.mark.long
def test_the_share_of_a_rank_that_does_not_see_the_folder_goes_through_rank_0(project):
    if os.geteuid() != 0:
        skip_for_want_of("root")
    (project.path / "disk").mkdir()
    hiding = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none disk && exec "$@"', "sh"]
    train_by_hand(project, "disk/run", until(1), [[], hiding, []])
    resumed = train_by_hand(project, "disk/run", until(2), [[], hiding, []])
    assert "read by 2 ranks" in resumed.stdout
    run = project.folder("disk/run")
    assert run.column("writers", "checkpoint")[-1] == 2
    assert_same_run(run, project.train("unbroken", *until(2)))


@pytest.mark.parametrize("fault", ["0-SIGKILL", "2-SIGKILL", "2-SIGSTOP"])
@pytest.mark.long(but=["2-SIGKILL"])
def test_a_rank_that_is_lost_during_a_stops_save_costs_no_step(project, fault):
    victim, how = fault.split("-")
    launcher = project.start_training("run", *LARGE, ranks=3, until_step=1)
    run, ranks = project.folder("run"), ranks_of(launcher)
    launcher.terminate()
    wait_until(lambda: list(run.path.glob("checkpoints/.partial-step-*")), "the save")
    os.kill(ranks[int(victim)], getattr(signal, how))
    project.wait(launcher)
    assert run.steps() == run.column("step")[-1:]
    project.cairn("verify", run.checkpoint())


@pytest.mark.parametrize("third", ["answers", "refuses", "hangs"])
@pytest.mark.long(but=["answers"])
def test_each_rank_takes_parts_to_a_bucket_unless_its_link_is_bad(project, bucket, third):
    proxies = [bucket.proxy, FaultyProxy(bucket.minio.port), FaultyProxy(bucket.minio.port)]
    over = threading.Event()
    if third != "answers":
        proxies[2].rule = lambda method, path: (
            "deny" if "partNumber" in path and (third == "refuses" or over.wait()) else None
        )
    links = [[f"AWS_ENDPOINT_URL=http://127.0.0.1:{proxy.server_port}"] for proxy in proxies]
    train_by_hand(project, bucket.url, until(1), links)
    over.set()
    size = bucket.copy().column("bytes", "checkpoint")[0]
    sent = [proxy.relayed_bytes for proxy in proxies]
    assert [part > size / 8 for part in sent] == [True, True, third == "answers"]
    if third == "answers":
        train_by_hand(project, bucket.url, until(2), links)
        assert all(
            p.relayed_bytes - before > size / 2 for p, before in zip(proxies, sent, strict=True)
        )
        assert_same_run(bucket.copy(), project.train("unbroken", *until(2)))
    project.cairn("verify", bucket.url)
    for proxy in proxies[1:]:
        proxy.close()
