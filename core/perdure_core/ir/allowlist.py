"""The names from outside a Plan that its code may use. Everything else is refused."""

from __future__ import annotations

import builtins
import functools
import importlib
import sys
from typing import Any

_EXCEPTIONS = """
    ArithmeticError AssertionError AttributeError BaseException BaseExceptionGroup BlockingIOError
    BrokenPipeError BufferError ChildProcessError ConnectionAbortedError ConnectionError
    ConnectionRefusedError ConnectionResetError EOFError Exception ExceptionGroup FileExistsError
    FileNotFoundError FloatingPointError GeneratorExit ImportError IndexError InterruptedError
    IsADirectoryError KeyError KeyboardInterrupt LookupError MemoryError ModuleNotFoundError
    NameError NotADirectoryError NotImplementedError OSError OverflowError PermissionError
    ProcessLookupError RecursionError ReferenceError RuntimeError StopAsyncIteration StopIteration
    SyntaxError SystemError SystemExit TimeoutError TypeError UnboundLocalError UnicodeDecodeError
    UnicodeEncodeError UnicodeError ValueError Warning ZeroDivisionError
"""

_PURE = {
    "builtins": _EXCEPTIONS
    + """
        Ellipsis NotImplemented abs aiter all anext any ascii bin bool bytearray bytes callable chr
        classmethod complex dict divmod enumerate filter float format frozenset getattr hasattr
        hash hex int isinstance issubclass iter len list map max min next object oct ord pow
        property range repr reversed round set setattr slice sorted staticmethod str sum super
        tuple type zip
    """,
    "abc": "ABC ABCMeta abstractmethod",
    "annotated_types": "Ge Gt Interval Le Len Lt MaxLen MinLen MultipleOf",
    "base64": """
        b16decode b16encode b32decode b32encode b64decode b64encode b85decode b85encode
        urlsafe_b64decode urlsafe_b64encode
    """,
    "binascii": "Error crc32 hexlify unhexlify",
    "bisect": "bisect bisect_left bisect_right insort insort_left insort_right",
    "calendar": "isleap leapdays monthrange timegm weekday",
    "collections": "Counter OrderedDict defaultdict deque namedtuple",
    "collections.abc": """
        Awaitable Callable Collection Coroutine Hashable Iterable Iterator Mapping MutableMapping
        MutableSequence Sequence Set Sized
    """,
    "contextlib": "nullcontext suppress",
    "copy": "copy deepcopy",
    "dataclasses": """
        FrozenInstanceError InitVar KW_ONLY MISSING asdict astuple dataclass field fields
        is_dataclass replace
    """,
    "datetime": "UTC date datetime time timedelta timezone tzinfo",
    "decimal": """
        Decimal DecimalException DivisionByZero InvalidOperation ROUND_05UP ROUND_CEILING
        ROUND_DOWN ROUND_FLOOR ROUND_HALF_DOWN ROUND_HALF_EVEN ROUND_HALF_UP ROUND_UP
    """,
    "difflib": "get_close_matches",
    "enum": "Enum Flag IntEnum IntFlag StrEnum auto unique",
    "fnmatch": "fnmatchcase",
    "fractions": "Fraction",
    "functools": "cache cached_property cmp_to_key lru_cache partial reduce total_ordering wraps",
    "hashlib": "blake2b blake2s md5 sha1 sha224 sha256 sha384 sha3_256 sha3_512 sha512",
    "heapq": "heapify heappop heappush heappushpop heapreplace merge nlargest nsmallest",
    "hmac": "compare_digest digest new",
    "html": "escape unescape",
    "http": "HTTPMethod HTTPStatus",
    "ipaddress": "IPv4Address IPv4Network IPv6Address IPv6Network ip_address ip_network",
    "itertools": """
        accumulate batched chain combinations combinations_with_replacement compress count cycle
        dropwhile filterfalse groupby islice pairwise permutations product repeat starmap
        takewhile tee zip_longest
    """,
    "json": "JSONDecodeError dumps loads",
    "math": """
        acos asin atan atan2 cbrt ceil comb copysign cos cosh degrees dist e erf exp exp2 expm1
        fabs factorial floor fmod frexp fsum gcd hypot inf isclose isfinite isinf isnan isqrt lcm
        ldexp log log10 log1p log2 modf nan perm pi pow prod radians remainder sin sinh sqrt tan
        tanh tau trunc
    """,
    "numbers": "Integral Number Real",
    "operator": """
        abs add and_ attrgetter concat contains eq floordiv ge getitem gt iadd index invert is_
        is_not itemgetter le lshift lt methodcaller mod mul ne neg not_ or_ pos pow rshift sub
        truediv truth xor
    """,
    "pathlib": "Path PurePosixPath",
    "posixpath": "basename dirname isabs join split splitext",
    "pydantic": """
        AfterValidator AliasChoices AnyHttpUrl AnyUrl AwareDatetime BaseModel BeforeValidator
        ConfigDict Discriminator EmailStr Field HttpUrl JsonValue NaiveDatetime NegativeInt
        NonNegativeFloat NonNegativeInt PlainSerializer PlainValidator PositiveFloat PositiveInt
        PrivateAttr RootModel SecretStr StrictBool StrictFloat StrictInt StrictStr
        StringConstraints Tag TypeAdapter UUID4 ValidationError ValidationInfo WrapValidator
        computed_field condecimal confloat conint conlist constr field_serializer field_validator
        model_serializer model_validator AliasGenerator AliasPath FiniteFloat NegativeFloat
        NonPositiveFloat NonPositiveInt SerializeAsAny SkipValidation StrictBytes UUID1 UUID3 UUID5
        WithJsonSchema WrapSerializer conbytes conset root_validator validator
    """,
    "pydantic.alias_generators": "to_camel to_pascal to_snake",
    "pydantic.dataclasses": "dataclass",
    "re": """
        A ASCII DOTALL I IGNORECASE M MULTILINE Match Pattern RegexFlag S U UNICODE VERBOSE X
        compile error escape findall finditer fullmatch match search split sub subn
    """,
    "shlex": "join quote split",
    "statistics": """
        StatisticsError fmean geometric_mean harmonic_mean mean median median_high median_low mode
        multimode pstdev pvariance quantiles stdev variance
    """,
    "string": """
        Template ascii_letters ascii_lowercase ascii_uppercase capwords digits hexdigits printable
        punctuation whitespace
    """,
    "struct": "calcsize pack unpack",
    "sys": "maxsize",
    "textwrap": "dedent fill indent shorten wrap",
    "types": "MappingProxyType NoneType SimpleNamespace",
    "typing": """
        Annotated Any Awaitable Callable ClassVar DefaultDict Deque Dict Final FrozenSet Generic
        Iterable Iterator List Literal Mapping NamedTuple NewType NotRequired Optional ParamSpec
        Protocol Required Self Sequence Set Tuple Type TypeVar TypedDict Union assert_never cast
        final runtime_checkable
    """,
    "unicodedata": "category combining normalize",
    "urllib.parse": """
        ParseResult SplitResult parse_qs parse_qsl quote quote_plus unquote unquote_plus urlencode
        urljoin urlparse urlsplit urlunparse urlunsplit
    """,
    "uuid": "NAMESPACE_DNS NAMESPACE_OID NAMESPACE_URL UUID uuid3 uuid5",
    "zlib": "adler32 crc32",
    "zoneinfo": "ZoneInfo ZoneInfoNotFoundError",
    "asyncio": """
        ALL_COMPLETED CancelledError FIRST_COMPLETED FIRST_EXCEPTION InvalidStateError QueueEmpty
        QueueFull
    """,
    "logging": "CRITICAL DEBUG ERROR INFO WARNING getLogger",
    "perdure": """
        Conflict ContractError NoRetry NotApplied PerdureError Rejected Retry RunCancelled RunError
        RunFailed RunFinished RunSuspended
    """,
}

