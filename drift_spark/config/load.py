"""Loading of a config from YAML or a mapping. All validation problems are reported together."""

import os
import posixpath
import re
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from drift_spark.config.model import Config, SourceConfig
from drift_spark.config.validators import format_suggestion
from drift_spark.core.errors import ConfigError

_PATH_SECTIONS = (("source",), ("reference", "source"), ("model", "labels", "source"), ("store",))
"""The key paths of the sections that have a `path` key."""
_DATA_FILE_SUFFIXES = (".csv", ".parquet", ".json", ".jsonl", ".orc")
_RemoteReader = Callable[[str], bytes]


def _select_implicit_resolvers() -> dict[Any, list[tuple[str, Any]]]:
    """Return SafeLoader's implicit resolvers for nulls and merge keys only, by a scalar's first character."""
    selected_resolvers = {}
    for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items():
        selected_resolvers[first_character] = [
            (tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))
        ]
    return selected_resolvers


class _ConfigLoader(yaml.SafeLoader):
    """A YAML loader that rejects duplicate keys and keeps scalars as strings, such as a column named `no` or `007`."""

    yaml_implicit_resolvers: ClassVar[Any] = _select_implicit_resolvers()  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def is_remote(location: str) -> bool:
    """Return whether `location` is a URL that only Spark can open, such as s3a://bucket/key or dbfs:/path."""
    return ":/" in location


def load_config(path: str | os.PathLike[str], read_remote: _RemoteReader | None = None) -> Config:
    """Load and validate the YAML file at `path`. `read_remote` fetches files that are given as URLs."""
    location = os.fspath(path)
    try:
        settings = _load_settings(location, read_remote, ())
        return _validate_settings(settings)
    except ConfigError as error:
        problems = [f"{location}: {problem}" for problem in error.problems]
        raise ConfigError(*problems) from None


def parse_config(settings: Mapping[str, Any]) -> Config:
    """Validate `settings`, which has the keys of the YAML file. Paths are relative to the working directory."""
    resolved_settings = _resolve_settings(dict(settings), str(Path.cwd()), None, ())
    return _validate_settings(resolved_settings)


def is_table_name(location: str) -> bool:
    """Return whether `location` is the name of a catalog table, and not a path."""
    if Path(location).exists() or location.lower().endswith(_DATA_FILE_SUFFIXES):
        return False
    return bool(re.fullmatch(r"[\w`]+(\.[\w`]+){0,2}", location))


def relocate_source(source: SourceConfig, location: str) -> SourceConfig:
    """Return a copy of `source` that reads the path or table `location`.

    The copy's format is detected from its files, so it uses the SQL scan.
    """
    changes: dict[str, str | None] = {
        "table": None,
        "path": None,
        "format": None,
        "date_partition": None,
        "scan": "sql",
    }
    if is_table_name(location):
        changes["table"] = location
    else:
        changes["path"] = resolve_location(location, str(Path.cwd()))
    return source.model_copy(update=changes)


def resolve_location(location: str, base_directory: str) -> str:
    """Return `location` as an absolute path or URL. A relative path is joined to `base_directory`, possibly a URL."""
    if is_remote(location):
        return location
    path = Path(location).expanduser()
    if location.startswith(("/", "~")):
        return posixpath.normpath(path)
    scheme, separator, base_path = base_directory.rpartition("://")
    joined_path = posixpath.join(base_path, path)
    return scheme + separator + posixpath.normpath(joined_path)


def _load_settings(
    location: str, read_remote: _RemoteReader | None, including_files: tuple[str, ...]
) -> dict[str, Any]:
    """Read and resolve one YAML file. `including_files` are the files that include it through `defaults`."""
    location = resolve_location(location, str(Path.cwd()))
    if location in including_files:
        raise ConfigError(f"defaults: {location} includes itself")
    error_prefix = f"defaults: {location}: " if including_files else ""
    try:
        content = _read_file(location, read_remote)
        settings = yaml.load(content, _ConfigLoader)
    except OSError as error:
        raise ConfigError(f"{error_prefix}cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # str(error) quotes the offending line, which may contain a secret.
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"{error_prefix}line {line_number}: {error.problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{error_prefix}is not text in UTF-8") from None
    if not isinstance(settings, dict):
        raise ConfigError(f"{error_prefix}must hold keys such as `name:` and `source:`; `drift-spark init` writes one")
    return _resolve_settings(settings, posixpath.dirname(location), read_remote, (*including_files, location))


