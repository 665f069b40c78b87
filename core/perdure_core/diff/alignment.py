"""Pairing the items of two sequences in order, in time that is near linear."""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
Pair = tuple[int, int]
#: An item whose key is None is left for a later key to pair.
Key = Callable[[T], Hashable | None]


def align(old: Sequence[T], new: Sequence[T], *keys: Key[T]) -> list[Pair]:
    """Rising pairs of indexes. Each key pairs what it can between the pairs made before it."""
    pairs: list[Pair] = []
    for key in keys:
        for olds, news in list(gaps(pairs, len(old), len(new))):
            if olds and news:
                left = [(i, found) for i in olds if (found := key(old[i])) is not None]
                right = [(j, found) for j in news if (found := key(new[j])) is not None]
                pairs += _common(left, right)
        pairs.sort()
    return pairs


def gaps(pairs: list[Pair], old_length: int, new_length: int) -> Iterator[tuple[range, range]]:
    """What lies before each pair, and after the last."""
    i = j = 0
    for next_i, next_j in [*pairs, (old_length, new_length)]:
        yield range(i, next_i), range(j, next_j)
        i, j = next_i + 1, next_j + 1


def _common(old: list[tuple[int, Hashable]], new: list[tuple[int, Hashable]]) -> list[Pair]:
    """Patience diff. `difflib` is quadratic in a flow whose lines repeat."""
    pairs: list[Pair] = []
    pending = [(old, new)]
    while pending:
        old, new = pending.pop()
        shorter = min(len(old), len(new))
        head = next((n for n in range(shorter) if old[n][1] != new[n][1]), shorter)
        tail = next((n for n in range(shorter - head) if old[~n][1] != new[~n][1]), shorter - head)
        pairs += [(old[n][0], new[n][0]) for n in (*range(head), *range(-tail, 0))]
        old, new = old[head : len(old) - tail], new[head : len(new) - tail]
        if anchors := _longest_rising(_candidates([k for _, k in old], [k for _, k in new])):
            pairs += [(old[i][0], new[j][0]) for i, j in anchors]
            pending += [
                (old[olds.start : olds.stop], new[news.start : news.stop])
                for olds, news in gaps(anchors, len(old), len(new))
                if olds and news
            ]
    return pairs


def _candidates(old: list[Hashable], new: list[Hashable]) -> list[Pair]:
    """The keys that occur once on each side or, failing those, each nth with its nth."""
    places: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for j, key in enumerate(new):
        places[key].append(j)
    counts = Counter(old)
    unique = [
        (i, places[key][0]) for i, key in enumerate(old) if counts[key] == len(places[key]) == 1
    ]
    return unique or [(i, places[key].popleft()) for i, key in enumerate(old) if places[key]]


def _longest_rising(pairs: list[Pair]) -> list[Pair]:
    ends: list[int] = []  # for each length, the pair that ends the best such run
    before: list[int] = []
    for index, (_, j) in enumerate(pairs):
        length = bisect.bisect_left(ends, j, key=lambda end: pairs[end][1])
        before.append(ends[length - 1] if length else -1)
        ends[length : length + 1] = [index]
    found, index = [], ends[-1] if ends else -1
    while index >= 0:
        found.append(pairs[index])
        index = before[index]
    return found[::-1]
