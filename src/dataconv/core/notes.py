"""What a conversion tells its user along the way."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field

logger = logging.getLogger("dataconv")


@dataclass
class Notes:
    """Guesses and notices, each said once: to the `dataconv` logger, and in the report."""

    guesses: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    quiet: bool = False

    def guess(self, decision: str, override: str) -> None:
        """Something that was decided without being told, and the flag that overrides it."""
        self._say(f"{decision} ({override})", self.guesses, logging.INFO)

    def notice(self, text: str) -> None:
        self._say(text, self.notices, logging.WARNING)

    def _say(self, text: str, said: list[str], level: int) -> None:
        if text not in said and not self.quiet:
            said.append(text)
            logger.log(level, text)
