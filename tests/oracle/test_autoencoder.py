"""The autoencoder against PyTorch and PCA, and frames from HDF5 files as h5py writes them."""

import csv
import json

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tasks import predict, set_task
from torch.nn import functional

from harness import ROOT, assert_same_run, fashion
from reference import noise

SHORT = ["data.val=null", "train.global_batch=6", "--stop-at-step", 3]


@pytest.fixture(autouse=True)
def _task(project):
    set_task(project, "autoencoder")


def grey_frames(count, width=13, height=10):
    return np.random.default_rng(0).integers(0, 256, (count, height, width), np.uint8)


def write_h5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **options)


def write_pngs(folder, frames):
    folder.mkdir(parents=True)
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(folder / f"{index:03}.png")


def in_pytorch(weights, frames, depth):
    """The latents and the reconstructions."""

    def norm(x, stage):
        names = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{stage}.bn.{name}"] for name in names)).relu()

    x, sizes = frames, []
    for stage in (f"encoder.stages.{i}" for i in range(depth)):
        sizes.append(x.shape[2:])
        x = norm(functional.conv2d(x, weights[f"{stage}.conv.weight"], None, 2, 1), stage)
    latents = functional.linear(
        x.flatten(1), weights["encoder.fc.weight"], weights["encoder.fc.bias"]
    )
    x = (
        functional.linear(latents, weights["decoder.fc.weight"], weights["decoder.fc.bias"])
        .relu()
        .view(x.shape)
    )
    for stage in (f"decoder.stages.{i}" for i in range(depth)):
        more = [1 - side % 2 for side in sizes.pop()]
        x = functional.conv_transpose2d(
            x, weights[f"{stage}.conv.weight"], weights.get(f"{stage}.conv.bias"), 2, 1, more
        )
        x = norm(x, stage) if sizes else x.sigmoid()
    return latents, x


@pytest.mark.parametrize(
    ("mode", "size", "downsample", "shape", "depth"),
    [
        ("L", (782, 582), 2, (391, 291), 6),
        ("RGB", (37, 22), 1, (37, 22), 3),
        ("RGB", (9, 31), 4, (3, 8), 1),
    ],
)
def test_scores_latents_and_the_picture_are_pytorchs(project, mode, size, downsample, shape, depth):
    images = [
        noise(5, 4, seed).resize(size, Image.Resampling.BICUBIC).convert(mode) for seed in range(8)
    ]
    write_pngs(project.path / "frames", map(np.array, images))
    data = f"data={{train: frames, val: frames, downsample: {downsample}}}"
    run = project.train(
        "run", data, "train={epochs: 4, global_batch: 4, micro_batch: 3}", "optimizer.lr=0.02"
    )
    assert run.manifest()["config"]["model"]["depth"] == depth
    small = np.stack(
        [np.atleast_3d(image.resize(shape, Image.Resampling.BILINEAR)) for image in images]
    )
    frames = torch.from_numpy(small).permute(0, 3, 1, 2) / 255
    latents, rebuilt = in_pytorch(load_file(run.checkpoint() / "model.safetensors"), frames, depth)

    scores, mse = run.events("eval")[-1], (rebuilt - frames).square().mean().item()
    assert scores["mse"] == scores["loss"] == pytest.approx(mse, rel=1e-4)
    assert scores["psnr"] == pytest.approx(10 * np.log10(1 / mse), abs=1e-3)
    ours = torch.tensor([answer["latent"] for answer in predict(project, "run", "frames")])
    torch.testing.assert_close(ours, latents, rtol=1e-4, atol=1e-4)

    sheet = np.array(Image.open(run.path / "validation/step-00000008.png")).astype(float)
    for index, pair in enumerate(255 * torch.cat([frames, rebuilt], 3).permute(0, 2, 3, 1).numpy()):
        top, left = index // 4 * (shape[1] + 2), index % 4 * (2 * shape[0] + 2)
        assert abs(sheet[top : top + shape[1], left : left + 2 * shape[0]] - pair).max() < 0.51


@pytest.mark.long
def test_it_beats_pca_with_as_many_latents(project):
    words = [
        "-c",
        "configs/autoencoder.yaml",
        "--set=train.epochs=4",
        "--set=threads=1",
        f"--output={project.path}/run",
    ]
    project.cairn("train", *words, cwd=ROOT)
    train, test = (
        np.frombuffer(b"".join(fashion(*split)[0]), np.uint8).reshape(-1, 784) / 255
        for split in (("train", 6000), ("t10k", 1000))
    )
    mean = train.mean(0)
    axes = np.linalg.eigh(np.cov(train.T))[1][:, -16:]
    pca = np.square(((test - mean) @ axes @ axes.T + mean).clip(0, 1) - test).mean()
    print(f"PCA's MSE is {pca:.5f}")
    assert project.folder("run").column("mse", "eval")[-1] < 0.9 * pca


