"""Most texts repeat over thousands of items, so the page's data holds positions in one list."""


class Texts:
    def __init__(self) -> None:
        self._positions: dict[str, int] = {}

    def add(self, text: str) -> int:
        return self._positions.setdefault(text, len(self._positions))

    def add_lines(self, text: str) -> list[int] | None:
        """Scripts and tracebacks differ from each other in few lines."""
        return [*map(self.add, text.removesuffix("\n").split("\n"))] if text else None

    def all(self) -> list[str]:
        return list(self._positions)
