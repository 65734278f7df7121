"""What the two successor methods know of a policy: how often each state followed each other."""

from collections import Counter
from typing import Any

import numpy as np

from gym_transfer import storage
from gym_transfer.embedding.base import Embedding


class EdgeFrequencyEmbedding(Embedding):
    """An embedding that counts each ``(node, next node)``."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._steps: Counter[tuple[int, int]] = Counter()

    def _record(self, node: int, next_node: int, state: Any, next_state: Any, count: int) -> None:
        super()._record(node, next_node, state, next_state, count)
        self._steps[node, next_node] += count

    def _rows(self) -> np.ndarray:
        return np.array([(*pair, count) for pair, count in self._steps.items()], dtype=np.int64).reshape(-1, 3)

    def _frequencies(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Nodes, next nodes, and the share of the node's steps that went there."""
        for step in self.graph.steps():  # a step that came with a merged graph counts once
            self._steps.setdefault(step, 1)
        origins, ends, counts = self._rows().T
        return origins, ends, counts / np.bincount(origins, counts)[origins]

    def _parts(self) -> storage.Parts:
        header, arrays = super()._parts()
        return storage.Parts(header, arrays | {"transitions": self._rows()})

    def _adopt(self, header: dict[str, Any], arrays: storage.Arrays) -> None:
        super()._adopt(header, arrays)
        self._steps = Counter({(origin, end): count for origin, end, count in arrays["transitions"].tolist()})
