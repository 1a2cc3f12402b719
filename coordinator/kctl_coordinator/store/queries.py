"""Every question and change that jobs and devices bring to the store. All calls block."""

from __future__ import annotations

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from kctl_coordinator.store import evidence, owners
from kctl_coordinator.store.database import Database, StoreError, storable
from kctl_coordinator.store.schema import (
    chunks,
    devices,
    jobs,
    log_lines,
    plans,
    results,
    settings,
    summaries,
)
from kctl_core import engine
from kctl_core.errors import UsageError
from kctl_core.results import CaseResult, DeviceRef, JobResult, Status
from kctl_core.support.evidence import received
from kctl_core.support.rows import has_evidence
from kctl_core.vendor import DeviceInfo
from kctl_core.workloads.base import Plan
from kctl_proto import convert, packages
from kctl_proto.states import ENDED, State
from kctl_proto.v1.common_pb2 import Package
from kctl_proto.v1.coordinator_pb2 import JobStatus, ListRequest

if TYPE_CHECKING:
    from kctl_core.job import Job

PAGE = 500
MAX_WHY_CHARACTERS = 1_000
STATUS_COLUMNS = [
    jobs.c.id.label("job"),
    *(c for c in jobs.c if c.name in JobStatus.DESCRIPTOR.fields_by_name),
]
UNENDED = jobs.c.state.in_([State.QUEUED, State.RUNNING])


class UnknownJobError(UsageError):
    def __init__(self, job_id: str) -> None:
        super().__init__(f"there is no job {job_id!r}; `kctl jobs` lists them")


@dataclass
class Changes:
    """What one job has to store."""

    results: list[tuple[int, CaseResult]] = field(default_factory=list)
    """Each with its round."""
    lines: list[str] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)
    plan: Plan | None = None
    """With the devices that it has now."""


def _sharing_devices(found: Iterable[CaseResult]) -> Iterator[CaseResult]:
    """A copy of its device would be a quarter of each result's memory."""
    first: dict[str, DeviceRef] = {}
    for result in found:
        if result.device and (shared := first.setdefault(result.device.id, result.device)) == result.device:
            result.device = shared
        yield result


def _placement(plan: Plan) -> str:
    cards = {"devices": list(map(asdict, plan.devices)), "left_out": list(map(asdict, plan.left_out))}
    return json.dumps({**cards, "absent": plan.absent, "notes": plan.notes})


