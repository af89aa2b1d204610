"""Reading a text file however an editor saved it."""

import codecs
import re
from pathlib import Path

from pytest_agentsuite import limits
from pytest_agentsuite.errors import SuiteError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path, name: str, limit: int = limits.FILE_BYTES) -> bytes:
    """The file's content. ``name`` is how errors refer to it."""
    try:
        if path.exists() and not path.is_file():
            raise SuiteError(f"{name}: is not a regular file; give the path of one")
        if path.stat().st_size > limit:
            raise SuiteError(f"{name}: is larger than {limit // limits.MB} MB; split it")
        return path.read_bytes()
    except OSError as error:
        raise SuiteError(f"{name}: cannot be read ({error.strerror}); check the path") from None


def decode(data: bytes, name: str, *, fallback: str | None = None) -> str:
    """Text from UTF-8, -16 or -32, with or without a byte order mark; else from ``fallback``."""
    encoding = next((codec for mark, codec in _MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        if fallback and encoding == "utf-8":
            return data.decode(fallback, errors="replace")
        line = data.count(b"\n", 0, error.start) + 1
        raise SuiteError(
            f"{name}:{line}: byte 0x{data[error.start]:02x} is not {encoding.upper()}; "
            "save the file as UTF-8"
        ) from None


def guess_encoding(data: bytes) -> str | None:
    """Guess the encoding of bytes that are not Unicode. None if they are not text."""
    import chardet  # It is slow to import.

    # With DOS and Mac encodings among the choices, short Western texts are often misread.
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(data, encoding_era=era, max_bytes=len(data), prefer_superset=True)
    return found["encoding"]


def decode_any(data: bytes, name: str, warnings: list[str]) -> str:
    """Text in any encoding. One that had to be guessed is named in ``warnings``."""
    try:
        return decode(data, name)
    except SuiteError as not_unicode:
        if _is_damaged_utf8(data) or not (encoding := guess_encoding(data)):
            raise
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            raise not_unicode from None
    # The guess can be wrong, so the warning shows a piece of the text.
    piece = re.search(r"[^\0-\x7f]{1,10}|$", text)
    assert piece is not None
    line = len(re.findall(r"\r\n?|\n", text[: piece.start()])) + 1
    warnings.append(
        f'{name}:{line}: is not UTF-8, and was read as {encoding}, which gives "{piece[0]}" here; '
        "the encoding is a guess, so save the file as UTF-8"
    )
    return text


def _is_damaged_utf8(data: bytes) -> bool:
    """Whether it has UTF-8's mark, or more UTF-8 than other bytes. Any guess would garble it."""
    valid = data.decode(errors="ignore").encode()
    beyond_ascii = valid.translate(None, bytes(range(128)))
    return data.startswith(codecs.BOM_UTF8) or len(beyond_ascii) > len(data) - len(valid)


def read_text(path: Path, name: str, *, fallback: str | None = None) -> str:
    """The file's text, with ``\\n`` for every kind of line end."""
    text = decode(read_bytes(path, name), name, fallback=fallback)
    return text.replace("\r\n", "\n").replace("\r", "\n")
