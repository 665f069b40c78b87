import contextlib

from perdure import component, flow


@component
async def echo(value):
    return value


@component
async def fail(message):
    raise ValueError(message)


@flow
async def assignments():
    a = b = [await echo(1)]
    c, (d, *e), f = await echo([1, [2, 3, 4], 5])
    table = {}
    table[await echo("k")], g = await echo(6), 7
    table["k"] += await echo(10)
    a += [await echo(2)]
    a[await echo(0) :] *= 2
    del table[await echo("k")], g
    h: int = await echo(8)
    return a, b, c, d, e, f, table, h


@flow
async def order_of_evaluation():
    x = [1]
    n = 1

    def bump():
        nonlocal n
        n += 1
        return n

    parts = (n, bump(), await echo(n), n, *x, await echo(x.append(2)), *x)
    text = f"{x!r:>10}{await echo(x.append(3))}{x=}{n:{await echo(4)}d}"
    merged = {**{"a": n}, await echo("b"): bump(), "c": await echo(n)}
    chained = 1 < await echo(2) < await echo(1) < await echo(9)
    either = await echo(0) or await echo("") or (await echo(3) and await echo(4))
    return parts, text, merged, chained, either, await echo(1) if await echo(0) else await echo(2)


@flow
async def loops():
    seen = []
    items = [1, 2, 3]
    for item in items:
        if await echo(item) == 2:
            items.append(9)
            continue
        seen.append(item)
    else:
        seen.append(await echo("else"))
    n = 0
    while (n := await echo(n + 1)) < 5:
        if n == 3:
            break
    else:
        seen.append("never")
    table = {"a": 1, "b": 2}
    for key, value in table.items():
        table["b"] = await echo(20)
        seen.append((key, value))
    return seen, n


@flow
async def handlers():
    log = []
    for kind in range(5):
        try:
            try:
                if kind == 0:
                    await fail("zero")
                if kind == 1:
                    continue
                if kind == 2:
                    raise KeyError(await echo("two"))
                if kind == 4:
                    break
            except ValueError as error:
                log.append((await echo(str(error)), repr(error)))
                raise TypeError("wrapped") from error
            else:
                log.append(await echo("else"))
            finally:
                log.append(await echo(f"finally {kind}"))
        except (TypeError, KeyError) as error:
            await echo(None)
            log.append((repr(error), repr(error.__cause__), repr(error.__context__)))
    return log


async def overridden():
    try:
        return await echo("body")
    finally:
        await echo("cleanup")
        return await echo("finally")  # noqa: B012


async def kept():
    try:
        try:
            return [await echo("body")]
        finally:
            await echo("inner")
    finally:
        await echo("outer")


@flow
async def finally_with_return():
    return await overridden(), await kept()


@flow
async def raises_from_a_handler():
    try:
        await fail("first")
    except ValueError:
        await echo(1)
        try:
            await fail("second")
        finally:
            await echo(2)


@flow
async def matching():
    out = []
    for subject in ({"kind": "a", "n": 1}, [1, 2, 3], "text", None, 7):
        match await echo(subject):
            case {"kind": "a", **rest}:
                out.append(await echo(rest))
            case [first, *others] if await echo(first) == 1:
                out.append((first, await echo(others)))
            case str() | None:
                out.append(await echo("plain"))
            case other:
                out.append(other)
    return out


class Recorder:
    def __init__(self, log, swallow):
        self.log = log
        self.swallow = swallow

    async def __aenter__(self):
        self.log.append(await echo("enter"))
        return self

    async def __aexit__(self, kind, error, traceback):
        self.log.append(await echo(repr(error)))
        return self.swallow


@flow
async def context_managers():
    log = []
    async with Recorder(log, True) as outer, Recorder(log, False):
        await fail("inside")
    with contextlib.suppress(ValueError):
        await fail("suppressed")
    for _ in range(2):
        async with Recorder(log, False):
            continue
    return log, outer.swallow


@flow
async def exception_groups():
    log = []
    try:
        try:
            raise ExceptionGroup("all", [ValueError(1), KeyError(2), TypeError(3)])
        except* ValueError as group:
            log.append((await echo(1), repr(group)))
        except* KeyError:
            await echo(2)
            raise
    except ExceptionGroup as group:
        log.append(repr(group))
    return log


@flow
async def comprehensions():
    rows = [[await echo(i * j) for j in range(i)] for i in range(3) if await echo(i)]
    table = {await echo(k): (last := await echo(k * 2)) for k in "ab"}
    lazy = (n * n for n in range(5) if n != 2)
    first = next(lazy)
    await echo(None)
    adders = [lambda x, i=i: x + i for i in range(2)]
    await echo(None)
    return (
        rows,
        table,
        last,
        first,
        list(lazy),
        [add(1) for add in adders],
        {await echo(n) for n in (2, 1)},
    )