@pytest.mark.long
@pytest.mark.usefixtures("default_malloc")
def test_large_frames_in_long_trials_train_under_2_gib(project):
    with h5py.File(project.path / "video.h5", "w") as file:
        # Of 45 GB, only the first frames are written. The rest read as grey.
        for name, count in {"long/trial_0": 100_000, "long/trial_1": 3, "short/trial_0": 5}.items():
            trial = file.create_dataset(
                name, (count, 1, 582, 782), np.uint8, chunks=(1, 1, 582, 782), fillvalue=90
            )
            trial[:3, 0] = grey_frames(3, 782, 582)
    settings = [
        "data={train: video.h5/long, val: video.h5/short}",
        "model={width: auto, latent: auto}",
        "memory.limit=2GiB",
        "train={global_batch: 48, micro_batch: auto}",
        "threads=2",
    ]
    run = project.train("run", *settings, "--stop-at-step", 1)
    assert "100003 training and 5 validation images, 782x582 pixels, grey" in run.stdout
    assert 4 < run.manifest()["layout"]["micro_batch"] < 48
    assert run.column("skipped") == [False]
    assert not run.events("micro_batch")
    assert run.peak() <= 2 << 30
    assert max(run.column("host_peak_bytes", "memory")) < 2.5 * (1 << 30)


@pytest.mark.long
@pytest.mark.usefixtures("default_malloc")
def test_the_picture_of_very_large_frames_has_fewer_of_them(project):
    write_pngs(project.path / "frames", grey_frames(8))
    data = "data={train: frames, val: frames, frame_size: [4096, 2160], prefetch: 1}"
    run = project.train(
        "run",
        data,
        "model={width: 1, latent: 1}",
        "train={epochs: 1, global_batch: 5, micro_batch: 1}",
        "ema.decay=null",
    )
    assert Image.open(run.path / "validation/step-00000001.png").size == (2 * 4096, 2160)


def test_every_layout_of_frames_trains_as_a_folder_of_them_does(project):
    frames = grey_frames(20)
    write_pngs(project.path / "folder/any/depth", frames)
    expected = project.train("folder.run", "data.train=folder", *SHORT)
    trials = {
        "trial_1": frames[:1],
        "trial_2": frames[1:1],
        "trial_9": frames[1:14],
        "trial_10": frames[14:],
    }
    variants = {
        "plain.h5": ({"frames": frames, "times": np.arange(20.0), "note": "text"}, {}),
        "zipped.hdf5": ({"a/b": frames[..., None]}, {"compression": "gzip", "shuffle": True}),
        "floats.h5": ({"x": (frames / 255)[:, None]}, {}),
        "deep.h5": ({"x": (frames.astype(int) * 257).astype(">u2")}, {}),
        "wide.dat": ({"x": frames.astype(np.int64)}, {}),
        "trials.h5": (
            {f"images/{name}": trial[:, None] for name, trial in trials.items()}
            | {"neural/trial_1": np.ones((5, 9))},
            {},
        ),
        "nested.h5": ({f"{name}/video": trial for name, trial in trials.items()}, {}),
        "named.h5/días": (
            {"días/lunes": frames[:7], "días/martes": frames[7:], "masks/lunes": frames},
            {},
        ),
    }
    for number, (name, (arrays, options)) in enumerate(variants.items()):
        write_h5(project.path / name.split("/")[0], arrays, **options)
        assert_same_run(
            project.train(f"run{number}", f"data.train={name}", "data.workers=3", *SHORT), expected
        )
    write_h5(project.path / "levels.h5", {"x": frames.astype(np.float32)})
    assert (
        "but data.white_level makes the range 0 to 1"
        in project.train("levels", "data.train=levels.h5", *SHORT, code=2).stderr
    )
    assert_same_run(
        project.train("levels", "data.train=levels.h5", "data.white_level=255", *SHORT), expected
    )


