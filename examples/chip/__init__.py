"""An agent that operates a chip's nightly regression, and the tools that it works with."""

import threading

SLANG = threading.Lock()
"""Held while pyslang works. A process in which two threads compile at once can crash."""
