"""Errors that the user can fix. They are shown without a stack trace."""


class DriftError(Exception):
    """A failure of the job. The command exits with status 1.

    The message is stored in `runs` and sent to channels, so it must not quote the source's values. `example` may
    quote them, because it is printed only to a terminal.
    """

    exit_status = 1

    def __init__(self, message: str, *, example: str | None = None) -> None:
        super().__init__(message)
        self.example = example


class ConfigError(DriftError):
    """An invalid config or call. The command exits with status 2."""

    exit_status = 2

    def __init__(self, *problems: str, example: str | None = None) -> None:
        self.problems = problems
        if len(problems) == 1:
            message = problems[0]
        else:
            bullet_list = "".join(f"\n  - {problem}" for problem in problems)
            message = f"{len(problems)} problems:{bullet_list}"
        super().__init__(message, example=example)


class SourceAbsentError(DriftError):
    """A source that does not exist yet, or that has no rows to read."""


class SourceMismatchError(ConfigError):
    """A config whose monitor is bound to another source. The run writes nothing under that monitor's name."""


class UsageError(ConfigError):
    """An invalid call of a command. The caller sees the error immediately, so no notification is sent."""