def test_colour_frames_may_have_their_channels_first_or_last(project):
    frames = np.stack([noise(13, 10, seed) for seed in range(20)])
    write_pngs(project.path / "folder", frames)
    write_h5(project.path / "video.h5", {"last": frames, "first": frames.transpose(0, 3, 1, 2)})
    expected = project.train("folder.run", "data.train=folder", *SHORT, ranks=2)
    assert "13x10 pixels, colour" in expected.stdout
    for name in ("first", "last"):
        assert_same_run(
            project.train(name, f"data.train=video.h5/{name}", *SHORT, ranks=2), expected
        )


@pytest.mark.parametrize(
    ("arrays", "within", "options", "message"),
    [
        (
            {"train": grey_frames(9), "val": grey_frames(9)},
            "",
            {},
            "name one: bad.h5/train, bad.h5/val",
        ),
        (
            {"images/t1": grey_frames(9), "images/t2": grey_frames(9)},
            "/imgs",
            {},
            "name one: bad.h5/images",
        ),
        ({"x": np.ones((9, 9))}, "", {}, "has no array of frames"),
        ({"x": np.ones((9, 20, 8, 8))}, "", {}, "bad.h5/x has the shape [9,20,8,8]"),
        ({"x": grey_frames(0)}, "", {}, "has no frames"),
        ({"x": np.zeros((9, 64, 64))}, "", {"compression": "lzf"}, 'compressed with "lzf"'),
        ({"x": np.full((9, 8, 8), np.nan)}, "", {}, "bad.h5/x[0]: it has the value nan"),
    ],
)
def test_a_file_that_is_no_set_of_frames_is_explained(project, arrays, within, options, message):
    write_h5(project.path / "bad.h5", arrays, **options)
    assert message in project.train("run", f"data.train=bad.h5{within}", *SHORT, code=2).stderr


def test_damage_to_a_file_is_named(project):
    path = project.path / "video.h5"
    write_h5(path, {"x": grey_frames(20)}, chunks=(1, 10, 13), compression="gzip")
    project.train("run", "data.train=video.h5", *SHORT)
    with h5py.File(path) as file:
        offset = file["x"].id.get_chunk_info(7).byte_offset
    damaged = bytearray(path.read_bytes())
    damaged[offset + 20] ^= 1
    path.write_bytes(damaged)
    assert (
        "data.train: 20 samples"
        in project.train("run", "data.train=video.h5", *SHORT, "--resume", code=2).stderr
    )
    report = json.loads(
        project.cairn("data", "check", path, "--set=task=autoencoder", "--json", code=2).stdout
    )
    assert [problem.split(": ")[0] for problem in report["train"]["bad"]] == [
        f"cannot decode {path}/x[7]"
    ]
    path.write_bytes(damaged[:-100])
    assert (
        f"cannot read {path} as HDF5: truncated"
        in project.train("cut", "data.train=video.h5", *SHORT, code=2).stderr
    )


def test_predict_writes_a_row_of_latents_for_each_frame(project):
    frames = grey_frames(9)
    write_h5(project.path / "video.h5", {"images/t1": frames[:2], "images/t2": frames[2:]})
    project.train("run", "data.train=video.h5", *SHORT)
    odd = '=1,"2".png'
    Image.fromarray(frames[3]).save(project.path / odd)
    project.cairn("predict", "run", "video.h5", "absent.png", odd, "video.h5/images/t1", code=2)
    head, *rows = csv.reader((project.path / "latents.csv").read_text().splitlines())
    assert head == ["path", *(f"z{i}" for i in range(6))]
    names = [
        f"video.h5/images/t{trial}[{i}]" for trial, count in ((1, 2), (2, 7)) for i in range(count)
    ]
    assert [row[0] for row in rows] == [*names, f"./{odd}", *names[:2]]
    assert rows[9][1:] == rows[3][1:] != rows[4][1:]
    assert np.float32(rows[9][1:]).tolist() == predict(project, "run", odd)[0]["latent"]

    before = (project.path / "video.h5").read_bytes()
    assert "ends in .csv" in project.cairn("predict", "run", odd, "-o", "video.h5", code=2).stderr
    assert (project.path / "video.h5").read_bytes() == before


def test_frames_that_change_under_a_run_end_it(project):
    with h5py.File(project.path / "video.h5", "w") as file:
        file["frames"] = np.zeros((48, 16, 16), np.uint8)
    (project.path / "run.yaml").write_text(
        "task: autoencoder\nmodel: {name: conv_autoencoder}\ndata: {train: video.h5}\n"
        "train: {epochs: 100000, global_batch: 8}\n"
    )
    process = project.start_training("run")
    with open(project.path / "video.h5", "ab") as file:
        file.write(bytes(8))
    assert "video.h5 has changed since" in project.finish(process, code=2).stderr
