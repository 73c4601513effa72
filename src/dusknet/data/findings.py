"""What is wrong or doubtful in a dataset, gathered by kind."""

from collections import defaultdict

from dusknet.errors import DusknetError, warn


class Findings:
    """Errors and warnings, kept so that one report can show them all."""

    def __init__(self, check_command: str) -> None:
        self._check_command = check_command
        """The command line that shows all of these findings."""
        self.errors: dict[str, list[str]] = defaultdict(list)
        """The error messages for each kind of fault."""
        self.warnings: dict[str, list[str]] = defaultdict(list)
        """The pictures, files or classes that each kind of warning is about."""

    def extend(self, other: "Findings") -> None:
        """Adds the findings of `other` that are new."""
        for own, new in ((self.errors, other.errors), (self.warnings, other.warnings)):
            for kind, examples in new.items():
                own[kind] = list(dict.fromkeys([*own[kind], *examples]))

    def raise_or_warn(self) -> None:
        """Raises the first error, or else gives a warning for each kind."""
        if messages := [message for kind in self.errors.values() for message in kind]:
            more = f". For {len(messages) - 1} more, run: {self._check_command}" if len(messages) > 1 else ""
            raise DusknetError(messages[0] + more)
        for kind, examples in self.warnings.items():
            warn(f"{kind}: {len(examples)}, such as {examples[0]}")
