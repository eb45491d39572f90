"""The options that describe the input files."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import tzinfo

ID_ROLES = ("user", "key", "item", "event_id")
TAG_ROLE_PREFIX = "tag_"  # followed by a number, since a role is also an SQL column name


@dataclass(frozen=True)
class InputSchema:
    # Column names by role: `time`, `value`, ID_ROLES and tags. Only `time` can have more than one.
    columns: Mapping[str, tuple[str, ...]]
    encoding: str = "utf-8"
    time_format: str | None = None
    zone: tzinfo | None = None
    decimal: str | None = None
    sheet: str | None = None
    quoting: str | None = None

    @property
    def required_role(self) -> str:
        """The id that every event must have."""
        return "user" if "user" in self.columns else "key"

    @property
    def id_roles(self) -> list[str]:
        return [role for role in ID_ROLES if role in self.columns] + list(self.tag_names)

    @property
    def tag_names(self) -> dict[str, str]:
        """Maps the role of each tag to its name, which is that of its column."""
        return {role: names[0] for role, names in self.columns.items() if role.startswith(TAG_ROLE_PREFIX)}

    def describe_role(self, role: str) -> str:
        return f"tag {self.tag_names[role]!r}" if role in self.tag_names else role

    @property
    def flags_by_column(self) -> dict[str, str]:
        """Maps each requested column to a command-line flag that names it."""
        return {
            name: "--tag" if role in self.tag_names else "--" + role.replace("_", "-")
            for role, names in self.columns.items()
            for name in names
        }
