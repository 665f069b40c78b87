"""Random statements. A line that holds only a hole, such as `<block>`, becomes several."""

from language.generated.expressions import Expressions

SIMPLE = {
    "assignment": "<var> = <int>",
    "step result": "<var> = await echo(<int>)",
    "logged step": "log.append(await echo(<int>))",
    "checked step": "<var> = await check(<int>)",
    "log": "log.append((<int>, list(<list>)))",
    "augmented assignment": "<var> <op>= <int>",
    "augmented attribute": "box.n += <int>",
    "augmented item": "d[<key>] += <int>",
    "augmented list": "<seq> += <list>[: max(0, 3 - len(xs + ys + box.items) // 3)]",
    "item assignment": "d[await echo(<key>)] = <int>",
    "slice assignment": "<seq>[<int> % 2 : 2] = <list>[:1]",
    "chained assignment": "<var> = d[<key>] = box.n = <int>",
    "unpacking": "<var>, (box.n, *ys) = <int>, [<int>, *<list>][:4]",
    "unpacking into awaits": "d[await echo(<key>)], <var> = <int>, <int>",
    "swap": "a, b = b, <int>",
    "alias": "<seq> = <list>",
    "append": "grow(<seq>, <int>)",
    "remove": "del <seq>[: <int> % 2]",
    "delete key": "d.pop(<key>, None)",
    "new iterator": "it = <iterator>",
    "half consumed": "it = <iterator>\nlog.append([next(it, 0), await echo(a), next(it, 0)])",
    "closure": "f = lambda p, q=<int>: (p + q + <var>) % 50",
    "bound method": "f = box.bump",
    "partial": "f = functools.partial(mix, <int>, scale=2)",
    "new object": "box = Crate(<int>, <list>)",
    "un-awaited call": "call@ = echo(<seq>)\ngrow(xs, <int>)\nlog.append(await call@)",
    "short-lived variable": "t@ = <int>\nawait echo(a)\nif <bool>:\n    t@ = <int>\nlog.append(t@)",
    "maybe unbound": "if <bool>:\n    t@ = <int>\nawait echo(b)\nlog.append(t@)",
    "deleted variable": "t@ = <int>\nawait echo(c)\ndel t@",
    "assert": "assert <bool> or <bool>, <int>",
    "raise": "if <bool>:\n    raise <error>",
    "raise from": "if <bool>:\n    raise <error> from <error>",
    "raise a group": "if <bool>:\n    raise ExceptionGroup('g', [Oops(<int>), KeyError(<int>)])",
}
JUMPS = {
    "return": "if <bool>:\n    return <int>",
    "break": "if <bool>:\n    break",
    "continue": "if <bool>:\n    continue",
}
COMPOUND = {
    "if": "if <bool>:\n    <block>\nelif <bool>:\n    <block>\nelse:\n    <block>",
    "for": "for <var> in <list>:\n    <loop>",
    "for over a changing list": "for <var> in xs:\n    grow(xs, a)\n    <loop>\nelse:\n    <block>",
    "for over a dict": "for k@, <var> in d.items():\n    <loop>\n    log.append(k@)",
    "for over an iterator": "for <var> in it:\n    <loop>",
    "for into an item": "for d[await echo(<key>)] in <list>:\n    <loop>",
    "loop-carried": "t@ = 0\nfor _ in range(2):\n    log.append(t@)\n    t@ = <int>\n    <loop>",
    "async for": "async for <var> in Pages(<int> % 3):\n    <loop>\nelse:\n    <block>",
    "while": "n@ = 0\nwhile (n@ := n@ + 1) < 3 and <bool>:\n    <loop>\nelse:\n    <block>",
    "except": "try:\n    <risky>\nexcept <caught> as e@:\n    <block>\n    log.append(story(e@))",
    "except, else and finally": (
        "try:\n    <risky>\nexcept <caught>:\n    <block>\nexcept <caught> as e@:\n"
        "    log.append(story(e@))\nelse:\n    <block>\nfinally:\n    <block>"
    ),
    "raise again": "try:\n    <risky>\nexcept <caught>:\n    <block>\n    raise",
    "variable for a handler": (
        "t@ = 1\ntry:\n    <risky>\n    t@ = await check(<int>)\nexcept Exception:\n    pass\n"
        "log.append(t@)"
    ),
    "finally": "try:\n    <risky>\nfinally:\n    <block>",
    "jump to finally": "try:\n    <block>\n    <jump>\nfinally:\n    await echo(a)\n    <block>",
    "jump out of finally": "try:\n    <risky>\nfinally:\n    <block>\n    <jump>",
    "except*": (
        "try:\n    <risky>\nexcept* <caught> as e@:\n    <sealed>\n    log.append(story(e@))\n"
        "except* <caught>:\n    <sealed>"
    ),
    "except* that raises again": "try:\n    <risky>\nexcept* <caught>:\n    <sealed>\n    raise",
    "with": "with Guard(log, <flag>) as <var>:\n    <risky>",
    "suppress": "with contextlib.suppress(ValueError, KeyError):\n    <block>",
    "async with": "async with Session(log) as <var>:\n    <risky>",
    "two managers": "async with Session(log), Session(log) as box.n:\n    <block>",
    "match a sequence": (
        "match <list>:\n    case [a, b] if <bool>:\n        <block>\n"
        "    case [0 | 1 | 2 as c, *ys]:\n        <block>\n    case _:\n        <block>"
    ),
    "match an object": (
        "match Point(<int> % 2, <int>), d:\n    case Point(0, y=b), {'p': a} if <bool>:\n"
        "        <block>\n    case Point(x=1), {'q': c, **m@}:\n        <block>\n"
        "        log.append(m@)"
    ),
    "def with nonlocal": "def g@(p):\n    <plain>\n    return p + a\nlog.append(g@(<int>))",
    "async def": "async def g@(p):\n    <function>\n    return p + b\n<var> = await g@(<int>) or 0",
    "recursive closure": (
        "async def g@(p):\n    <function>\n    return p and p + await g@(p - 1)\n"
        "log.append(await g@(2))"
    ),
}
#: `<job>` defines `job@`, an `async def` of random statements.
CONCURRENT = {
    "gather jobs": "<job>\nlog.append(await asyncio.gather(job@(1), job@(2), later(<delay>, a)))",
    "gather exceptions": (
        "<job>\nr@ = await asyncio.gather(job@(1), check(<int>), return_exceptions=True)\n"
        "log.append(repr(r@))"
    ),
    "task": "<job>\nt@ = asyncio.create_task(job@(<delay>))\n<block>\nlog.append(await t@)",
    "cancel": (
        "<job>\nt@ = asyncio.create_task(job@(<delay>))\nawait <pause>\nlog.append(t@.cancel())\n"
        "try:\n    await t@\nexcept asyncio.CancelledError:\n    log.append(t@.cancelled())"
    ),
    "wait": (
        "<job>\nt@ = [asyncio.create_task(job@(n)) for n in (<delay>, <delay>)]\n"
        "r@ = await asyncio.wait(t@, timeout=<limit>, return_when=<until>)\n"
        "log.append([each in r@[0] for each in t@])\n"
        "log.append(repr(await asyncio.gather(*t@, return_exceptions=True)))"
    ),
    "as_completed": (
        "<job>\nt@ = [asyncio.create_task(job@(n)) for n in (<delay>, <delay>)]\n"
        "for r@ in asyncio.as_completed(t@):\n    log.append(await r@)"
    ),
    "timeout": (
        "try:\n    async with asyncio.timeout(<limit>):\n        <block>\n        await <pause>\n"
        "except TimeoutError:\n    <block>"
    ),
    "wait_for": (
        "<job>\ntry:\n    log.append(await asyncio.wait_for(job@(<delay>), <limit>))\n"
        "except TimeoutError:\n    log.append('late')"
    ),
    "shield": (
        "<job>\nt@ = asyncio.create_task(job@(<delay>))\ntry:\n    async with asyncio.timeout(1):\n"
        "        await asyncio.shield(t@)\nexcept TimeoutError:\n    log.append(await t@)"
    ),
    "task group": (
        "<job>\nasync with asyncio.TaskGroup() as group@:\n    group@.create_task(job@(<delay>))\n"
        "    group@.create_task(later(<delay>, b))\n    <block>"
    ),
    "failing task group": (
        "try:\n    async with asyncio.TaskGroup() as group@:\n"
        "        group@.create_task(later(<delay>, 3))\n"
        "        group@.create_task(later(<delay>, a))\n"
        "        await <pause>\nexcept* ValueError as e@:\n    log.append(story(e@))\n    <sealed>"
    ),
    "lock": (
        "lock@ = asyncio.<lock>\n<job>\nasync def held@(p):\n    async with lock@:\n"
        "        log.append(p)\n        return await job@(p)\n"
        "log.append(await asyncio.gather(held@(1), held@(0), asyncio.wait_for(held@(2), <limit>)))"
    ),
    "event": (
        "event@ = asyncio.Event()\nasync def woken@():\n    await event@.wait()\n    <function>\n"
        "t@ = asyncio.gather(woken@(), woken@())\nawait <pause>\nevent@.set()\n<block>\nawait t@"
    ),
    "queue": (
        "queue@ = asyncio.<queue>(1)\nasync def drain@():\n    while True:\n"
        "        log.append(await echo(await queue@.get()))\n        queue@.task_done()\n"
        "t@ = [asyncio.create_task(drain@()) for _ in range(2)]\nfor <var> in <list>:\n"
        "    await queue@.put(a)\n    <loop>\nawait queue@.join()\nt@[0].cancel()"
    ),
}
_WORDS = {
    "<pause>": ["asyncio.sleep(<delay>)", "echo(a)", "later(<delay>, 1)"],
    "<until>": ["asyncio.FIRST_COMPLETED", "asyncio.FIRST_EXCEPTION", "asyncio.ALL_COMPLETED"],
    "<lock>": ["Lock()", "Semaphore(1)", "Semaphore(2)", "BoundedSemaphore(2)"],
    "<queue>": ["Queue", "LifoQueue", "PriorityQueue"],
}
_FAILURES = ["await check(<int>)", SIMPLE["raise"], SIMPLE["raise a group"], "c //= <int> % 2"]
_JOB = (
    "async def job@(p):\n    <function>\n    await asyncio.sleep(p)\n    return await check(p + a)"
)