# These need a Run, so no constant can be computed from them.
_OF_THE_RUN = {
    "builtins": "print",
    "time": "monotonic perf_counter time time_ns",
    "uuid": "uuid4",
    "random": """
        betavariate choice choices expovariate gauss getrandbits lognormvariate normalvariate
        randbytes randint random randrange sample shuffle triangular uniform
    """,
    "logging": "critical debug error exception info log warning",
    "asyncio": """
        BoundedSemaphore Condition Event Future LifoQueue Lock PriorityQueue Queue Semaphore Task
        TaskGroup as_completed create_task current_task ensure_future gather get_event_loop
        get_running_loop shield sleep timeout timeout_at wait wait_for
    """,
    "perdure": "context publish scope start",
    "perdure.wait": "request signal until",
}


def _qualified(table: dict[str, str]) -> frozenset[str]:
    return frozenset(f"{home}.{name}" for home, names in table.items() for name in names.split())


NEED_A_RUN = _qualified(_OF_THE_RUN)
ALLOWED = _qualified(_PURE) | NEED_A_RUN

#: Attributes that show the interpreter's insides, or where the source lives.
REFUSED_ATTRIBUTES = frozenset("""
    __builtins__ __closure__ __code__ __doc__ __file__ __globals__ __import__ __loader__
    __module__ __reduce__ __reduce_ex__ __sizeof__ __spec__ __subclasses__ __traceback__
    cr_await cr_code cr_frame f_back f_globals f_locals gi_code gi_frame tb_frame
""".split())


#: What a `Path` can do only outside a flow.
ON_THE_DISK = frozenset("""
    absolute chmod copy copy_into cwd exists expanduser glob group hardlink_to home is_block_device
    is_char_device is_dir is_fifo is_file is_mount is_socket is_symlink iterdir lchmod lstat mkdir
    move move_into open owner read_bytes read_text readlink rename replace resolve rglob rmdir
    samefile stat symlink_to touch unlink walk write_bytes write_text
""".split())


def _home(module: str) -> str:
    return "perdure_core.errors" if module == "perdure" else module


def native(name: str) -> Any:
    """The object that an allowed name means in ordinary Python."""
    module, _, attribute = name.rpartition(".")
    if name in ("perdure.Retry", "perdure.NoRetry"):
        module = "perdure_core.policies"
    return getattr(
        builtins if module == "builtins" else importlib.import_module(_home(module)), attribute
    )


@functools.cache
def _by_attribute() -> dict[str, list[str]]:
    index: dict[str, list[str]] = {}
    for name in sorted(_qualified(_PURE)):
        index.setdefault(name.rpartition(".")[2], []).append(name)
    index["PatternError"] = ["re.error"]
    return index


def name_of_native(thing: Any) -> str | None:
    """The allowed name of a class or function, found without importing anything."""
    for name in _by_attribute().get(getattr(thing, "__name__", ""), ()):
        module = name.rpartition(".")[0]
        if _home(module) in sys.modules:
            try:
                if native(name) is thing:
                    return name
            except AttributeError:  # newer than this Python
                pass
    return None
