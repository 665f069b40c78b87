"""A fake bank, with a ledger on disk that Perdure knows nothing about.

It never deduplicates: a charge that is sent twice is taken twice, and the ledger shows it.
"""

from __future__ import annotations

import json
import os
import signal
from decimal import Decimal
from pathlib import Path


def _ledger() -> Path:
    return Path(os.environ.get("BANK_LEDGER", "ledger.jsonl"))


def entries() -> list[dict[str, str]]:
    lines = _ledger().read_text().splitlines() if _ledger().exists() else []
    return [json.loads(line) for line in lines]


def _append(**entry: str) -> dict[str, str]:
    entry = {"id": f"tx-{len(entries()) + 1}", **entry}
    with _ledger().open("a") as ledger:
        ledger.write(json.dumps(entry) + "\n")
        ledger.flush()
        os.fsync(ledger.fileno())
    return entry


def find(reference: str) -> dict[str, str] | None:
    return next((entry for entry in entries() if entry["reference"] == reference), None)


def charge(order: str, amount: Decimal, reference: str) -> dict[str, str]:
    entry = _append(kind="charge", order=order, amount=str(amount), reference=reference)
    if os.environ.get("BANK_KILLS_CALLER"):
        os.kill(os.getpid(), signal.SIGKILL)  # the money has moved, and the reply is lost
    return entry


def refund(of: str, reference: str) -> None:
    charged = find(of)
    if charged is not None and find(reference) is None:
        _append(
            kind="refund", order=charged["order"], amount=charged["amount"], reference=reference
        )
