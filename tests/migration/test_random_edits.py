"""Random edits of random flows, with a Run at each wait. The ledger of effects is the judge.

`PERDURE_MIGRATION_SEEDS=1000`, with `--timeout 0`, makes a campaign of it.
"""

import copy
import os
import random
from collections import Counter

SEEDS = int(os.environ.get("PERDURE_MIGRATION_SEEDS", "25"))
HEADERS = {"loop": "for _ in range(2):", "scope": "async with scope():", "if": "if n >= 0:"}


class Writer:
    """A block is a list of `[kind, name, inner block]`."""

    def __init__(self, rng):
        self.rng, self.count = rng, 0

    def statement(self, depth):
        self.count += 1
        name = f"x{self.count}"
        kinds = ["act"] * 4 + ["wait"] * 2 + [*HEADERS, "helper"] * (depth < 2)
        kind = self.rng.choice(kinds)
        inner = None if kind in ("act", "wait") else self.block(depth + 1, 3)
        return [kind, name, inner]

    def block(self, depth, size):
        return [self.statement(depth) for _ in range(self.rng.randint(2, size))]

    def edit(self, program):
        rng = self.rng
        block = rng.choice([each for each in blocks(program) if each])
        at = rng.randrange(len(block))
        match rng.choice(["insert", "delete", "move", "move", "move", "wrap", "unwrap"]):
            case "insert":
                block.insert(at, self.statement(2))
            case "delete":
                del block[at]
            case "move":
                moved, into = block.pop(at), rng.choice(list(blocks(program)))
                into.insert(rng.randint(0, len(into)), moved)
            case "wrap":
                self.count += 1
                block[at] = [rng.choice([*HEADERS, "helper"]), f"x{self.count}", [block[at]]]
            case "unwrap":
                block[at : at + 1] = block[at][2] or [block[at]]


def blocks(block):
    yield block
    for _, _, inner in block:
        yield from blocks(inner) if inner is not None else ()


def counts(block, kind, times=1):
    found = Counter()
    for own, name, inner in block:
        found[name] += times * (own == kind)
        found += counts(inner or [], kind, times * (2 if own == "loop" else 1))
    return +found


def render(block, helpers):
    lines = ["pass"]
    for kind, name, inner in block:
        body = ["    " + line for line in render(inner or [], helpers)]
        if kind == "act":
            lines.append(f'await act(f"{{n}}:{name}")')
        elif kind == "wait":
            lines.append(f'await wait.signal("go", int, within=10**7 + {name[1:]})')
        elif kind == "helper":
            helpers += [f"async def {name}(n):", *body]
            lines.append(f"await {name}(n)")
        else:
            lines += [HEADERS[kind], *body]
    return lines


def version(versions, program):
    """Odd Runs fail at the end, so they must undo all that they did."""
    helpers = []
    end = ['await wait.signal("end", int, within=None)', "if n % 2:", '    raise Rejected("no")']
    body = ['await act(f"{n}:first")', *render(program, helpers), *end]
    return versions("\n".join(body), "\n".join(helpers))


async def campaign(versions, seed):
    rng = random.Random(seed)
    writer = Writer(rng)
    before = [*writer.block(0, 6), ["wait", "x0", None]]
    after = copy.deepcopy(before)
    for _ in range(rng.randint(1, 2)):
        writer.edit(after)
    old, new = version(versions, before), version(versions, after)
    waits = counts(before, "wait").total()
    async with versions.engine(old) as engine:
        for n in range(min(waits, 6)):
            run = await engine.start(old.job(n), id=f"{seed}/{n}")
            for _ in range(rng.randrange(waits)):
                await run.signal("go", 0)
            assert (await engine.parked(run)).state == "waiting"
    report = await versions.migrate(new)
    async with versions.engine(new) as engine:
        for moved in report.migrated:
            run = await engine.get(moved.run_id)
            while (await engine.parked(run)).state == "waiting":
                await run.signal((await run.status()).waiting_for[0].name, 0)
            n = int(moved.run_id.partition("/")[2])
            assert (end := await run.status()).state == ("failed" if n % 2 else "completed"), (
                seed,
                end.reason,
            )
            check_ledger(versions.ledger, n, counts(before, "act"), counts(after, "act"), seed)
    return report


def check_ledger(ledger, n, old, new, seed):
    applied = [(what, key) for what, key in ledger if what.startswith(f"{n}:")]
    undone = [(what[5:], key) for what, key in ledger if what.startswith(f"undo {n}:")]
    assert len({key for _, key in applied}) == len(applied), seed
    assert undone == applied[::-1] * (n % 2), seed
    done = Counter(what.partition(":")[2] for what, _ in applied)
    for name in old.keys() | new.keys():
        # A loop's earlier turns were the old Plan's, and its later ones are the new Plan's.
        fewest, most = sorted((old[name], new[name]))
        assert fewest <= done[name] <= most, (seed, name)


async def test_no_migration_skips_repeats_or_forgets_to_undo_an_effect(versions):
    moved = blocked = 0
    for seed in range(SEEDS):
        versions.ledger.clear()
        versions.db = versions.db.with_name(f"{seed}.db")
        report = await campaign(versions, seed)
        moved, blocked = moved + len(report.migrated), blocked + len(report.blocked)
    print(f"{moved} Runs moved, {blocked} were blocked")
    assert moved > SEEDS / 2 and blocked > SEEDS / 4
