"""One schema and one behaviour on both databases."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from kctl_coordinator.store import Database, Store, StoreError, schema
from kctl_coordinator.store.queries import Changes
from kctl_core import engine
from kctl_core.errors import UsageError
from kctl_core.job import load_job
from kctl_core.results import Status
from kctl_core.vendor import DeviceInfo
from kctl_proto.states import State
from kctl_proto.v1.coordinator_pb2 import JobStatus
from tests.fleet.gated import GatedJob
from tests.store.stored import SAMPLES, load_sample, page_of

DEVICE = DeviceInfo("GPU-1", "nvidia", "sm_90", "H100", "node", labels={"rack": "é"})


@pytest.fixture
def add(store, cases):
    """Stores a job, and returns a change that holds its one result."""

    def add(job_id, key="key", owner="service:old"):
        plan = engine.make_plan(job_id, load_job(cases / "validate/saxpy.yaml"), [DEVICE])
        status = JobStatus(job=job_id, name="it's; --\0", kind="validate", state=State.QUEUED, total=1)
        if store.add_job(plan, store.put_job_files(plan.job), status, key, owner):
            (shard,) = engine.next_round(plan, [])
            return {job_id: Changes([(0, shard.result(shard.cases[0], DEVICE, Status.PASSED))])}
        return None

    return add


def test_the_migrations_give_the_schema(store):
    with store.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_a_job_comes_back_as_it_was_stored(store, add, cases):
    add("one")
    plan = store.plan("one")
    assert plan.devices == (DEVICE,) and plan.job.digest == load_job(cases / "validate/saxpy.yaml").digest
    assert [status.job for status in store.jobs(name="it's; --\0")] == ["one"]


def test_a_key_admits_one_job(store, add):
    assert add("one") and not add("two")
    assert store.job_with_key("key") == "one" and len(store.jobs()) == 1


def test_a_repeated_result_counts_once(store, add):
    change = add("one")
    store.apply("service:old", change)
    store.apply("service:old", change)
    assert store.status("one").done == len(store.round_results("one", 0)) == 1


def test_a_replaced_coordinator_can_write_nothing(store, add):
    change = add("one")
    store.take_over("service:new")
    store.apply("service:old", change)
    assert not store.end_job("one", "service:old", State.FINISHED) and store.status("one").done == 0
    store.apply("service:new", change)
    assert store.status("one").done == 1


def test_a_job_that_did_not_finish_never_passes(store, add):
    store.apply("service:old", add("one"))
    store.end_job("one", None, State.CANCELLED)
    result = store.result("one")
    assert (result.status, result.complete, result.cases[0].status) == ("undecided", False, "passed")


def test_a_newer_store_is_refused(store, url):
    with store.database.write() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UsageError, match="written by a newer kctl"):
        Database(url)


def test_several_may_create_one_store_at_once(url):
    with ThreadPoolExecutor(4) as pool:
        for database in pool.map(Database, [url] * 4):
            with closing(database):
                assert Store(database).jobs() == []


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*.sql")), ids=lambda path: path.stem)
def test_the_store_of_an_earlier_version_opens(sample, url, tmp_path):
    load_sample(sample, url, tmp_path)
    with closing(Database(url)) as database:
        store = Store(database)
        assert store.result("sample").status == "passed"
        assert [case.id for case in store.plan("sample").job.cases] == [
            store.round_results("sample", 0)[0].id
        ]
        with database.read() as connection:
            assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        if "evidence" in sample.stem:  # the page is the one that the release with revision 0002 printed
            assert page_of(store) == page_of(store) == (SAMPLES / "evidence.md").read_text()


def test_a_plan_changes_with_its_results(store, add):
    change, other = add("one"), replace(DEVICE, id="GPU-2")
    change["one"].plan = replace(store.plan("one"), devices=(other,), left_out=(DEVICE,))
    store.apply("service:other", change)
    assert store.plan("one").devices == (DEVICE,)
    store.apply("service:old", change)
    assert (store.plan("one").devices, store.plan("one").left_out) == ((other,), (DEVICE,))


@pytest.mark.parametrize(
    ("types", "mode"), [(["ext4"], "wal"), (["autofs", "nfs4"], "delete"), (["lustre"], "delete")]
)
def test_sqlite_avoids_wal_on_a_network_file_system(tmp_path, monkeypatch, types, mode):
    """The table of mounts is made up. The store was last opened with WAL, as earlier releases did."""
    url = f"sqlite:///{tmp_path}/kctl.db"
    with closing(Database(url)) as database:
        Store(database).save_devices([DEVICE])
    mounts = [("/", "xfs"), *((str(tmp_path), each) for each in types), (f"{tmp_path}/kctl", "nfs")]
    listed = [SimpleNamespace(mountpoint=folder, fstype=kind) for folder, kind in mounts]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: listed)
    with closing(Database(url)) as database, database.read() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == mode
        assert Store(database).devices()[0][0] == DEVICE
        assert (tmp_path / "kctl.db-wal").exists() == (mode == "wal")


def test_the_file_alone_holds_what_an_embedded_submit_stored(kctl, kctl_home, tmp_path):
    (path := tmp_path / "job.yaml").write_text(
        json.dumps(GatedJob(tmp_path, 1, "False", kind="validate").keys)
    )
    job = kctl("submit", path, "--format", "json").json["job"]
    shutil.copy(kctl_home / "kctl.db", tmp_path / "copy.db")
    with closing(Database(f"sqlite:///{tmp_path}/copy.db")) as database:
        assert Store(database).result(job).status == "passed"


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    (path := tmp_path / "notes.txt").write_text("not a database, " * 100)
    with pytest.raises(StoreError, match=r"notes\.txt cannot be read: file is not a database"):
        Database(f"sqlite:///{path}")
    assert path.read_text() == "not a database, " * 100


@pytest.mark.parametrize("text", ["kctl.db", "mysql://user:secret@host/name", "sqlite://"])
def test_an_unknown_url_is_refused(text):
    with pytest.raises(UsageError, match="--database takes"):
        Database(text)


def test_a_job_may_be_submitted_while_the_unended_ones_are_listed(store, add, monkeypatch):
    add("one")
    read = store.database.read

    @contextmanager
    def read_and_then_submit():
        with read() as connection:
            yield connection
        monkeypatch.undo()
        add("two", "another key")

    monkeypatch.setattr(store.database, "read", read_and_then_submit)
    assert store.unended_jobs() == {"one": "service:old"}
    assert len(store.unended_jobs()) == 2
