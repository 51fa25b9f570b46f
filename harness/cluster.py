"""A throwaway PostgreSQL cluster that listens on a private Unix socket only.

    with Cluster(settings={"autovacuum": "off"}, checksums=True) as primary:
        primary.psql("CREATE EXTENSION warm_am")
        with primary.standby() as standby:
            primary.wait_for_replay(standby)
            assert standby.psql("SELECT pg_is_in_recovery()") == "t"

Entering the block runs initdb and starts the server; leaving it stops the server and removes
every file. The server refuses to run as root, so root runs all programs as `nobody`: they can
read the installation and `Cluster.root`, but perhaps not the checkout. Hand them files with
`Cluster.write` and `Cluster.copy`.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psycopg2

from harness.installation import Installation
from harness.session import Session

Settings = Mapping[str, object]

SUPERUSER = "postgres"
PORT = 5432  # Only part of the socket's name: each cluster has a directory of its own.
DEADLINE = 180.0
_STOP_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}


class ClusterError(RuntimeError):
    """A program failed, or the server did not reach the state that was waited for."""


def wait_until(condition: Callable[[], object], what: str, timeout: float = DEADLINE) -> None:
    """Poll until `condition` returns something true."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise ClusterError(f"timed out after {timeout:.0f} s waiting for {what}")
        time.sleep(0.05)


def _process_state(pid: int) -> tuple[str, int]:
    """The state letter and the parent of a process; "X" if it is gone."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
        return fields[0], int(fields[1])
    except (OSError, IndexError):
        return "X", 0


def _exit_on_sigterm() -> None:
    """Make SIGTERM unwind the stack, so that clusters are removed."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if in_main_thread and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))


