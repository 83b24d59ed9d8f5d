"""Plain text as LaTeX, and how wide it will be without running TeX."""

import re
import unicodedata
from functools import cache

FONT_POINTS = 8

_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%#_{}"},
        "$": r"$\$$",  # In text it would come from a bitmap font, which journals refuse.
        **{letter: f"$\\{name}$" for letter, name in _GREEK.items()},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "±": r"$\pm$",
        "↓": r"$\downarrow$",
        "↑": r"$\uparrow$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
        "†": r"$\dagger$",  # As a superscript it would be smaller than 8 pt.
        "\N{EN DASH}": "--",
        "\N{MINUS SIGN}": "$-$",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
        **dict.fromkeys("\n\r\t", " "),
    }
)
# Widths in ems, rounded up, for Computer Modern at 8 pt. Times and Libertine are narrower.
_EMS = {
    **dict.fromkeys("il.,:;!'|[]", 0.3),
    **dict.fromkeys(" fj-", 0.36),
    **dict.fromkeys("rst()I_", 0.42),
    **dict.fromkeys("cez", 0.48),
    **dict.fromkeys("0123456789ago*/$↓↑†\N{EN DASH}", 0.54),
    **dict.fromkeys("bdhknpquvxyJS", 0.6),
    **dict.fromkeys("ABCDEFGHKLNOPQRTUVXYZw±+=<>&", 0.83),
    **dict.fromkeys("m%#", 0.89),
}
_WIDEST_EM = 1.1


def escaped(text: str) -> str:
    """Return LaTeX that prints the text as it is, with quotation marks that open and close."""
    opened = re.sub(r'(?<![^\s(])"', "``", text)
    return opened.replace('"', "''").translate(_ESCAPES)


@cache
def width(text: str) -> float:
    """Return an upper estimate of the text's width in points."""
    return FONT_POINTS * sum(_EMS.get(character, _WIDEST_EM) for character in text)


def wrapped(text: str, points: float) -> list[str]:
    """Break text into lines of at most this width: at spaces, or within a word that is wider."""
    lines = [""]
    for word in text.split():
        joined = f"{lines[-1]} {word}".lstrip()
        if width(joined) <= points:
            lines[-1] = joined
            continue
        if lines[-1]:
            lines.append("")
        for character in word:
            if lines[-1] and width(lines[-1] + character) > points:
                lines.append("")
            lines[-1] += character
    return lines
