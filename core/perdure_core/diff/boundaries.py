"""Changes to what a Plan promises and asks of the outside: its steps, contracts and needs."""

from __future__ import annotations

from collections.abc import Iterator

from perdure_core.contracts.fit import misfit
from perdure_core.contracts.shapes import Schema
from perdure_core.diff.changes import Change
from perdure_core.diff.contracts import differences
from perdure_core.diff.lines import Line
from perdure_core.ir.literals import text_of
from perdure_core.ir.nodes import Node
from perdure_core.ir.plan import Plan, short_id
from perdure_core.link.linker import revisions_in


def for_callers(old: Plan, new: Plan) -> Iterator[Change]:
    before, after = (plan.ir["definitions"][plan.entry] for plan in (old, new))
    if old.entry != new.entry:
        yield Change("breaking", "changed", new.entry, f"flow {old.entry} is now {new.entry}")
    if problem := misfit(before["input"], after["input"], "input"):
        message = f"callers' input to {new.entry} may no longer fit: {problem}"
        yield Change("breaking", "contract", new.entry, message)
    if problem := misfit(after["output"], before["output"], "result"):
        message = f"the result of {new.entry} may no longer fit its callers: {problem}"
        yield Change("breaking", "contract", new.entry, message)


def of_flows(old: Plan, new: Plan) -> Iterator[Change]:
    for name, after in new.ir["definitions"].items():
        before = old.ir["definitions"].get(name)
        if before and before["op"] == after["op"] == "use":
            yield from _signature(name, before, after)
        elif before and before["op"] == after["op"] == "flow":
            yield from _signature(name, before, after)
            if before["compensated"] != after["compensated"]:
                was, now = (each["compensated"] or "nothing" for each in (before, after))
                message = f"after compensating, {name} ran {was} and now runs {now}"
                yield Change("review", "changed", name, message)


def of_modules(old: Plan, new: Plan) -> Iterator[Change]:
    """What a new revision changes is reported with its own definitions."""
    before = revisions_in(old)
    for module, now in revisions_in(new).items():
        if (was := before.get(module, now)) != now:
            message = f"module {module} was {short_id(was)}, is now {short_id(now)}"
            yield Change("compatible", "changed", module, message)


def of_steps(old: Plan, new: Plan) -> Iterator[Change]:
    olds, news = old.ir["steps"], new.ir["steps"]
    for name in sorted(olds.keys() | news.keys()):
        before, after = olds.get(name), news.get(name)
        if before is None:
            yield Change("review", "added", name, f"new {_noun(after)} {name} is reachable")
        elif after is None:
            yield Change("compatible", "removed", name, f"{_noun(before)} {name} is no longer used")
        elif before != after:
            yield from _signature(name, before, after)
            yield from _safety(name, before, after)


def of_cymule(old: Plan, new: Plan) -> Iterator[Change]:
    """What Cymule's Plans declare of a step, and the IR does not hold."""
    for kind in ("components", "effects"):
        before, after = (
            {each["id"]: each for each in plan.ir.get("cymule", {}).get(kind, ())}
            for plan in (old, new)
        )
        for name in sorted(before.keys() & after.keys()):
            for part in ("requirements", "profile"):
                if before[name].get(part) != after[name].get(part):
                    yield Change("review", "safety", name, f"the {part} of {name} changed")


def of_needs(old: list[Line], new: list[Line]) -> Iterator[Change]:
    """The messages, queues and published values that the lines of two Plans name."""
    before, after = _messages(old), _messages(new)
    for title in sorted(before.keys() & after.keys()):
        for was, now in zip(before[title], after[title]):
            yield from _contract(title, title, was, now)
    for queue in sorted(_queues(new) - _queues(old)):
        yield Change("review", "added", queue, f"it now needs a worker on queue {queue!r}")
    for name in sorted(_published(old) - _published(new)):
        yield Change("review", "removed", name, f"it no longer publishes {name!r}")


def _noun(step: Node) -> str:
    return "effect" if step["effect"] else "component"


def _signature(name: str, before: Node, after: Node) -> Iterator[Change]:
    yield from _contract(name, f"the input of {name}", before["input"], after["input"])
    yield from _contract(name, f"the result of {name}", before["output"], after["output"])
    was, now = ([(p["name"], p["kind"]) for p in each["params"]] for each in (before, after))
    if was != now and dict(was).keys() == dict(now).keys():
        yield Change("review", "contract", name, f"{name} takes its arguments in another way")


def _contract(name: str, boundary: str, before: Schema, after: Schema) -> Iterator[Change]:
    found = differences(before, after) or [("", "changed")] * (before != after)
    for pointer, what in found:
        message = f"{boundary}: {pointer} {what}" if pointer else f"{boundary} {what}"
        yield Change("review", "contract", name, message, pointer=pointer)


def _safety(name: str, before: Node, after: Node) -> Iterator[Change]:
    was, now = before["effect"], after["effect"]
    if was and now:
        for key in sorted(was):
            if was[key] != now[key]:
                what = f"{key} was {was[key]!r}, is now {now[key]!r}"
                if key in ("undo", "reconcile"):
                    what = f"it {'gained' if now[key] else 'lost'} its {key}"
                yield Change("review", "safety", name, f"effect {name}: {what}")
    elif was or now:
        became = "an effect" if now else "a component"
        yield Change("review", "safety", name, f"{_noun(before)} {name} is now {became}")


def _messages(lines: list[Line]) -> dict[str, list[Schema]]:
    found: dict[str, list[Schema]] = {}
    for line in lines:
        for node in line.nodes:
            if node["op"] == "message":
                found.setdefault(f"{node['kind']} {node['name']!r}", []).append(node["contract"])
    return found


def _published(lines: list[Line]) -> set[str]:
    """Callers and a rollout's metric ask for these by name."""
    return {
        node["args"] and text_of(node["args"][0]) or "(computed)"
        for line in lines
        for node in line.nodes
        if node["op"] == "call" and node["function"].get("name") == "perdure.publish"
    }


def _queues(lines: list[Line]) -> set[str]:
    return {
        text_of(keyword["value"]) or "(computed)"
        for line in lines
        for node in line.nodes
        if node["op"] == "call" and node["function"].get("name") == "options"
        for keyword in node["keywords"]
        if keyword["name"] == "queue"
    }
