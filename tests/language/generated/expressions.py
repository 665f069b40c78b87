"""Random expressions. A form is Python with holes such as `<int>`, each filled at random."""

import re

LEAVES = {
    "int": ["a", "b", "c", "a", "b", "<digit>", "<digit>", "box.n", "len(xs)", "len(log)"],
    "list": ["xs", "ys", "box.items", "[a, b]", "[<digit>, <digit>, <digit>]"],
    "bool": ["a < b", "b % 2", "c > <digit>", "xs", "a != c", "len(log) % 2"],
    "digit": list("0123456"),
    "delay": ["0", "1", "2", "3", "5"],
    "limit": ["0", "1", "2", "4", "None"],
    "var": ["a", "b", "c"],
    "seq": ["xs", "ys", "box.items"],
    "key": ["'p'", "'q'", "'r'"],
    "flag": ["True", "False"],
    "op": ["+", "-", "^", "|"],
    "error": ["ValueError(a)", "KeyError(b)", "Oops(c, hint='h')", "ValueError", "Oops(<digit>)"],
    "caught": [
        *("ValueError", "KeyError", "Oops", "(ValueError, KeyError)", "Exception"),
        *("LookupError", "ArithmeticError", "TimeoutError", "(Oops, ValueError)"),
    ],
}

BRANCHES = {
    "int": {
        "step": "(await echo(<int>))",
        "step again": "(await echo(<int>))",
        "failing step": "(await check(<int>))",
        "binary": "(<int> <op> <int>)",
        "binary with await": "(<int> <op> await echo(<int>))",
        "division": "(<int> // (<int> % 7))",
        "unary": "(-<int>)",
        "conditional": "(<int> if <bool> else <int>)",
        "and": "(<int> and <int>)",
        "or": "(<int> or <int>)",
        "walrus": "(<walrus> := <int>)",
        "index": "(<list> or [0])[<int> % 2 - 1]",
        "lookup": "d.get(<key>, <int>)",
        "missing key": "d[<key>]",
        "call": "mix(<int>, <int>, scale=<int>)",
        "star call": "mix(<int>, *<list>, **d, z=<int>)",
        "method": "box.bump(<int>)",
        "async method": "(await box.fetch(<int>))",
        "mutating call": "grow(<seq>, <int>)",
        "recursion": "(await descend(<int> % 3, <seq>))",
        "closure call": "f(<int>)",
        "lambda default": "(lambda p, q=<int>: p + q + a)(<int>)",
        "next": "next(it, <int>)",
        "f-string": 'len(note(f"{a}:{await echo(b)!r:>{c % 4}}:{xs}"))',
        "sum": "sum(<list>)",
        "generator argument": "max((v + <inner> for v in <source>), default=0)",
        "dict display": "sum({<key>: <int>, **d, <key>: <int>}.values())",
        "set display": "len({<int>, <int>, *<list>})",
        "dict comprehension": "sum({<inner>: v + <inner> for v in <source>}.values())",
        "tuple index": "(<int>, <int>)[<int> % 2]",
        "dataclass": "Point(<int>, y=<int>).y",
    },
    "list": {
        "step": "(await echo(<list>))",
        "display": "[<int>, *<list>, <int>][:4]",
        "slice": "<list>[<int> % 2 : <int> % 5]",
        "concatenation": "(<list> + <list>)[-4:]",
        "comprehension": "[v + <inner> for v in <source>]",
        "filtered comprehension": "[<inner> for v in <source> if v % 2 or <inner>]",
        "nested comprehension": "[v + w for v in <source>[:2] for w in (<inner>, v)]",
        "set comprehension": "sorted({v % 3 + <inner> for v in <source>})",
        "sorted": "sorted(<list>, key=lambda v: (v + a) % 3)",
        "gather": "list(await asyncio.gather(echo(<int>), later(<delay>, <int>)))",
    },
    "bool": {
        "comparison": "(<int> < <int>)",
        "chained comparison": "(<int> <= <int> != <int>)",
        "membership": "(<int> in <list>)",
        "identity": "(<seq> is <list>)",
        "not": "(not <bool>)",
        "logic": "(<bool> and <bool> or <bool>)",
    },
    "iterator": {
        "list iterator": "iter(<list>)",
        "reversed": "reversed(<list>)",
        "range iterator": "iter(range(<int> % 5))",
        "dict iterator": "iter(d.values())",
        "lazy generator": "(v + a for v in <source> if v != b)",
        "map": "map(f, <list>)",
        "zip": "(v + w for v, w in zip(<seq>, <seq>))",
        "enumerate": "(v * w % 11 for v, w in enumerate(<seq>))",
        "filter": "filter(lambda v: v % 2, <list>)",
        "chain": "itertools.chain(<list>, <seq>)",
        "islice": "itertools.islice(itertools.count(<int>), 1, 5)",
        "accumulate": "itertools.accumulate(<list>)",
        "takewhile": "itertools.takewhile(lambda v: v != a, <list>)",
    },
}
_HOLE = re.compile(r"<([a-z]+)>")


class Expressions:
    """`used` collects the name of each construct that was written."""

    def __init__(self, random):
        self.random = random
        self.used = set()
        self.may_await = True
        self._in_comprehension = False

    def choose(self, forms):
        while True:
            name = self.random.choice(list(forms))
            form = forms[name]
            waits = "await" in form or "async" in form or "asyncio" in form
            if waits and not self.may_await or self._in_comprehension and ":=" in form:
                continue
            self.used.add(name)
            return form

    def fill(self, form, depth):
        return _HOLE.sub(lambda hole: self._hole(hole[1], depth, form), form)

    def _hole(self, kind, depth, form):
        if kind in ("inner", "source"):
            return self._comprehension_part(kind, depth, form)
        kind = "var" if kind == "walrus" else kind
        is_leaf = kind in LEAVES and (depth <= 0 or self.random.random() < 0.3)
        if is_leaf or kind not in BRANCHES:
            return self.fill(self.random.choice(LEAVES[kind]), 0)
        return self.fill(self.choose(BRANCHES[kind]), depth - 1)

    def _comprehension_part(self, kind, depth, form):
        outer = self.may_await, self._in_comprehension
        self._in_comprehension = True
        # With an `await` in it, a generator expression would be an asynchronous generator.
        self.may_await &= not (kind == "inner" and form.startswith("max("))
        text = self._hole("int" if kind == "inner" else "list", depth, form)
        self.may_await, self._in_comprehension = outer
        return text
