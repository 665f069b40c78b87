"""`hashlib` and `hmac` objects. Python hides their state, so they are stored as their input."""

from __future__ import annotations

import copy
from typing import Any

from perdure_core.ir.allowlist import native


class Digest:
    TRANSIENT = ("_native",)
    _native: Any = None

    def __init__(self, algorithm: str, /, *args: Any, **options: Any) -> None:
        self._algorithm = algorithm
        self._args = [bytes(each) if isinstance(each, bytearray) else each for each in args]
        self._options = options
        self._updates: list[bytes] = []
        self._state()

    def _state(self) -> Any:
        if self._native is None:
            self._native = native(self._algorithm)(*self._args, **self._options)
            for data in self._updates:
                self._native.update(data)
        return self._native

    def __repr__(self) -> str:
        return f"<{self.name} object>"

    def update(self, data: Any, /) -> None:
        self._state().update(data)
        self._updates.append(bytes(data))

    def copy(self) -> Digest:
        twin = copy.copy(self)
        twin._native, twin._updates = self._state().copy(), list(self._updates)
        return twin

    def digest(self) -> Any:
        return self._state().digest()

    def hexdigest(self) -> Any:
        return self._state().hexdigest()

    @property
    def name(self) -> Any:
        return self._state().name

    @property
    def digest_size(self) -> Any:
        return self._state().digest_size

    @property
    def block_size(self) -> Any:
        return self._state().block_size
