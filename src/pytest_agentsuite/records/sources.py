"""What a run was made from, so that a resume, a merge or a regrade can notice an edit."""

from dataclasses import dataclass, field


@dataclass
class Sources:
    """The files and settings that a run used, besides its commit and its cases."""

    began: float
    settings: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)
    """Path from the suite's root → fingerprint."""
    tracked: list[str] = field(default_factory=list)
    """Those of the files that git tracks. They differ from the commit."""
    outputs: list[str] = field(default_factory=list)
    """Files that the run wrote, which therefore do not count."""
    complete: bool = True
    """False if there were too many files to read them all."""