class Cluster:
    """One data directory and its server. `settings` override the defaults, such as fsync=off."""

    def __init__(
        self,
        pg_config: str | Path | None = None,
        *,
        settings: Settings | None = None,
        checksums: bool = False,
        initdb_args: Sequence[str] = (),
    ) -> None:
        # libpq, here and in our programs, must reach this cluster and no other.
        for name in [name for name in os.environ if name.startswith("PG") and name != "PG_CONFIG"]:
            del os.environ[name]
        self.installation = Installation(pg_config)
        self.settings: dict[str, object] = {"fsync": "off", **(settings or {})}
        # A program and its arguments, such as valgrind's, under which `start` runs the server.
        self.launcher: Sequence[str] = ()
        self.port = PORT
        self.user = SUPERUSER
        self._checksums = checksums
        self._initdb_args = list(initdb_args)
        self._owner = pwd.getpwnam("nobody") if os.geteuid() == 0 else None
        self._postmaster: subprocess.Popen[str] | None = None
        self.root = Path(tempfile.mkdtemp(prefix="warm-"))
        self.host = str(self.root)
        self.datadir = self.root / "data"
        self.logfile = self.root / "server.log"
        atexit.register(self.destroy)
        _exit_on_sigterm()
        self.own(self.root)
        self.write(self.logfile.name, "")

    def __enter__(self) -> Cluster:
        try:
            return self if self.running else self.start()
        except BaseException:
            self.destroy()
            raise

    def __exit__(self, *_exception: object) -> None:
        self.destroy()

    # Files

    def own(self, path: Path) -> Path:
        """Give a file or a tree to the user that the server runs as."""
        if self._owner is not None:
            for entry in (path, *path.rglob("*")):
                os.chown(entry, self._owner.pw_uid, self._owner.pw_gid, follow_symlinks=False)
        return path

    def write(self, name: str, text: str) -> Path:
        """Write a file under `root` that the cluster's programs can read."""
        (self.root / name).write_text(text, encoding="utf-8")
        return self.own(self.root / name)

    def mkdir(self, name: str) -> Path:
        """Make a directory under `root` that the cluster's programs can write to."""
        (self.root / name).mkdir(mode=0o700, exist_ok=True)
        return self.own(self.root / name)

    def copy(self, source: Path, name: str) -> Path:
        """Copy a tree to `root`/`name`, for the cluster's programs."""
        shutil.copytree(source, self.root / name, dirs_exist_ok=True)
        return self.own(self.root / name)

    def log(self, offset: int = 0) -> str:
        """The server's log, from a byte offset such as an earlier `log_size()`."""
        return self.logfile.read_bytes()[offset:].decode(errors="replace")

    def log_size(self) -> int:
        return self.logfile.stat().st_size

    # Programs

    def dsn(self, dbname: str = "postgres") -> str:
        return f"host={self.host} port={self.port} user={self.user} dbname={dbname}"

    def env(self, dbname: str = "postgres") -> dict[str, str]:
        """An environment in which libpq reaches this cluster."""
        env = dict(os.environ)
        env.pop("RUST_BACKTRACE", None)  # It would add a backtrace to every error's detail.
        env.update(PGHOST=self.host, PGPORT=str(self.port), PGUSER=self.user, PGDATABASE=dbname)
        env["PATH"] = os.pathsep.join([str(self.installation.bindir), env.get("PATH", os.defpath)])
        return {**env, **self.installation.loader_env}

    def popen(
        self,
        program: str | Path,
        *args: object,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> subprocess.Popen[str]:
        """Start a program, by default in `root`. `options` go to `subprocess.Popen`."""
        command = [self.installation.program(program), *map(str, args)]
        options = {"cwd": self.root, "stdin": subprocess.DEVNULL, **options}
        if self._owner is not None:
            options.update(user=self._owner.pw_uid, group=self._owner.pw_gid, extra_groups=[])
        full_env = {**self.env(), "HOME": str(self.root), "LC_ALL": "C", **(env or {})}
        return subprocess.Popen(
            command, env=full_env, encoding="utf-8", errors="replace", **options
        )

    def run(
        self,
        program: str | Path,
        *args: object,
        input: str = "",
        check: bool = True,
        timeout: float | None = None,
        env: Mapping[str, str] | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Run a program to its end, and capture what it prints."""
        pipe = subprocess.PIPE
        with self.popen(program, *args, env=env, stdin=pipe, stdout=pipe, stderr=pipe) as process:
            try:
                stdout, stderr = process.communicate(input, timeout)
            except BaseException:
                process.kill()
                raise
        if check and process.returncode != 0:
            printed = stdout[-2000:] + stderr[-4000:]
            raise self._failure(f"{program} exited with {process.returncode}\n{printed}")
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def connect(self, dbname: str = "postgres") -> Session:
        return Session(self.dsn(dbname))

    def psql(self, sql: str, dbname: str = "postgres", timeout: float | None = None) -> str:
        """Run a script in a session of its own; return its rows as `a|b` lines, as psql would."""

        def run() -> str:
            with Session(self.dsn(dbname), as_text=True) as session:
                return "\n".join("|".join(v or "" for v in row) for row in session.run(sql)).strip()

        try:  # In a thread, since a backend that hangs may not notice a statement_timeout.
            return ThreadPoolExecutor(1).submit(run).result(timeout)
        except psycopg2.Error as error:
            raise self._failure(str(error)) from error

    def _failure(self, message: str) -> ClusterError:
        return ClusterError(f"{message}--- end of the server's log ---\n{self.log()[-2000:]}")

    def run_psql(self, script: str, dbname: str = "postgres") -> str:
        """The program itself, for scripts that are written for it."""
        return self.run("psql", "-XAtq", "-v", "ON_ERROR_STOP=1", dbname, input=script).stdout

    def pgbench(self, *args: object, dbname: str = "postgres") -> str:
        return self.run("pgbench", *args, dbname).stdout

    def wait_for(self, query: str, dbname: str = "postgres", timeout: float = DEADLINE) -> None:
        """Poll until a query returns true."""
        wait_until(lambda: self.psql(query, dbname) == "t", query, timeout)

    # The server's life

    def initdb(self) -> Cluster:
        args = ["-D", str(self.datadir), "-U", self.user, "-A", "trust", "--no-sync"]
        args += ["--encoding=UTF8", "--locale=C"]
        if self._checksums:
            args.append("--data-checksums")
        elif self.installation.major >= 18:
            args.append("--no-data-checksums")
        self.run("initdb", *args, *self._initdb_args)
        with (self.datadir / "postgresql.conf").open("a") as conf:
            conf.write("include_if_exists = 'harness.conf'\n")
        return self

    def configure(self, settings: Settings | None = None) -> None:
        """Add to the settings. They take effect at the next `reload` or `start`."""
        self.settings.update(settings or {})
        address = {"listen_addresses": "", "unix_socket_directories": self.host, "port": self.port}
        quoted = {k: str(v).replace("'", "''") for k, v in {**self.settings, **address}.items()}
        self.write("data/harness.conf", "".join(f"{k} = '{v}'\n" for k, v in quoted.items()))

    @property
    def running(self) -> bool:
        return self._postmaster is not None and self._postmaster.poll() is None

    @property
    def pid(self) -> int:
        """The postmaster's process id."""
        if self._postmaster is None:
            raise ClusterError("the server is not running")
        return self._postmaster.pid

    def start(self, settings: Settings | None = None, *, wait: bool = True) -> Cluster:
        """Start the server, after initdb if there is no data directory yet."""
        if self.running:
            raise ClusterError("the server is already running")
        if not self.datadir.exists():
            self.initdb()
        self.configure(settings)
        command = [*self.launcher, self.installation.program("postgres"), "-D", str(self.datadir)]
        # Our own child, not pg_ctl's: a killed postmaster must be reaped before the next starts.
        with self.logfile.open("a") as log:
            self._postmaster = self.popen(*command, stdout=log, stderr=log, start_new_session=True)
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self, timeout: float = DEADLINE) -> None:
        """Wait until the server accepts connections, as after a backend's crash."""

        def ready() -> bool:
            if not self.running:
                raise ClusterError(f"the server exited:\n{self.log()[-4000:]}")
            return self.run("pg_isready", "-q", check=False).returncode == 0

        wait_until(ready, "the server to accept connections", timeout)

    def reload(self, settings: Settings | None = None) -> None:
        self.configure(settings)
        os.kill(self.pid, signal.SIGHUP)

    def stop(self, mode: str = "fast") -> None:
        """Shut down, if running, in one of pg_ctl's modes."""
        if self._postmaster is not None:
            self._postmaster.send_signal(_STOP_SIGNALS[mode])
            self._postmaster.wait(DEADLINE)
            self._postmaster = None

    def restart(self, settings: Settings | None = None, *, mode: str = "fast") -> Cluster:
        self.stop(mode)
        return self.start(settings)

    def kill(self) -> None:
        """`kill -9` the postmaster and all its children. `start` then runs crash recovery."""
        if self._postmaster is None or not self.running:
            return
        pid = self.pid
        os.kill(pid, signal.SIGSTOP)  # So that it forks no child that the list below misses.
        wait_until(lambda: _process_state(pid)[0] in "TtZX", "the postmaster to pause")
        processes = (int(name) for name in os.listdir("/proc") if name.isdigit())
        children = [child for child in processes if _process_state(child)[1] == pid]
        for victim in (*children, pid):
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim, signal.SIGKILL)
        self._postmaster.wait()
        self._postmaster = None
        wait_until(lambda: all(_process_state(c)[0] in "ZX" for c in children), "backends to die")

    def destroy(self) -> None:
        """Stop the server and remove its files. Safe to call twice."""
        try:
            self.stop("immediate")  # Unlike kill, this frees the server's shared memory.
        except subprocess.TimeoutExpired:
            self.kill()
        shutil.rmtree(self.root, ignore_errors=True)
        atexit.unregister(self.destroy)

    # Copies

    def backup(
        self, *args: str, pg_config: str | Path | None = None, settings: Settings | None = None
    ) -> Cluster:
        """A new cluster, not started, made by pg_basebackup with `args`."""
        copy = Cluster(
            pg_config or self.installation.pg_config, settings={**self.settings, **(settings or {})}
        )
        self.run("pg_basebackup", "-D", copy.datadir, "--checkpoint=fast", "--no-sync", *args)
        return copy

    def standby(
        self, *, pg_config: str | Path | None = None, settings: Settings | None = None
    ) -> Cluster:
        """A running hot standby that streams from this cluster."""
        copy = self.backup(pg_config=pg_config, settings=settings)
        copy.follow(self)
        return copy.start()

    def follow(self, primary: Cluster) -> None:
        """Make this stopped cluster a standby of `primary` from its next start."""
        self.configure({"primary_conninfo": primary.dsn()})
        self.write("data/standby.signal", "")

    def promote(self) -> None:
        self.run("pg_ctl", "promote", "-D", self.datadir, "-w", "-t", int(DEADLINE))

    def flush_wal(self) -> str:
        """Flush all WAL made so far, and return its end."""
        # Committing a message flushes the WAL before it, an open transaction's included.
        return self.psql(
            "SET synchronous_commit = local; SELECT pg_logical_emit_message(true, 'harness', '')"
        )

    def wait_for_replay(self, standby: Cluster) -> None:
        """Wait until `standby` has replayed all WAL that this cluster has made so far."""
        standby.wait_for(f"SELECT pg_last_wal_replay_lsn() >= '{self.flush_wal()}'")
