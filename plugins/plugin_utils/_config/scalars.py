"""Defines the scalar value types. Each accepts common notations, and rejects ambiguous input with a fix."""

import re
import ssl
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, TypeAdapter, ValidationError, ValidationInfo

# Importing rattler takes longer than reading an up-to-date lock.
lazy from rattler import MatchSpec
lazy from rattler.exceptions import InvalidMatchSpecError

from ...module_utils._utils.redaction import has_secret, redact_text
from .text_files import MAX_LIST_ITEMS, get_file_size, read_text_bytes

AUTO = "auto"

_Item = TypeVar("_Item")  # with a `type` statement, pydantic would hide `tuple` and add a JSON definition for each use
_NAME_SEGMENT_PATTERN = r"\w[\w.+-]*"
_SERVER_PATTERN = r"[A-Za-z0-9][A-Za-z0-9.-]*(?::\d+)?"
_MAX_VALUE_LENGTH = 200


def as_list(value: Any) -> Any:
    """Return `value` as a list: None becomes an empty list, and any other non-list value a list of one item."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _validate_list_length(value: Any) -> Any:
    if len(items := as_list(value)) > MAX_LIST_ITEMS:
        raise ValueError(f"This has {len(items):,} items, and the limit is {MAX_LIST_ITEMS:,}.")
    return items


def validate_scalar(scalar_type: Any, text: str) -> str:
    """Validate `text` from a file as `scalar_type`, by the same rules as an inventory value."""
    try:
        return _get_type_adapter(scalar_type).validate_python(text)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["ctx"]["error"]) from error


@cache
def _get_type_adapter(scalar_type: Any) -> TypeAdapter[str]:
    return TypeAdapter(scalar_type)


def build_pattern_validator(pattern: str, fix: str) -> AfterValidator:
    """Return a validator that strips a string and matches it against `pattern`, or reports `fix`."""

    def validate_text(text: str) -> str:
        text = unicodedata.normalize("NFC", text)  # macOS may store accented letters in decomposed form
        if len(text) > _MAX_VALUE_LENGTH or not re.fullmatch(pattern, text.strip()):
            raise ValueError(f"{redact_text(text)[:_MAX_VALUE_LENGTH]!r} is not allowed here. {fix}")
        return text.strip()

    return AfterValidator(validate_text)


def build_yaml_number_validator(highest_minor: int) -> BeforeValidator:
    """Return a validator that converts a YAML number to a version string.

    YAML reads 3.10 as the float 3.1, so a float is rejected if its minor version with a trailing zero would not exceed
    `highest_minor`.
    """

    def convert_number(value: Any) -> Any:
        if isinstance(value, float) and 0 < int(str(value).partition(".")[2] or 0) * 10 <= highest_minor:
            raise ValueError(
                f'YAML read the number {value}, which may have been {value}0. Quote it: "{value}0" or "{value}".'
            )
        return str(value).lower() if isinstance(value, int | float) else value

    return BeforeValidator(convert_number)


def _validate_pip_requirement(text: str) -> str:
    if has_secret(text):
        raise ValueError("This is a URL with credentials, which cannot be locked. Name the package and its version.")
    try:
        requirement = Requirement(text)
    except InvalidRequirement as error:
        raise ValueError(f"{text!r} is not a pip requirement. Write it like scikit-learn or torch==2.8.0.") from error
    if requirement.url:
        raise ValueError(f"{requirement.name} is given by a URL, which cannot be locked. Name it and its version.")
    return str(requirement)


def _validate_conda_spec(text: str) -> str:
    if len(text) > _MAX_VALUE_LENGTH:
        raise ValueError(f"The conda package has {len(text):,} characters, and the limit is {_MAX_VALUE_LENGTH}.")
    if "::" in text.removeprefix("conda-forge::") or "/" in text:
        raise ValueError(f"{text!r} names a channel, and packages come from conda-forge. Leave the channel out.")
    if re.match(r"\s*[\w.-]+(,|\s+[A-Za-z])", text):  # conda would read the second name as a version
        raise ValueError(f"{text!r} names more than one package. List each as a separate item.")
    try:
        MatchSpec(text)
    except InvalidMatchSpecError as error:
        raise ValueError(f"{text!r} is not a conda package. List each like numpy or scipy>=1.13.") from error
    return text.strip().removeprefix("conda-forge::")


def _build_secret_validator(pattern: str, fix: str) -> Callable[[SecretStr], SecretStr]:
    def validate_secret(secret: SecretStr) -> SecretStr:
        text = secret.get_secret_value().removeprefix("\ufeff").strip()
        if not (re.fullmatch(pattern, text) and text.isprintable()):
            raise ValueError(fix)
        return SecretStr(text)

    return validate_secret


def reject_prefix_with_space(prefix: str) -> str:
    """Return `prefix`, or raise ValueError if it contains a space."""
    if " " in prefix:
        raise ValueError(
            f"The prefix {prefix!r} has a space, and conda, Lmod and other packages' scripts cannot start from there: "
            "a #! line ends at a space. Set gpufleet_prefix to a directory with no spaces, not a symlink to this one."
        )
    return prefix


def resolve_controller_path(text: str, info: ValidationInfo) -> str:
    """Resolve the path `text` against the inventory directory in the validation context of `info`."""
    if has_secret(text):
        raise ValueError("Expected a path on the controller, got a URL with credentials. Download the file first.")
    return str(Path((info.context or {})["base_directory"], Path(text).expanduser()))


def validate_readable_file(path: str) -> str:
    """Return `path`, or raise ValueError unless it is a readable regular file."""
    get_file_size(Path(path))
    return path


def _validate_text_file(path: str) -> str:
    read_text_bytes(Path(path))
    return path


def validate_variable_value(text: str) -> str:
    """Return `text` without the line breaks around it. Lmod would run each further line as a shell command."""
    text = text.strip("\r\n")
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("The value has more than one line, or a control character such as a tab. Give one line.")
    return text


@lru_cache(maxsize=16)
def _read_ca_bundle(path: str) -> str:
    try:
        pem = Path(path).read_text(encoding="utf-8-sig", errors="replace")
        blocks = re.findall(r"(?s)-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", pem)
        text = "".join(f"{block}\n" for block in blocks)  # certificates only: the file may contain a private key
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (ssl.SSLError, ValueError, TypeError) as error:
        raise ValueError(f"{path} contains no certificates in PEM format. Convert it with `openssl x509`.") from error
    return text


_DOTTED_NUMBER_PATTERN = r"\d+(\.\d+)"
OneOrMany = Annotated[tuple[_Item, ...], BeforeValidator(_validate_list_length)]

PythonVersion = Annotated[
    str,
    build_yaml_number_validator(29),
    build_pattern_validator(rf"{_DOTTED_NUMBER_PATTERN}{{1,2}}", 'Write it like "3.12".'),
]
CudaVersion = Annotated[
    str,
    build_yaml_number_validator(9),
    build_pattern_validator(rf"auto|{_DOTTED_NUMBER_PATTERN}{{1,2}}", 'Write auto, or like "12.4".'),
]
LibraryVersion = Annotated[
    str,
    build_yaml_number_validator(99),
    build_pattern_validator(rf"auto|{_DOTTED_NUMBER_PATTERN}{{0,3}}", 'Write auto, or like "9.10".'),
]
DriverRelease = Annotated[
    str,
    build_yaml_number_validator(999),
    build_pattern_validator(r"\d{3}(\.\d+){0,2}", 'Write it like "580" or "580.95.05".'),
]
DriverVersion = Annotated[
    str,
    build_yaml_number_validator(999),
    build_pattern_validator(r"auto|\d{3}(\.\d+){0,2}", 'Write auto, or like "580".'),
]

PipRequirement = Annotated[str, AfterValidator(_validate_pip_requirement)]
CondaSpec = Annotated[str, AfterValidator(_validate_conda_spec)]

_ALLOWED_CHARACTERS_HINT = "Use letters, digits and _ . + -"
ModuleName = Annotated[
    str,
    build_pattern_validator(
        rf"{_NAME_SEGMENT_PATTERN}(/{_NAME_SEGMENT_PATTERN})*", f"{_ALLOWED_CHARACTERS_HINT}, with / before a version."
    ),
]
DirectoryName = Annotated[str, build_pattern_validator(r"\w[\w .+-]*", "Use letters, digits, spaces and _ . + -")]
UserName = Annotated[
    str, build_pattern_validator(r"[A-Za-z_][A-Za-z0-9_.-]{0,31}", "Use up to 32 letters, digits and _ . -")
]
InventoryName = Annotated[str, build_pattern_validator(r"\w[\w.:-]*", "Use letters, digits and _ . -")]
VariableName = Annotated[
    str, build_pattern_validator(r"[A-Za-z_][A-Za-z0-9_]*", "Use letters, digits and _, like TF_IMAGE.")
]
HOST_PATH_PATTERN = r"(?!.*/\.\.(/|$))~?(/[\w.+@-]+( +[\w.+@-]+)*)+/?"
HOST_PATH_FIX = "Start with / or ~/, and use letters, digits, spaces and _ . + @ -"
HostPath = Annotated[str, build_pattern_validator(HOST_PATH_PATTERN, HOST_PATH_FIX)]
Prefix = Annotated[HostPath, AfterValidator(reject_prefix_with_space)]
OsName = Annotated[str, build_pattern_validator(r"[a-z]+-[\d.]+", "Write it like debian-13.")]
GpuName = Annotated[str, build_yaml_number_validator(0)]
NoProxy = Annotated[str, build_pattern_validator(r"[\w.:*/,\[\]-]+", "Give a host name, a domain or an IP address.")]

Server = Annotated[str, build_pattern_validator(_SERVER_PATTERN, "Give host or host:port, with no https://.")]
ImageReference = Annotated[
    str,
    AfterValidator(lambda text: text.strip().removeprefix("docker://")),
    build_pattern_validator(
        rf"({_SERVER_PATTERN}/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@sha256:[0-9a-f]{{64}})?",
        "Write it like nvcr.io/nvidia/pytorch:25.02-py3.",
    ),
]


def _normalize_mirror_url(text: str) -> str:
    if "@" in text or has_secret(text):
        raise ValueError("The URL contains credentials, which would appear in output. Use a mirror without them.")
    return text.strip().rstrip("/")


MirrorUrl = Annotated[
    str,
    AfterValidator(_normalize_mirror_url),
    build_pattern_validator(r"https?://[\w.:/~%+\[\]-]+", "Give an http:// or https:// URL."),
]
Fingerprint = Annotated[
    str,
    AfterValidator(lambda text: "".join(text.split()).upper()),
    build_pattern_validator(r"[0-9A-F]{40}|[0-9A-F]{64}", "Give the full fingerprint, as `gpg --show-keys` prints it."),
]
ApiKey = Annotated[
    SecretStr,
    AfterValidator(
        _build_secret_validator(r"\S+", "The key is empty, or has spaces or hidden characters. Paste it again.")
    ),
]
ProxyUrl = Annotated[
    SecretStr,
    AfterValidator(
        _build_secret_validator(r"https?://[^\s'\"\\]+", "Write the proxy like http://proxy.example.org:3128.")
    ),
]
ControllerPath = Annotated[str, AfterValidator(resolve_controller_path)]
ControllerFile = Annotated[ControllerPath, AfterValidator(validate_readable_file)]
ControllerTextFile = Annotated[ControllerPath, AfterValidator(_validate_text_file)]
CaBundle = Annotated[ControllerTextFile, AfterValidator(_read_ca_bundle)]


def _normalize_script(text: str) -> str:
    if not text.strip() or "\0" in text:
        raise ValueError(
            "The command is empty or contains a NUL character. Expected a shell command like python main.py."
        )
    return "\n".join(text.strip().splitlines())


def convert_int_to_string(value: Any) -> Any:
    """Return `value` as a string if it is an integer or a boolean, and unchanged otherwise."""
    return str(int(value)) if isinstance(value, int) else value


Script = Annotated[str, AfterValidator(_normalize_script)]
EnvironmentVariables = dict[VariableName, Annotated[str, BeforeValidator(convert_int_to_string)]]

Alias = Annotated[str, build_pattern_validator(r"(?a)\w[\w.-]*", "Use ASCII letters, digits and _ . -")]
Port = Annotated[int, Field(ge=1, le=65535)]
