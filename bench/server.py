"""The one server in which heap and warm are measured, and the databases in it."""

from __future__ import annotations

import itertools
import os
import platform
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench.workload import Profile
from harness.cluster import Cluster, ClusterError, Settings

_IN_MEMORY = {
    "shared_buffers": "2GB",
    "max_wal_size": "20GB",
    "checkpoint_timeout": "1d",
    "fsync": "off",
    "synchronous_commit": "off",
}
SETTINGS: dict[Profile, dict[str, str]] = {
    # Page images would depend on the length of a round: without them, WAL is the records alone.
    Profile.CACHED: {**_IN_MEMORY, "full_page_writes": "off", "autovacuum_naptime": "2s"},
    Profile.BEYOND_CACHE: {
        "debug_io_direct": "data",
        "shared_buffers": "80MB",
        "max_wal_size": "1GB",
        "fsync": "on",
        "synchronous_commit": "on",
        "full_page_writes": "on",
        "autovacuum_naptime": "2s",
    },
    Profile.COLD: {
        **_IN_MEMORY,
        "debug_io_direct": "data",
        "shared_buffers": "32MB",
        "full_page_writes": "on",
        "shared_preload_libraries": "pg_stat_statements",
    },
    Profile.DEMO: {**_IN_MEMORY, "shared_buffers": "1GB", "full_page_writes": "on"},
    Profile.INSTRUCTIONS: {**_IN_MEMORY, "shared_buffers": "128MB", "full_page_writes": "off"},
    Profile.SHAPES: {
        **_IN_MEMORY,
        "shared_buffers": "256MB",
        "full_page_writes": "on",
        "max_parallel_maintenance_workers": "0",
        "random_page_cost": "1.1",
        "timezone": "UTC",
    },
}
_ALWAYS = {
    "autovacuum": "off",  # Until a case asks for it.
    "client_min_messages": "error",
    "jit": "off",
    "log_checkpoints": "on",  # They are counted in the log.
    "max_parallel_workers_per_gather": "0",
}


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    processor = model[1] if model else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {processor}, {memory:.0f} GiB of memory"


class Server:
    def __init__(self, cluster: Cluster, profile: Profile, *, with_extension: bool) -> None:
        self.cluster = cluster
        self.with_extension = with_extension
        self._templates: dict[str, str] = {}
        self._names = (f"table_{n}" for n in itertools.count())
        self._start(profile)
        if with_extension:
            cluster.psql("CREATE EXTENSION warm_am", "template1")
        cluster.psql("CREATE EXTENSION pg_prewarm", "template1")

    def _start(self, profile: Profile) -> None:
        self.profile = profile
        self.settings = dict(SETTINGS[profile])
        self.notes: list[str] = []
        if "debug_io_direct" in self.settings and (why := self._why_no_direct_io()):
            del self.settings["debug_io_direct"]
            self.notes.append(f"{why}, so the operating system still caches the table.")
        self.cluster.settings.clear()
        self.cluster.restart({**_ALWAYS, **self.settings})
        self.control = self.cluster.connect()

    def _why_no_direct_io(self) -> str:
        if self.cluster.installation.major < 16:
            return "PostgreSQL 15 has no debug_io_direct"
        try:
            os.close(os.open(self.cluster.logfile, os.O_RDONLY | os.O_DIRECT))
        except OSError:
            return "The file system of TMPDIR has no direct I/O"
        return ""

    def use(self, profile: Profile) -> None:
        if profile is not self.profile:
            self.control.close()
            self._start(profile)

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """For work that is not measured, which a cold server would take hours over."""
        profile = self.profile
        self.use(Profile.CACHED if profile is Profile.COLD else profile)
        yield
        self.use(profile)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.control.close()
        self.cluster.stop()
        try:
            yield
        finally:
            self.control = self.cluster.start().connect()

    @contextmanager
    def restarted(self, settings: Settings, launcher: Sequence[str]) -> Iterator[None]:
        """With further settings, and under a program such as valgrind."""
        usual = dict(self.cluster.settings)
        with self.stopped():
            self.cluster.launcher = launcher
            try:
                self.cluster.start(settings)
                yield
            finally:
                self.cluster.stop()
                self.cluster.launcher, self.cluster.settings = (), usual

    def version(self) -> str:
        number = self.control.value("SHOW server_version").split()[0]
        assertions = self.control.value("SHOW debug_assertions") == "on"
        return f"PostgreSQL {number}{' with assertions' * assertions}"

    def set_autovacuum(self, enabled: bool) -> None:
        value = "on" if enabled else "off"
        if self.cluster.settings["autovacuum"] != value:
            self.cluster.reload({"autovacuum": value})

    def load(self, script: str) -> str:
        """The name of a database in which the script has run, now or earlier."""
        if script not in self._templates:
            name = next(self._names)
            self.control.run(f"CREATE DATABASE {name} STRATEGY file_copy")
            # With its counters zeroed, autovacuum leaves the database as it is.
            reset = "SELECT pg_stat_force_next_flush(); SELECT pg_stat_reset();"
            self.cluster.psql(f"SET maintenance_work_mem = '256MB'; {script} {reset}", name)
            self._templates[script] = name
        return self._templates[script]

    def unload_all_but(self, scripts: Collection[str]) -> None:
        for script in self._templates.keys() - scripts:
            self.control.run(f"DROP DATABASE {self._templates.pop(script)}")

    @contextmanager
    def copy_of(self, template: str) -> Iterator[str]:
        """A fresh copy, made at a checkpoint. Dropping it ends any autovacuum that it caused."""
        self.control.run(f"CREATE DATABASE run TEMPLATE {template} STRATEGY file_copy")
        yield "run"
        self.control.run("DROP DATABASE run WITH (FORCE)")


@contextmanager
def throwaway_server(profile: Profile, *, with_extension: bool = True) -> Iterator[Server]:
    """A new server of the installation that PG_CONFIG names."""
    cluster = Cluster()
    try:
        if with_extension and not cluster.installation.has_extension("warm_am"):
            raise ClusterError(
                f"warm_am is not installed for {cluster.installation.pg_config}:"
                " use `make bench` or `make demo`, or set PG_CONFIG"
            )
        server = Server(cluster, profile, with_extension=with_extension)
        try:
            yield server
        finally:
            server.control.close()
    finally:
        cluster.destroy()


@contextmanager
def held_snapshot(cluster: Cluster, dbname: str) -> Iterator[None]:
    with cluster.connect(dbname) as session:
        session.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        yield
