"""Real workers and a real store, in processes that can be killed and frozen.

Only what needs threads or a real clock is modelled: the store's polling, and the thread that
renews a lease. A lease counts as renewed for as long as its process runs.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from perdure.testing.simulator.faults import ANYWHERE
from perdure.testing.simulator.loop import Killed, Process
from perdure_core.errors import StoreError, describe
from perdure_runtime.machine.loop import SECOND
from perdure_runtime.store import work
from perdure_runtime.store.sqlite import MEMORY, Busy, Database
from perdure_runtime.store.store import Store
from perdure_runtime.store.writer import Writer
from perdure_runtime.worker.lease import Lease
from perdure_runtime.worker.worker import Settings, Worker

if TYPE_CHECKING:
    from perdure.testing.simulator.scenario import Scenario

T = TypeVar("T")

_SETTINGS = Settings(build="simulated")
_AT_A_COMMIT = (
    *("crash_before", "crash_after", "failed_commit", "unconfirmed_commit", "slow_commit"),
    *ANYWHERE,
)


class Disk:
    """One store for all of a simulation's scenarios, since opening one costs more than a Run."""

    def __init__(self) -> None:
        self.clock: Callable[[], int] = int
        self.db = Database(f"simulation-{id(self)}", MEMORY, lambda: self.clock(), create=True)
        self.db.prepare(create=True)
        tables = self.db.rows(
            "SELECT t.name FROM sqlite_schema AS t, pragma_table_info(t.name) AS c"
            " WHERE t.type = 'table' AND c.name = 'run'"
        )
        names = [name for (name,) in tables] + ["runs", "workers", "sqlite_sequence"]
        self._wipe = "".join(f'DELETE FROM "{name}";' for name in names)

    def reset(self, clock: Callable[[], int]) -> None:
        """Forget all but the Plan."""
        self.clock = clock
        self.db.write(lambda db: db.rows(self._wipe))


class Connection:
    """A process's way to the one `Database`. Its commits are checked, and a worker's may fail."""

    def __init__(self, scenario: Scenario, node: Node | None) -> None:
        self._scenario, self._node, self._db = scenario, node, scenario.disk.db

    def read(self, action: Callable[[Database], T]) -> T:
        self._db.now = self._scenario.scheduler.now
        return action(self._db)

    def write(self, action: Callable[[Database], T], patient: bool = True) -> T:
        scenario, node = self._scenario, self._node

        def act(db: Database) -> tuple[T, Any, str | None]:
            try:
                result = action(db)
            except Exception as error:
                scenario.scheduler.violated(
                    "error", f"the store refused a write: {describe(error)}"
                )
                raise
            change, fault = scenario.checks.change(db), None
            if node is not None and change.label:
                fault = scenario.fault_at(change.label, _AT_A_COMMIT)
            if node is not None and fault == "crash_before":
                node.crash()
                raise Killed
            if fault == "failed_commit":
                raise StoreError("a simulated failure of the disk")
            if fault == "slow_commit" and not patient:
                raise Busy("a simulated wait for the lock")
            return result, change, fault

        result, change, fault = self._db.write(act)
        scenario.committed(change, node)
        if node is not None and fault is not None:
            scenario.strike(fault, node, change.run_id)
            if node.process.is_dead:
                raise Killed
            if fault == "unconfirmed_commit":
                raise StoreError("a simulated failure to confirm a commit")
        return result

    def close(self) -> None:
        pass


class _Writer(Writer):
    #: The real one measures its commits, to choose when to use its thread.
    _typical_commit = property(lambda self: 0.0, lambda self, value: None)


class SimulatedStore(Store):
    def __init__(self, scenario: Scenario, node: Node | None = None) -> None:
        connection: Any = Connection(scenario, node)
        self._connection = connection
        super().__init__(MEMORY, clock=scenario.scheduler.clock)
        if node is not None:
            self.writer = _Writer(connection, threaded=True)

    def connect(self, create: bool = False) -> Any:
        return self._connection

    def _start_pulse(self) -> None:
        """The cluster calls `pulse` when there is something to find."""

    def pulse(self) -> None:
        for listener in self._listeners:
            listener(True)


