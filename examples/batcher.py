"""Items are gathered, and flushed when they go quiet, are enough, or grow old."""

from datetime import UTC, datetime, timedelta

from perdure import Retry, effect, flow, publish, wait

QUIET = timedelta(seconds=30)
MAX_AGE = timedelta(seconds=100)
MAX_SIZE = 5


@effect(retry=Retry(5), idempotent=True)
async def flush(items: list[str]) -> None:
    print(f"flushing {len(items)} items")


@flow
async def batcher() -> int:
    """Runs until it is sent `None`."""
    batches, stopping = 0, False
    while not stopping and (first := await wait.signal("item", str | None, within=None)):
        items, deadline = [first], datetime.now(UTC) + MAX_AGE
        reason = "size"
        while len(items) < MAX_SIZE:
            left = deadline - datetime.now(UTC)
            try:
                item = await wait.signal("item", str | None, within=min(QUIET, left))
            except TimeoutError:
                reason = "quiet" if QUIET < left else "age"
                break
            if item is None:
                reason, stopping = "stop", True
                break
            items.append(item)
        await flush(items)
        publish("batch", (reason, items))
        batches += 1
    return batches
