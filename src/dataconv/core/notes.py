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

    def guess(self, decision: str, override: str) -> None:
        """Something that was decided without being told, and the flag that overrides it."""
        if (text := f"{decision} ({override})") not in self.guesses:
            self.guesses.append(text)
            logger.info(text)

    def notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)
            logger.warning(text)