class Store:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.evidence = evidence.EvidenceIndex(database, self.result)
        self._last_seen: dict[str, sa.Row[Any]] = {}
        """The jobs that had not ended, for when the store cannot be read."""

    def put_chunk(self, data: bytes) -> None:
        row = {"digest": packages.chunk_digest(data), "stored_at": time.time(), "data": data}
        with self.database.write() as connection:
            connection.execute(self.database.insert(chunks).on_conflict_do_nothing(), row)

    def missing_chunks(self, digests: Iterable[str]) -> list[str]:
        """Those that are stored count as stored anew, so that they do not expire under a submission."""
        wanted, stored = list(dict.fromkeys(digests)), set[str]()
        renew = chunks.update().values(stored_at=time.time()).returning(chunks.c.digest)
        with self.database.write() as connection:
            for start in range(0, len(wanted), PAGE):
                among = chunks.c.digest.in_(map(storable, wanted[start : start + PAGE]))
                stored.update(connection.scalars(renew.where(among)))
        return [digest for digest in wanted if digest not in stored]

    def total_bytes(self, digests: Sequence[str]) -> int:
        """Of stored chunks, each as often as it is named."""
        query, total = sa.select(sa.func.length(chunks.c.data)), 0
        with self.database.read() as connection:
            for digest, count in Counter(digests).items():
                total += count * (connection.scalar(query.where(chunks.c.digest == digest)) or 0)
        return total

    def chunk(self, digest: str) -> bytes:
        with self.database.read() as connection:
            data = connection.scalar(sa.select(chunks.c.data).where(chunks.c.digest == storable(digest)))
        if data is None:
            raise UsageError(f"a part of the job's files ({digest[:12]}) is not stored; submit the job again")
        return bytes(data)

    def put_job_files(self, job: Job) -> Package:
        package, contents = packages.pack(job)
        for digest in self.missing_chunks(contents):
            self.put_chunk(bytes(contents[digest]))
        return package

    def add_job(self, plan: Plan, package: Package, status: JobStatus, key: str, owner: str) -> bool:
        """False if the key is taken."""
        row = {column.name: getattr(status, column.name) for column in STATUS_COLUMNS[1:]}
        row |= {"id": plan.id, "name": storable(status.name), "key": storable(key), "owner": owner}
        insert = self.database.insert(jobs).on_conflict_do_nothing(index_elements=["key"])
        with self.database.write() as connection:
            if (added := connection.execute(insert.values(row).returning(*STATUS_COLUMNS)).first()) is None:
                return False
            stored = {"job": plan.id, "package": package.SerializeToString(), "placement": _placement(plan)}
            connection.execute(plans.insert(), stored)
        self._last_seen[plan.id] = added
        return True

    def job_with_key(self, key: str) -> str | None:
        with self.database.read() as connection:
            found: str | None = connection.scalar(sa.select(jobs.c.id).where(jobs.c.key == storable(key)))
        return found

    def jobs(self, *, limit: int = 0, **equal: str) -> list[JobStatus]:
        """The newest first. Each keyword that is not empty must equal the column of that name."""
        wanted = [jobs.c[name] == storable(value) for name, value in equal.items() if value]
        query = sa.select(*STATUS_COLUMNS).where(*wanted).order_by(jobs.c.submitted_at.desc(), jobs.c.id)
        with self.database.read() as connection:
            return [JobStatus(**row._asdict()) for row in connection.execute(query.limit(limit or None))]

    def listed(self, request: ListRequest) -> list[JobStatus]:
        if request.job:
            return [self.last_status(request.job)]
        return self.jobs(kind=request.kind, name=request.name, state=request.state, limit=request.limit)

    def status(self, job_id: str) -> JobStatus:
        if not job_id or not (found := self.jobs(id=job_id)):
            raise UnknownJobError(job_id)
        return found[0]

    def last_status(self, job_id: str) -> JobStatus:
        """If the store cannot be read, a job that was under way is stalled where it was last seen."""
        try:
            return self.status(job_id)
        except StoreError as error:
            if (row := self._last_seen.get(job_id)) is None:
                raise
            seen: dict[str, Any] = {column.name: getattr(row, column.name) for column in STATUS_COLUMNS}
            seen.update(state=State.STALLED, message=str(error))
            return JobStatus(**seen)

    def package(self, job_id: str) -> Package:
        return Package.FromString(self._plan_column(job_id, plans.c.package))

    def plan(self, job_id: str) -> Plan:
        placement = json.loads(self._plan_column(job_id, plans.c.placement))
        job = packages.unpack(self.package(job_id), self.chunk)
        chosen = tuple(DeviceInfo(**info) for info in placement["devices"])
        left_out = tuple(DeviceInfo(**info) for info in placement.get("left_out", ()))
        return Plan(
            job_id, job, chosen, tuple(placement["absent"]), tuple(placement["notes"]), left_out=left_out
        )

    def _plan_column(self, job_id: str, column: sa.Column[Any]) -> Any:
        with self.database.read() as connection:
            value = connection.scalar(sa.select(column).where(plans.c.job == storable(job_id)))
        if value is None:
            raise UnknownJobError(job_id)
        return value

    def round_results(self, job_id: str, number: int) -> list[CaseResult]:
        query = sa.select(results.c.document).where(results.c.job == job_id, results.c.round == number)
        query = query.order_by(results.c.target, results.c.case_id).execution_options(yield_per=PAGE)
        with self.database.read() as connection:
            return list(_sharing_devices(map(CaseResult.model_validate_json, connection.scalars(query))))

    def result_parts(self, job_id: str) -> list[bytes]:
        """The job's summary; of a job that did not finish, a summary of what is stored so far."""
        status = self.status(job_id)
        return self.summary_parts(job_id) or list(convert.result_parts(self._partial_result(status)))

    def summary_parts(self, job_id: str) -> list[bytes]:
        query = (
            sa.select(summaries.c.data).where(summaries.c.job == storable(job_id)).order_by(summaries.c.part)
        )
        with self.database.read() as connection:
            return list(map(bytes, connection.scalars(query)))

    def result(self, job_id: str) -> JobResult:
        status, parts = self.status(job_id), self.summary_parts(job_id)
        return convert.join_parts(parts) if parts else self._partial_result(status)

    def _partial_result(self, status: JobStatus) -> JobResult:
        rounds = [self.round_results(status.job, number) for number in range(status.round + 1)]
        result = engine.summarize(self.plan(status.job), list(filter(None, rounds)), complete=False)
        because = f": {status.message}" if status.message else "."
        result.notes.append(
            f"This job is {status.state}, with {status.done} of {status.total} results{because}"
        )
        return result

    def log(self, job_id: str, after: int = 0) -> Iterator[tuple[list[str], int]]:
        """Pages of lines, each with the cursor of its last."""
        self.status(job_id)
        query = sa.select(log_lines.c.id, log_lines.c.line).where(log_lines.c.job == job_id)
        while True:
            with self.database.read() as connection:
                page = query.where(log_lines.c.id > after).order_by(log_lines.c.id).limit(PAGE)
                rows = connection.execute(page).all()
            if not rows:
                return
            after = rows[-1].id
            yield [row.line for row in rows], after

    def apply(self, owner: str, changes: Mapping[str, Changes]) -> None:
        """One transaction. Changes to a job that has ended, or is now another's, are dropped."""
        with self.database.write() as connection:
            for job_id, change in sorted(changes.items()):
                if not self._update(connection, job_id, owner, change.columns):
                    continue
                if change.plan:
                    own = plans.update().where(plans.c.job == job_id)
                    connection.execute(own.values(placement=_placement(change.plan)))
                if change.lines:
                    connection.execute(log_lines.insert(), [{"job": job_id, "line": x} for x in change.lines])
                if change.results:
                    self._insert_results(connection, job_id, change.results)

    def _insert_results(
        self, connection: sa.Connection, job_id: str, arrived: Sequence[tuple[int, CaseResult]]
    ) -> None:
        rows = [
            {
                "job": job_id,
                "round": number,
                "target": storable(result.target),
                "case_id": storable(result.id),
                "status": result.status.value,
                "document": received(result, time.time()).model_dump_json(),
            }
            for number, result in arrived
        ]
        insert = self.database.insert(results).on_conflict_do_nothing().returning(results.c.status)
        new = connection.scalars(insert, rows).all()
        counts = {"done": jobs.c.done + len(new), "failed": jobs.c.failed + new.count(Status.FAILED)}
        connection.execute(jobs.update().where(jobs.c.id == job_id).values(counts))

    def _update(
        self, connection: sa.Connection, job_id: str, owner: str | None, columns: dict[str, Any]
    ) -> bool:
        """The fence: it also locks the job's row until the transaction ends."""
        mine = [jobs.c.owner == owner] if owner else []
        update = jobs.update().where(jobs.c.id == storable(job_id), UNENDED, *mine)
        return connection.execute(update.values(columns or {"state": jobs.c.state})).rowcount > 0

    def end_job(
        self,
        job_id: str,
        owner: str | None,
        state: State,
        message: str = "",
        result: JobResult | None = None,
        by: str = "",
    ) -> bool:
        """False if it had ended, or is not this owner's. With no owner, anyone's job is ended.

        `by` names who cancelled it.
        """
        assert state in ENDED
        parts = list(convert.result_parts(result)) if result else []
        verdict = result.status.value if result else ""
        columns = {
            "state": state.value,
            "verdict": verdict,
            "message": storable(message),
            "ended_at": time.time(),
            "cancelled_by": storable(by),
        }
        if result:  # a summary may excuse a bad card's failures, or add regressions
            columns["failed"] = sum(case.status is Status.FAILED for case in result.cases)
            columns["is_indexed"] = not has_evidence(result)
        event = {"event": "job_ended", "job": job_id, "state": state, "verdict": verdict, "message": message}
        event |= {"by": by} if by else {}
        with self.database.write() as connection:
            if not self._update(connection, job_id, owner, columns):
                return False
            connection.execute(log_lines.insert(), {"job": job_id, "line": log_line(event)})
            if parts:
                rows = [{"job": job_id, "part": index, "data": data} for index, data in enumerate(parts)]
                connection.execute(summaries.insert(), rows)
        if result and not columns["is_indexed"]:
            self.evidence.add(job_id, result)
        return True

    def retract(self, job_id: str, why: str | None, by: str) -> None:
        """With no `why`, its results count again."""
        if why is not None and not 0 < len(why := why.strip()) <= MAX_WHY_CHARACTERS:
            raise UsageError(f"--why takes 1 to {MAX_WHY_CHARACTERS} characters")
        name, reason = self.status(job_id).name, storable(f"{why} (by {by})") if why else ""
        event = {"event": "job_retracted", "why": why} if why else {"event": "job_reinstated"}
        change = jobs.update().where(jobs.c.id == job_id, jobs.c.retracted != reason)
        with self.database.write(lock=evidence.LOCK) as connection:
            if connection.execute(change.values(retracted=reason, is_indexed=False)).rowcount:
                line = log_line({**event, "job": job_id, "by": by})
                connection.execute(log_lines.insert(), {"job": job_id, "line": line})
                self.evidence.remove(connection, job_id, name)
        self.evidence.update()

    def take_over(self, owner: str) -> None:
        """Makes this service the store's only one, and the owner of its predecessor's jobs."""
        upsert = self.database.insert(settings).values(name="service", value=owner)
        inherited = jobs.update().where(UNENDED, jobs.c.owner.startswith(owners.SERVICE))
        with self.database.write() as connection:
            connection.execute(upsert.on_conflict_do_update(index_elements=["name"], set_={"value": owner}))
            connection.execute(inherited.values(owner=owner))

    def service(self) -> str | None:
        with self.database.read() as connection:
            owner: str | None = connection.scalar(
                sa.select(settings.c.value).where(settings.c.name == "service")
            )
        return owner

    def unended_jobs(self) -> dict[str, str]:
        """Their owners by their ids, the oldest first."""
        query = sa.select(*STATUS_COLUMNS, jobs.c.owner).where(UNENDED).order_by(jobs.c.submitted_at)
        with self.database.read() as connection:
            rows = connection.execute(query).all()
            self._last_seen = {row.job: row for row in rows}  # other threads add to it
        return {row.job: row.owner for row in rows}

    def cancel_orphans(self) -> None:
        for job_id, owner in self.unended_jobs().items():
            if owners.has_died(owner):
                self.end_job(job_id, owner, State.CANCELLED, "its embedded coordinator was killed")

    def devices(self) -> list[tuple[DeviceInfo, str, str]]:
        """Each with its hold and the reason for that."""
        with self.database.read() as connection:
            rows = connection.execute(sa.select(devices).order_by(devices.c.id)).all()
        return [(DeviceInfo(**json.loads(row.info)), row.hold, row.reason) for row in rows]

    def save_devices(self, infos: Sequence[DeviceInfo]) -> None:
        rows = [{"id": info.id, "info": json.dumps(asdict(info)), "hold": "", "reason": ""} for info in infos]
        insert = self.database.insert(devices)
        upsert = insert.on_conflict_do_update(index_elements=["id"], set_={"info": insert.excluded.info})
        if rows:
            with self.database.write() as connection:
                connection.execute(upsert, rows)

    def hold_devices(self, ids: Sequence[str], hold: str, reason: str) -> None:
        with self.database.write() as connection:
            connection.execute(
                devices.update().where(devices.c.id.in_(ids)).values(hold=hold, reason=storable(reason))
            )

    def forget_devices(self, ids: Sequence[str]) -> None:
        with self.database.write() as connection:
            connection.execute(devices.delete().where(devices.c.id.in_(ids)))


def log_line(event: Mapping[str, Any]) -> str:
    return json.dumps({"timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), **event})
