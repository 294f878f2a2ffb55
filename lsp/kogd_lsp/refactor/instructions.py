"""What an instruction allows an answer to take away. Where its words say nothing, nothing may go."""

import re

REMOVAL = re.compile(r"(?i)\b(?:remov|drop|delet|strip|inlin|merg|combin|replac|without|no longer|get rid)")
_ADDITION = re.compile(r"(?i)\b(?:add|insert|append|also|extend)\b")
_DELETION = re.compile(r"(?i)\b(?:remov|drop|delet|inlin|merg|combin|get rid)")
_DISPLACEMENT = re.compile(r"(?i)\b(?:renam|split|mov(?:e|ing)|instead|swap|(?:turn|convert|chang).*\b(?:in)?to\b)")
_EXCHANGE = re.compile(r"(?i)\b(?:us(?:e|ing)|switch|convert|chang|migrat|simplif|rewrit)")


def plain_name(name: str) -> str:
    """`user_id`, `userId` and `_UserID` are one name in different styles."""
    return re.sub(r"[\W_]", "", name).lower()


def names(instruction: str, name: str) -> bool:
    return plain_name(name) in map(plain_name, re.findall(r"\w+", instruction))


def deletes(instruction: str) -> bool:
    return _DELETION.search(instruction) is not None


def displaces(instruction: str) -> bool:
    """Whether what it names is to go, or to become something else."""
    return bool(REMOVAL.search(instruction) or _DISPLACEMENT.search(instruction))


def exchanges(instruction: str) -> bool:
    """Whether it asks for old code to give way."""
    return displaces(instruction) or _EXCHANGE.search(instruction) is not None


def converts_to_record(instruction: str) -> bool:
    return re.search(r"(?i)\b(?:dataclass|record\b)", instruction) is not None and not only_adds(instruction)


def asks_for_call(instruction: str) -> bool:
    return re.search(r"(?i)\b(?:call\b|invoke|recurs)", instruction) is not None


def only_adds(instruction: str) -> bool:
    return _ADDITION.search(instruction) is not None and not exchanges(instruction)
