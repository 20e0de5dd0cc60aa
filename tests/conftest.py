import contextlib
import os
import shutil
import signal

import pytest

pytest.register_assert_rewrite("harness")

from forking import ForkServer  # noqa: E402

from harness import (  # noqa: E402
    BAD_DISK,
    CAIRN,
    FORK_SERVER,
    ON_STANDIN,
    STANDIN,
    Project,
    skip_for_want_of,
)

# Much of the tests' time goes to loading LibTorch, which is faster in huge pages.
os.environ["GLIBC_TUNABLES"] = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("hugetlb=1", "top_pad=8388608", "tcache_count=1000", "arena_max=1")
)
# There are more processes than cores. A thread that spins, as OpenMP's and Gloo's do, would use up
# the time of the thread that it waits for.
os.environ["OMP_WAIT_POLICY"] = "passive"
with contextlib.suppress(OSError):
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
# Under nohup, the programs that the tests start would ignore it too.
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the long campaigns")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "long(but=()): needs --long, except for the cases whose ids are in `but`"
    )


def pytest_collection_finish(session):
    """By now the tests' imports have set their variables, which the servers must start with."""
    # Forks share their addresses, so the long tests start every process anew.
    if FORK_SERVER.exists() and (ON_STANDIN or not session.config.getoption("--long")):
        for program in map(str, (CAIRN, STANDIN, BAD_DISK)):
            Project.fork_servers[program] = ForkServer(program, FORK_SERVER)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--long"):
        return
    left_out = []
    for item in items:
        marker = item.get_closest_marker("long")
        case = item.callspec.id if hasattr(item, "callspec") else None
        if marker and case not in marker.kwargs.get("but", ()):
            left_out.append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """Refuses an id in `but` that names no case, which would quietly leave the test out."""
    made = yield
    items = [item for item in made if hasattr(item, "callspec")] if isinstance(made, list) else []
    marker = items and items[0].get_closest_marker("long")
    if marker:
        unknown = set(marker.kwargs.get("but", ())) - {item.callspec.id for item in items}
        assert not unknown, f"{items[0].originalname} has no case {unknown}"
    return made


@pytest.fixture
def default_malloc(monkeypatch):
    """For tests of the host's memory, which must see what a user's process does."""
    monkeypatch.delenv("GLIBC_TUNABLES")


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    if not shutil.which("minio"):
        skip_for_want_of("minio")
    from local_bucket import Minio

    server = Minio(tmp_path_factory.mktemp("minio"))
    yield server
    server.close()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    made = Project(tmp_path)
    yield made
    made.end_processes()


@pytest.fixture
def bucket(project, minio, monkeypatch):
    from buckets import Bucket, manuals_policy

    from local_bucket import FaultyProxy

    made = Bucket(project, minio, FaultyProxy(minio.port))
    (project.path / "tmp").mkdir()
    variables = made.proxy.environment | minio.keys_limited_to(manuals_policy(made.name))
    for name, value in (variables | {"TMPDIR": str(project.path / "tmp")}).items():
        monkeypatch.setenv(name, value)
    yield made
    made.proxy.close()
