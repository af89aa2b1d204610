"""Reading which tools a JavaScript script of Codex's names. When in doubt, it is unreadable."""

import re

_BY_KEY = re.compile(r"""\btools\s*\[\s*(["'])(\w+)\1\s*\]""")
_USE = re.compile(
    r"(?<![\w$])tools\b(?:\s*\??\.\s*([\w$]+))?"
    r"|\b(?:eval|globalThis|Function|constructor|this|import)\b"
)
_PLAIN = re.compile(r"""[{}]|[^"'`/{}\\]+""")
_COMMENT = re.compile(r"//[^\n\r\u2028\u2029]*|/\*(?s:.*?)\*/")
_STRING = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL)
_TEMPLATE = re.compile(r"[`}](?:\\.|\$(?!\{)|[^`\\$])*(`|\$\{)", re.DOTALL)
"""A template's text, up to its end or to the next code in it."""
_REGEX = re.compile(r"/(?:\\.|\[(?:\\.|[^\]\\\n])*\]|[^/\[\\\n])+/")
_BEFORE_A_VALUE = (*"(,=:[!&|?{;", "=>", " return")
_KEYWORDS = "await|case|default|delete|do|else|in|instanceof|new|of|return|throw|typeof|void|yield"
_ENDS_A_VALUE = re.compile(rf"(?:\b(?!(?:{_KEYWORDS})\b)\w+|\]) *\Z")
_SLASH = re.compile("/")
_ONLY_SLASH = re.compile(r"/(?![^\n]*/)")
"""On its line, so that it starts no regular expression."""


def tools_named(script: str) -> list[str] | None:
    """None if it may reach a tool without naming it."""
    if (code := _code(_BY_KEY.sub(r"tools.\2 ", script))) is None:
        return None
    names = _USE.findall(code)
    return list(dict.fromkeys(names)) if all(names) else None


def _code(script: str) -> str | None:
    """With a 0 for each text, and no comments. None if we are not sure where one of those ends."""
    code, at = ";", 0
    opened: list[str] = []  # "{" or "${", for each brace that has yet to close.
    while at < len(script):
        char = script[at]
        closes = opened.pop() if char == "}" and opened else ""
        if found := _COMMENT.match(script, at):
            kept = " "
        elif char == "`" or closes == "${":
            found = _TEMPLATE.match(script, at)
            kept = "${" if found and found[1] == "${" else " 0 "
        elif char == "/" and code.rstrip().endswith(_BEFORE_A_VALUE):
            found, kept = _REGEX.match(script, at), " 0 "
        elif char == "/":
            divides = _ENDS_A_VALUE.search(code[-40:])
            found, kept = (_SLASH if divides else _ONLY_SLASH).match(script, at), char
        elif found := _PLAIN.match(script, at):
            kept = found[0]
        else:
            found, kept = _STRING.match(script, at), " 0 "
        if not found:
            return None
        opened += [kept] if kept in ("{", "${") else []
        code, at = code + kept, found.end()
    return None if opened else code
