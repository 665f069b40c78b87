"""Which site of one Plan is which site of another."""

from __future__ import annotations

from collections import Counter, defaultdict

from perdure_core.diff.alignment import align, gaps
from perdure_core.ir.nodes import walk_definitions
from perdure_core.ir.plan import Plan


def match_sites(old: Plan, new: Plan) -> dict[str, str]:
    """Old site ids to new ones, one to one. A site with no sure counterpart is left out.

    Equal ids match, wherever they are, unless identical awaits were added or removed so that their
    numbers may have shifted. The rest match by label, between the same matched neighbours, if both
    Plans have equally many of that label there.
    """
    matched: dict[str, str] = {}
    new_sites = _by_function(new)
    for function, before in _by_function(old).items():
        matched |= _match(before, new_sites.get(function, []))
    return matched


def _by_function(plan: Plan) -> dict[str, list[str]]:
    sites = defaultdict(list)
    for _, node in walk_definitions(plan.ir["definitions"]):
        if site := node.get("site"):
            sites[site.partition("/")[0]].append(site)
    return sites


def _match(old: list[str], new: list[str]) -> dict[str, str]:
    old_twins, new_twins = Counter(map(_unnumbered, old)), Counter(map(_unnumbered, new))
    exact = {
        site: site for site in old if old_twins[_unnumbered(site)] == new_twins[_unnumbered(site)]
    }
    matched = dict(exact)
    for olds, news in gaps(align(old, new, exact.get), len(old), len(new)):
        left = _by_label([old[i] for i in olds if old[i] not in exact])
        right = _by_label([new[j] for j in news if new[j] not in exact])
        for label, sites in left.items():
            if len(sites) == len(right[label]):
                matched.update(zip(sites, right[label]))
    return matched


def _unnumbered(site: str) -> str:
    stem, _, number = site.rpartition("#")
    return stem if stem and number.isdigit() else site


def _by_label(sites: list[str]) -> defaultdict[str, list[str]]:
    found = defaultdict(list)
    for site in sites:
        found[_unnumbered(site).rsplit("~", 1)[0]].append(site)
    return found
