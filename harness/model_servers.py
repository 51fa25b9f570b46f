"""The servers that the model test draws, made and recovered at its request.

The test connects to the Unix socket `WARM_SERVERS`, sends the name of a method of `Servers` and,
from the next line on, its argument. The answer is `ok` or `error` and, from the next line on, a
text. `PGHOST` is a link that always leads to the current server.
"""

from __future__ import annotations

import socketserver
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.cluster import Cluster, ClusterError, Settings

LOG_SHOWN = 2000
SETTINGS: Settings = {"allow_in_place_tablespaces": "on", "max_connections": 20}
# Every case with a server of its own copies them, and so does each of its backups.
FEWER_FILES = (
    "UPDATE pg_database SET datistemplate = false; DROP DATABASE template0; DROP DATABASE template1"
)
CLEARING_NAMES_THE_MAP = r"""
    BEGIN; CREATE TABLE frozen (n int); COPY frozen FROM PROGRAM 'echo 1' (FREEZE); COMMIT;
    SELECT pg_current_wal_flush_lsn() AS before \gset
    DELETE FROM frozen;
    SELECT bool_or(relforknumber = 2) FROM pg_get_wal_block_info(:'before', 'FFFFFFFF/FFFFFFFF')
        WHERE relfilenode = pg_relation_filenode('frozen');
    DROP TABLE frozen
"""


def increments_have_the_map(server: Cluster) -> bool:
    """Whether the server makes incremental backups that show which bits it has cleared in the
    visibility map. Those of 17.10 don't, for heap either. The server needs `pg_walinspect`."""
    return server.installation.major >= 17 and server.run_psql(CLEARING_NAMES_THE_MAP) == "t\n"


class Servers:
    def __init__(self, link: Path, settings: Settings) -> None:
        self._link = link
        self._settings = {**settings, **SETTINGS}
        self._script = ""
        # Stopped clusters, without checksums and with them, since copying beats initdb.
        self._templates: dict[bool, Cluster] = {}
        self._server: Cluster | None = None
        self._backups: list[Cluster] = []

    @property
    def server(self) -> Cluster:
        if self._server is None:
            raise ClusterError("no server has been started")
        return self._server

    def prepare(self, script: str) -> None:
        """Names the SQL that every server has run when it is handed out."""
        self._script = script

    def start(self, lines: str) -> None:
        """A new server with these `name=value` settings, of which `data_checksums` is one."""
        settings = dict(line.split("=", 1) for line in lines.splitlines())
        template = self._template(checksums=settings.pop("data_checksums") == "on")
        server = Cluster(settings={**self._settings, **settings})
        subprocess.run(["cp", "-a", template.datadir, server.datadir], check=True)
        self._replace(server)
        server.start()

    def back_up(self, _: str) -> None:
        """A full backup or, if there is one, an increment to the last."""
        args = ["--wal-method=none", "--manifest-checksums=none"]
        if self._backups:
            args.append(f"--incremental={self._backups[-1].datadir}/backup_manifest")
        else:  # The server keeps its WAL, which then serves as the archive.
            self.server.psql("SELECT pg_create_physical_replication_slot('archive', true)")
        self._backups.append(self.server.backup(*args))

    def can_combine(self, _: str) -> str:
        return str(increments_have_the_map(self.server)).lower()

    def flush(self, _: str) -> None:
        self.server.flush_wal()

    def crash(self, _: str) -> None:
        self._halt()
        self.server.start()

    def restore(self, _: str) -> None:
        """Replaces the server by its backups, with all WAL since the last one replayed."""
        self._halt()
        copy = Cluster(settings=self.server.settings)
        try:
            directories = [backup.datadir for backup in self._backups]
            if len(directories) > 1:
                copy.run("pg_combinebackup", "--no-sync", "-o", copy.datadir, *directories)
            else:
                directories[0].rename(copy.datadir)
            archive = (self.server.datadir / "pg_wal").rename(copy.root / "archive")
        finally:
            self._replace(copy)
        copy.write("data/recovery.signal", "")
        copy.start({"restore_command": f"mv {archive}/%f %p", "hot_standby": "off"})

    def log(self, _: str) -> str:
        return self.server.log()[-LOG_SHOWN:]

    def close(self) -> None:
        for cluster in (self._server, *self._backups, *self._templates.values()):
            if cluster is not None:
                cluster.destroy()

    def _template(self, checksums: bool) -> Cluster:
        if checksums not in self._templates:
            template = Cluster(
                settings=self._settings, checksums=checksums, initdb_args=["--wal-segsize=2"]
            )
            template.start().psql(f"{FEWER_FILES}; {self._script}")
            template.stop()
            self._templates[checksums] = template
        return self._templates[checksums]

    def _replace(self, server: Cluster) -> None:
        for cluster in (self._server, *self._backups):
            if cluster is not None:
                cluster.destroy()
        self._server, self._backups = server, []
        self._link.unlink(missing_ok=True)
        self._link.symlink_to(server.host)

    def _halt(self) -> None:
        """Stops the server with its WAL flushed, and its changed pages not."""
        self.server.flush_wal()
        self.server.stop("immediate")


@contextmanager
def serve(settings: Settings) -> Iterator[dict[str, str]]:
    """Answers requests for the length of a block. Yields the test's environment."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="warm-model-")))
        link, address = directory / "server", str(directory / "requests")
        servers = Servers(link, settings)
        stack.callback(servers.close)

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                name, _, argument = self.rfile.read().decode().partition("\n")
                method: Callable[[str], str | None] = getattr(servers, name)
                try:
                    answer = f"ok\n{method(argument) or ''}"
                except ClusterError as error:
                    answer = f"error\n{error}"
                self.wfile.write(answer.encode())

        listener = stack.enter_context(socketserver.UnixStreamServer(address, Handler))
        threading.Thread(target=listener.serve_forever).start()
        stack.callback(listener.shutdown)
        unstarted = Cluster()
        stack.callback(unstarted.destroy)
        yield {**unstarted.env(), "PGHOST": str(link), "WARM_SERVERS": address}
