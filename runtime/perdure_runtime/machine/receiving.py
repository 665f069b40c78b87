"""Decoding for one namespace of a linked Plan.

A flow and each of its modules have their own copy of a class, and the copies may differ. A value
that arrives takes the receiver's copy, so that `isinstance`, `is`, `except` and methods are right.
"""

from __future__ import annotations

from typing import Any

from perdure_core.contracts.contract import Contract
from perdure_core.errors import UnstorableValue
from perdure_core.link.compatibility import classes_of
from perdure_core.link.names import local_name, qualified
from perdure_core.values.classes import Outline, family_of, fields_of
from perdure_runtime.machine.codecs import FlowCodec


class ReceivingCodec(FlowCodec):
    def __init__(self, program: Any, contract: Contract, namespace: str) -> None:
        super().__init__(program)
        self._stand_ins = program.codec._stand_ins
        self._namespace = namespace
        self._agreed = classes_of(contract.schema).keys()
        self._received: dict[str, type] = {}

    def plan_class(self, name: str) -> type:
        if name not in self._received:
            sent = super().plan_class(name)
            self._received[name] = self._own_copy(sent) or self._with_own_ancestry(sent)
        return self._received[name]

    def _own_copy(self, sent: type) -> type | None:
        """A class that merely shares the name, and is in no contract, is another class."""
        name, family = self._local_name(sent), family_of(sent)
        try:
            own = super().plan_class(qualified(self._namespace, name))
        except UnstorableValue:
            return None
        is_agreed = any(self._local_name(base) in self._agreed for base in sent.__mro__)
        is_same = is_agreed or family == "exception" or fields_of(own) == fields_of(sent)
        return own if is_same and family_of(own) == family else None

    def _with_own_ancestry(self, sent: type) -> type:
        """A subclass that the receiver lacks must still be an instance of the base that it has."""
        base = next(filter(None, map(self._own_copy, sent.__mro__[1:])), None)
        if base is None or issubclass(sent, base) or family_of(sent) in ("enum", "tuple"):
            return sent
        outline = Outline(sent.__name__, family_of(sent), (sent, base), (), (), ())
        return self.outlined_class(("", sent.__name__), outline)

    def _local_name(self, cls: type) -> str:
        return local_name(self.plan_name(cls) or "")
