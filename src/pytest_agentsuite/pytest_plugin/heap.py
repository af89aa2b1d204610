"""Keeping the garbage collector off the suite, which is large and lives as long as the session.

Left alone it walks every case and item again and again.
"""

import gc

import pytest


class Heap:
    def __init__(self, config: pytest.Config) -> None:
        self._thresholds = gc.get_threshold()
        if self._thresholds[0]:
            gc.set_threshold(1_000_000)
        config.add_cleanup(self._restore)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> None:
        gc.freeze()
        gc.set_threshold(*self._thresholds)

    def _restore(self) -> None:
        gc.set_threshold(*self._thresholds)
        gc.unfreeze()