class _Lease(Lease):
    #: Its process froze for so long that it must renew before it dispatches anything.
    has_lapsed = False

    @property
    def is_valid(self) -> bool:
        return not self.has_lapsed

    def catch_up(self) -> None:
        def renewed(kept: bool, error: Exception | None) -> None:
            self.has_lapsed = not kept
            if not kept:
                self._on_lost()

        self._store.writer.submit(lambda db: work.renew(db, self.owner, 0), renewed)


class _Worker(Worker):
    lease_type = _Lease


class Node:
    """A worker's process."""

    worker: Worker | None = None
    is_stopping = False

    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster, self._scenario, self.name = cluster, cluster.scenario, name
        self.world = self._scenario.world
        self.process = Process(self._scenario.scheduler, name)
        self.process.spawn(self._start())

    async def _start(self) -> None:
        self.store = SimulatedStore(self._scenario, self)
        worker = _Worker(self.store, self._scenario.setup.catalog, _SETTINGS, self)
        worker.watchdog.stopwatch = self._scenario.stopwatch
        await worker.start()
        self.worker = worker

    def _after(self, seconds: float, callback: Callable[..., Any], *args: Any) -> None:
        self._scenario.outside.call_later(seconds, callback, *args)

    def crash(self) -> None:
        """Its lock file gives it away soon, unless its whole machine went."""
        self.process.is_dead = True
        self._after(self._scenario.timing.choice((0.25, 0.25, _SETTINGS.lease)), self._reap)
        self._cluster.replace(self)

    def stall(self, expires: bool) -> None:
        if self.process.backlog is not None or self.worker is None:
            return
        self.process.freeze()
        lease, timing = self.worker.lease, self._scenario.timing
        assert isinstance(lease, _Lease)
        if expires:
            lease.has_lapsed = True
            self._after(_SETTINGS.lease, self._reap)
        seconds = _SETTINGS.lease * (timing.uniform(0.9, 4) if expires else timing.uniform(0, 0.7))
        self._after(seconds, self._thaw, lease)

    def _thaw(self, lease: _Lease) -> None:
        self._scenario.scheduler.note("{} wakes up", self.name)
        self.process.thaw()
        if lease.has_lapsed:
            self.process.call_later(self._scenario.timing.uniform(0, 0.25), lease.catch_up)

    def _reap(self) -> None:
        """What the other workers do about one that has gone quiet."""
        if self.worker is not None and (self.process.is_dead or not self.worker.lease.is_valid):
            key = self.worker.lease.owner.key
            self._scenario.scheduler.note("{} loses its lease", self.name)
            Connection(self._scenario, None).write(lambda db: work.retire(db, key, died=True))

    def shut_down(self) -> None:
        async def stop(worker: Worker) -> None:
            await worker.stop()
            self._scenario.scheduler.note("{} exits", self.name)
            self.crash()

        if self.worker is not None and not self.is_stopping:
            self.is_stopping = True
            self.process.spawn(stop(self.worker))


class Cluster:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self._started = 0
        self._nodes: list[Node] = []
        self._pulses: set[int] = set()
        for _ in range(scenario.setup.options.workers):
            self._add()

    def _add(self) -> None:
        self._started += 1
        self._nodes.append(Node(self, f"worker {self._started}"))

    def replace(self, node: Node) -> None:
        self._nodes.remove(node)
        self.scenario.outside.call_later(1, self._add)

    def wake_at(self, when: int) -> None:
        """Have every worker look at the store, just after a Run falls due."""
        now = self.scenario.scheduler.now
        when = max(when, now)
        if when not in self._pulses:
            self._pulses.add(when)
            self.scenario.outside.call_later((when - now) / SECOND + 0.001, self._pulse, when)

    def _pulse(self, when: int) -> None:
        self._pulses.discard(when)
        if self.scenario.checks.is_anything_due():
            for node in self._nodes:
                if node.worker is not None:
                    node.process.call_later(self.scenario.latency() / 10, node.store.pulse)
