"""Passing the model calls of HTTP clients in this process through an exchange."""


def install() -> None:
    raise NotImplementedError
