"""What comes out of a list, a mapping or a tuple whose type is known."""

from kogd_lsp.uses.meanings import Collection, MappingType, TupleType, Value

_GETTERS = ("get", "getFirst", "getLast", "at", "pop", "popleft", "shift", "peek", "poll")  # of one element
_COPIERS = ("list", "tuple", "set", "frozenset", "sorted", "reversed", "iter")


def element_of(held: Value) -> Value:
    """What a loop over it gives."""
    return held.element if isinstance(held, Collection) else None


def item_of(held: Value, index: str) -> Value:
    """What an index or a key gives, as it is written."""
    if isinstance(held, TupleType):
        return held.parts[int(index)] if index.isdecimal() and int(index) < len(held.parts) else None
    return held.value if isinstance(held, MappingType) else element_of(held)


def method_result(held: Value, method: str) -> Value:
    if isinstance(held, MappingType) and method in ("values", "items"):
        return Collection(held.value if method == "values" else TupleType((None, held.value)))
    return item_of(held, "") if method in _GETTERS else None


def built_in_result(function: str, arguments: list[Value]) -> Value:
    """Of one of Python's functions that pass elements on."""
    elements = [element_of(each) for each in arguments]
    if not any(elements):
        return None
    if function == "zip":
        return Collection(TupleType(tuple(elements)))
    if function == "enumerate":
        return Collection(TupleType((None, elements[0])))
    return Collection(elements[0]) if function in _COPIERS else None
