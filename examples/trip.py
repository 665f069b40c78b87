"""A trip is booked piece by piece. What to cancel, should a piece fail, is a list of lambdas."""

from dataclasses import dataclass

from perdure import Rejected, Retry, context, effect, flow


@dataclass
class Trip:
    traveller: str
    city: str
    nights: int


class Agency:
    """A stand-in for the providers. Pass one as the engine's `resources`."""

    def __init__(self, sold_out: tuple[str, ...] = ()) -> None:
        self.sold_out = sold_out
        self.bookings: dict[str, str] = {}


@effect(retry=Retry(3), idempotent=True)
async def book(kind: str, trip: Trip) -> str:
    agency: Agency = context().resources or Agency()
    if kind in agency.sold_out:
        raise Rejected(f"no {kind} is left in {trip.city}")
    agency.bookings[context().key] = kind
    return context().key


@effect(retry=Retry(10), idempotent=True)
async def cancel(reference: str) -> None:
    context().resources.bookings.pop(reference, None)


@flow
async def book_trip(trip: Trip) -> dict[str, str]:
    references, undos = {}, []
    try:
        for kind in ("flight", "hotel", "car"):
            references[kind] = await book(kind, trip)  # perdure: ignore[no-undo]
            undos.append(lambda kind=kind: cancel(references[kind]))
    except BaseException:  # a refusal, or a cancel
        for undo in reversed(undos):
            await undo()
        raise
    return references
