"""Splits qualified names and code into their parts, in the same way for every language."""

import re

SELF = ("self", "cls", "this", "Self", "$this", "static")
_TYPE_ARGUMENTS = re.compile(r"<[^<>]*>|\[[^\[\]]*\]")


def name_parts(name: str) -> tuple[str, ...]:
    """Splits a qualified name such as `Stack<T>::push`, `M:push` or `Stack.prototype.push` into its names."""
    qualifier, *operator = re.split(r"\b(operator\b.*)", name, maxsplit=1, flags=re.DOTALL)
    while (shorter := _TYPE_ARGUMENTS.sub("", qualifier)) != qualifier:
        qualifier = shorter
    parts = [part.split()[-1].strip("*&\"'") for part in re.split(r"::|[.:]", qualifier) if part.strip()]
    if operator:
        parts.append(re.sub(r"(?<=[^r])\(.*", "", "".join(operator[0].split())))
    return tuple(part for part in parts if part != "prototype") or (name,)


def tokens(text: str) -> tuple[str, ...]:
    """For comparing code whatever its layout."""
    return tuple(re.findall(r"\w+|\S", text))
