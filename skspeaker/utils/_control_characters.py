"""The characters that must not reach a text output unescaped."""

import re

#: C0 and C1 controls, bidirectional overrides, and the code points that are invalid in UTF-8 or XML.
CONTROL_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_control_characters(text: str) -> str:
    """Replace each control character with its Python escape sequence."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)
