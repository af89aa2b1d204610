"""The old side of ``--baseline=git:REF``: a checkout of REF, and a pytest that runs in it."""
