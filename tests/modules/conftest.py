import textwrap

import pytest
from support.modules import import_source

HEADER = """
import asyncio
import enum
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from perdure import NoRetry, Rejected, Retry, component, effect, flow, scope, start, use, wait
"""


@pytest.fixture
def program(tmp_path):
    """Imports a source text, with the usual names, from a file of its own."""
    return lambda *parts: import_source(tmp_path, HEADER + "".join(map(textwrap.dedent, parts)))
