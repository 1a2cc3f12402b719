"""The keys of a `scan` job, which `kctl scan` writes."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field, StringConstraints, field_validator

from kctl_core.job.fields import FilePath
from kctl_core.job.model import KeyProblem
from kctl_core.job.plain_spec import PLACEMENT_KEYS, PlainSpec

Word = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
Pattern = Annotated[str, StringConstraints(pattern=r"^[^\x00\n]+$")]


class ScanSpec(PlainSpec):
    shared_keys: ClassVar[frozenset[str]] = PLACEMENT_KEYS | {"verify"}
    finds_cases: ClassVar[bool] = True

    command: tuple[Word, ...] = Field(min_length=1, description="The program and its arguments.")
    files: tuple[FilePath, ...] = Field(
        default=(), description="Files and folders that travel, besides those that the command names."
    )
    kernels: tuple[Pattern, ...] = Field(
        default=(), description="Only kernels with such a word in their name."
    )
    budget: float = Field(default=60.0, ge=0, le=1e6, description="Seconds that replays and proofs may add.")
    timeout: float = Field(default=600.0, gt=0, le=1e6, description="Seconds that the program may take.")
    in_place: str | None = Field(
        default=None, description="A folder on the node, to run there and not on a copy. Nothing travels."
    )

    @classmethod
    def complete(cls, given: dict[str, Any]) -> dict[str, Any]:
        """One string is a command line, to be split as a shell would."""
        words = given.get("command")
        if isinstance(words, list | tuple) and len(words) == 1 and not given.get("in_place"):
            try:
                given = {**given, "command": shlex.split(str(words[0]))}
            except ValueError as error:
                raise KeyProblem(f"this cannot be read as a command: {error}", "command") from None
        return super().complete(given)

    @field_validator("command", mode="before")
    @classmethod
    def _spell_numbers(cls, words: Any) -> Any:
        """YAML reads `[./app, 4096]` as a word and a number."""
        is_list = isinstance(words, list | tuple)
        return [str(word) if type(word) in (int, float) else word for word in words] if is_list else words

    def located(self, base: Path) -> dict[str, Any]:
        if self.in_place:
            return {}
        program = self.command[0]
        if "/" in program and not os.path.isabs(program) and not os.path.isfile(base / program):
            raise KeyProblem(f"there is no {program}; paths start at the job file's folder", "command")
        named = [word for word in self.command if not os.path.isabs(word) and os.path.isfile(base / word)]
        return {"files": list(dict.fromkeys(map(os.path.normpath, (*self.files, *named))))}

    def further_files(self) -> dict[str, bool]:
        return dict.fromkeys(self.files, True)

    def plan_note(self) -> str:
        return "each kernel that the program launches then becomes a case"