def _read_file(location: str, read_remote: _RemoteReader | None) -> bytes:
    if read_remote and is_remote(location):
        return read_remote(location)
    return Path(location).read_bytes()


def _resolve_settings(
    settings: dict[str, Any], base_directory: str, read_remote: _RemoteReader | None, including_files: tuple[str, ...]
) -> dict[str, Any]:
    """Return `settings` with absolute paths, merged over the file that its `defaults` key names."""
    for section_keys in _PATH_SECTIONS:
        settings = _resolve_nested_path(settings, (*section_keys, "path"), base_directory)
    settings = _resolve_nested_path(settings, ("importance",), base_directory)

    defaults_location = settings.get("defaults")
    if not isinstance(defaults_location, str):
        return dict(settings)
    defaults_location = resolve_location(defaults_location, base_directory)
    default_settings = _load_settings(defaults_location, read_remote, including_files)
    return dict(_merge_settings(default_settings, settings | {"defaults": None}))


def _resolve_nested_path(value: Any, keys: tuple[str, ...], base_directory: str) -> Any:
    """Return a copy of `value` in which the path under `keys` is absolute. Invalid values are left to validation."""
    if not keys:
        if isinstance(value, str | Path) and value:
            return resolve_location(str(value), base_directory)
        return value
    key = keys[0]
    if not isinstance(value, dict) or key not in value:
        return value
    return value | {key: _resolve_nested_path(value[key], keys[1:], base_directory)}


def _merge_settings(base: Any, override: Any) -> Any:
    """Merge mappings recursively. Any other `override`, including a list, replaces `base`."""
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    return base | {key: _merge_settings(base.get(key), value) for key, value in override.items()}


def _validate_settings(settings: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        problems = [_format_problem(details) for details in error.errors()]
        raise ConfigError(*problems) from None


def _format_problem(error: ErrorDetails) -> str:
    """Format a pydantic error as `key.path[index]: description`."""
    key_path = ""
    for key in error["loc"]:
        key_path += f"[{key}]" if isinstance(key, int) else f".{key}"
    key_path = key_path.lstrip(".")
    description = _describe_error(error)
    return f"{key_path}: {description}" if key_path else description


def _describe_error(error: ErrorDetails) -> str:
    *section_keys, key = error["loc"] or ("",)
    if error["type"] == "extra_forbidden":
        return "unknown key" + format_suggestion(str(key), _list_valid_keys(section_keys))
    if error["type"] == "callable_type":
        return "is a secret, and must not be in a config; set `url_env` or `url_file`"
    if error["type"] == "missing":
        return "is required"
    if error["type"] == "model_type":
        valid_keys = _list_valid_keys([*section_keys, key])
        return f"must hold keys: {', '.join(valid_keys)}"
    if error["type"] == "literal_error":
        return f"is {error['input']!r}, and must be {error['ctx']['expected']}"
    return error["msg"].removeprefix("Value error, ").replace("Input should", "must")


def _list_valid_keys(section_keys: list[int | str]) -> list[str]:
    """Return the keys of the config section at `section_keys`. List indices in `section_keys` are skipped."""
    model: type[BaseModel] = Config
    for key in section_keys:
        if isinstance(key, str):
            model = _get_section_model(model.model_fields[key].annotation)
    return [field.alias or name for name, field in model.model_fields.items()]


def _get_section_model(annotation: Any) -> type[BaseModel]:
    """Return the model in an annotation of the form `Model`, `Model | None` or `list[Model]`."""
    candidates = (*typing.get_args(annotation), annotation)
    classes = [candidate for candidate in candidates if isinstance(candidate, type)]
    return next(candidate for candidate in classes if issubclass(candidate, BaseModel))
