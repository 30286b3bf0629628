import json
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import datetime
from threading import Event

import httpx
import psutil
import psycopg
import pytest

from support.flows import ROOMY, answer_under_way, complete, deploy, engine_pids, save_tiny_model, serving
from support.server import run_kvdash, running, wait_until
from support.services import postgres_server

CHECK = {
    "model": "Qwen/Qwen3-8B",
    "hardware": {"gpu": "L4"},
    "settings": {"max_model_len": "auto"},
}


def rows_of(backup):
    """By table, less the record of the migrations and that of restores."""
    with closing(sqlite3.connect(backup)) as database:
        names = [name for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
        tables = {name: database.execute(f"SELECT * FROM {name} ORDER BY 1").fetchall() for name in names}
    tables["accounts_activity"] = [row for row in tables["accounts_activity"] if "restored" not in row]
    return {
        name: [list(map(decoded, row)) for row in rows]
        for name, rows in tables.items()
        if name not in ("django_migrations", "sqlite_sequence")
    }


def decoded(value):
    """PostgreSQL keeps JSON's meaning but not its order, and its clock has more digits than SQLite's."""
    with suppress(TypeError, ValueError):
        return json.loads(value)
    return datetime.fromisoformat(value) if re.fullmatch(r"\d{4}-\d\d-\d\d [\d:.]+", str(value)) else value


def test_embedded_data_moves_to_postgresql_and_back_whole(tmp_path, full_backup):
    with postgres_server() as url:
        restored = run_kvdash(tmp_path, "restore", full_backup, DATABASE_URL=url)
        assert restored.returncode == 0, restored.stderr
        with running(tmp_path, "web", DATABASE_URL=url) as server:
            server.run("backup", tmp_path / "back.db")
            assert server.client().post("/api/v1/checks", json=CHECK).raise_for_status().json()["id"] > 2
    original, back = rows_of(full_backup), rows_of(tmp_path / "back.db")
    # The server has printed a link, since no one had signed in. The backup's own is not restored.
    for table in (original["accounts_signinlink"], back["accounts_signinlink"], back["accounts_activity"]):
        table.pop()
    # The restore has written this table anew.
    back["accounts_removeduser"][0][0] = 1
    assert back == original


FULL_DISK = """
    CREATE FUNCTION fail() RETURNS trigger AS 'BEGIN RAISE disk_full; END' LANGUAGE plpgsql;
    CREATE TRIGGER full_disk BEFORE INSERT ON planning_check EXECUTE FUNCTION fail();
"""


def test_on_postgresql_a_restore_is_whole_waits_for_a_writer_and_gives_no_id_out_again(tmp_path, full_backup):
    with postgres_server() as url, psycopg.connect(url, autocommit=True) as database, ThreadPoolExecutor() as pool:

        def restore():
            return run_kvdash(tmp_path, "restore", full_backup, "--replace", DATABASE_URL=url)

        def value(query):
            return database.execute(query).fetchone()[0]

        restore().check_returncode()
        next_id = "SELECT nextval('accounts_token_id_seq')"
        given_out = value(next_id)
        database.execute(f"UPDATE accounts_user SET username = 'renamed'; {FULL_DISK}")
        refused = restore()
        assert (refused.returncode, "disk_full. Nothing was changed" in refused.stderr) == (2, True), refused.stderr
        assert (value("SELECT username FROM accounts_user"), list(tmp_path.glob("before-*"))) == ("renamed", [])
        database.execute("DROP TRIGGER full_disk ON planning_check")

        # This writer takes its tables in the other order than the restore does.
        with database.transaction():
            database.execute("UPDATE fleet_host SET problem = 'written meanwhile'")
            restoring = pool.submit(restore)
            wait_until(lambda: restoring.done() or value("SELECT count(*) FROM pg_locks WHERE NOT granted"))
            database.execute("UPDATE accounts_token SET revoked_at = now()")
        assert restoring.result().returncode == 0, restoring.result().stderr
        assert value("SELECT bool_and(revoked_at IS NOT NULL) FROM accounts_token")
        assert value(next_id) > given_out
    assert "written meanwhile" in rows_of(tmp_path / "before-restore.db")["fleet_host"][0]


def test_a_backup_taken_amid_writes_restores_into_the_running_product(tmp_path):
    backup, done = tmp_path / "kvdash.db", Event()
    with running(tmp_path / "home") as server, server.client() as admin, ThreadPoolExecutor() as pool:

        def keep_checking():
            while not done.wait(0.1):
                admin.post("/api/v1/checks", json=CHECK).raise_for_status()

        writer = pool.submit(keep_checking)
        try:
            server.run("backup", backup)
        finally:
            done.set()
        writer.result()
        later = admin.post("/api/v1/tokens", json={"name": "later"}).json()["token"]
        server.run("restore", backup, "--replace")

        checks, warnings = (admin.get(f"/api/v1/{name}").json()["count"] for name in ("checks", "warnings"))
        assert checks == warnings == len(rows_of(backup)["planning_check"]) > 0
        assert httpx.get(f"{server.url}/api/v1/me", headers={"Authorization": f"Bearer {later}"}).status_code == 401
        assert len(rows_of(server.home / "before-restore.db")["accounts_token"]) == 2
        wait_until(lambda: [host["state"] for host in admin.get("/api/v1/hosts").json()["items"]] == ["online"])
    assert backup.stat().st_mode & 0o777 == 0o600


@pytest.mark.timeout(900)
def test_after_a_restore_the_engines_that_run_are_those_of_the_backup(tmp_path):
    model = save_tiny_model(tmp_path / "models" / "tiny")
    with running(tmp_path) as server, server.client() as admin:
        path = deploy(admin, "kept", model, ROOMY)
        [first] = serving(admin, path)
        server.run("backup", tmp_path / "backup.db")
        with server.client("operator") as later, answer_under_way(later, "kept") as finish:
            server.run("restore", tmp_path / "backup.db", "--replace")
            assert finish()["status"] == 401
        assert (complete(admin, "kept").status_code, engine_pids(tmp_path)) == (200, {first["pid"]})

        psutil.Process(first["pid"]).kill()
        serving(admin, path, not_pid=first["pid"])
        deploy(admin, "later", model, ROOMY)
        wait_until(lambda: len(engine_pids(tmp_path)) == 2)
        server.run("restore", tmp_path / "backup.db", "--replace")

        [restored] = serving(admin, path, not_pid=first["pid"])
        wait_until(lambda: engine_pids(tmp_path) == {restored["pid"]})
        assert [complete(admin, name).status_code for name in ("kept", "later")] == [200, 404]
