"""Limits on what we read, far above real use, so that bad input cannot exhaust memory."""

MB = 1024 * 1024

FILE_BYTES = 32 * MB
STATE_BYTES = 256 * MB
"""A state file in JSON."""
NESTING = 100
DOCUMENT_VALUES = 2_000_000
"""Values in one file, counting each alias as all that it stands for."""
DOCUMENT_TEXT = 256 * MB
"""Bytes of UTF-8 in one file, counted the same way."""
OUTPUT_BYTES = 16 * MB
OUTPUT_VALUES = 1_000_000
"""For each `OUTPUT_BYTES` that are allowed, so tool calls may hold four times as many."""
TOOL_CALLS = 10_000
TOOL_BYTES = 64 * MB
"""Arguments and results of all of an attempt's tool calls."""
REGEX_SECONDS = 5
REGEX_REPEATS = 100_000