def indented(lines, by="    "):
    return [by + line for line in lines]


class Statements(Expressions):
    def __init__(self, random, size):
        super().__init__(random)
        self._left = size
        self._serial = 0

    def block(self, depth, jumps):
        """`jumps` names those of `return`, `break` and `continue` that Python allows here."""
        count = self.random.choice((1, 1, 2)) if self._left > 0 else 1
        return [line for _ in range(count) for line in self.statement(depth, jumps)]

    def statement(self, depth, jumps):
        self._left -= 1
        self._serial += 1
        roll = self.random.random()
        if depth > 0 and self._left > 0 and roll < 0.3 + 0.2 * depth:
            forms = CONCURRENT if self.may_await and self.random.random() < 0.3 else COMPOUND
        else:
            forms = {name: JUMPS[name] for name in jumps} if jumps and roll > 0.9 else SIMPLE
        return self._lines(self.choose(forms), self._serial, depth - 1, jumps)

    def _lines(self, form, serial, depth, jumps):
        lines = []
        for line in form.replace("@", str(serial)).splitlines():
            text = line.lstrip()
            lines += indented(self._line(text, serial, depth, jumps), line.removesuffix(text))
        return lines

    def _line(self, text, serial, depth, jumps):
        match text:
            case "<block>":
                return self.block(depth, jumps)
            case "<loop>":
                return self.block(depth, sorted({*jumps, "break", "continue"}))
            case "<sealed>":
                return self.block(depth, [])
            case "<risky>":
                failure = self.random.choice(_FAILURES[not self.may_await :])
                return self.block(depth, jumps) + self._lines(failure, serial, depth, jumps)
            case "<jump>" if jumps:
                jump = self.random.choice(jumps)
                self.used.add(f"{jump} with finally")
                return self._lines(JUMPS[jump], serial, depth, jumps)
            case "<jump>":
                return ["pass"]
            case "<job>":
                return self._lines(_JOB, serial, depth, jumps)
            case "<function>" | "<plain>":
                outer, self.may_await = self.may_await, text == "<function>"
                body = self.block(depth, ["return"])
                self.may_await = outer
                return ["nonlocal a, b, c, xs, ys, box, it, f", *body]
        for hole, words in _WORDS.items():
            text = text.replace(hole, self.random.choice(words))
        return [self.fill(text, self.random.choice((0, 1, 1, 2)))]
