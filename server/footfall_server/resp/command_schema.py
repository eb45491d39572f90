"""The command table as constants for compiled code: each method's arguments, and how their text is converted."""

from itertools import accumulate

import numpy as np

from footfall_protocol import arguments as argument_types
from footfall_protocol import compound_arguments as compound
from footfall_protocol import shared_arguments as shared
from footfall_protocol.commands import COMMANDS
from footfall_protocol.framing import encode
from footfall_server.native.arrays import U8, embed_constant
from footfall_server.native.jit import inline

METHOD_PREFIX = "ff."

# Text that a conversion does not recognize stays text, so that the argument's own validation reports it. JSON is the
# exception. AS_NAMES is for a list that can be empty, which is given as the empty string.
AS_TEXT, AS_NUMBER, AS_FLAG, AS_BYTES, AS_JSON, AS_NAMES = range(6)
CONVERSIONS = {
    argument_type: conversion
    for conversion, types in {
        AS_TEXT: (
            argument_types.TEXT,
            argument_types.ID,
            argument_types.ID_COLUMN,
            argument_types.KEYS,
            compound.GROUPING,
        ),
        AS_NUMBER: (
            argument_types.TIME,
            argument_types.TIME_COLUMN,
            argument_types.DURATION,
            argument_types.DURATIONS,
            argument_types.DURATION_COLUMN,
            argument_types.NON_NEGATIVE_INTEGER,
            argument_types.NUMBER_COLUMN,
            compound.STEP,
            compound.TIME_OR_DATE,
        ),
        AS_FLAG: (argument_types.FLAG,),
        AS_BYTES: (argument_types.BYTES,),
        AS_JSON: (argument_types.TAGS, compound.TAG_FILTER, compound.LIMITS, shared.SELECTIONS),
        AS_NAMES: (compound.TAG_NAMES,),
    }.items()
    for argument_type in types
}

_ARGUMENTS_BY_METHOD = [(*command.required, *command.named) for command in COMMANDS.values()]
_ARGUMENTS = [argument for arguments in _ARGUMENTS_BY_METHOD for argument in arguments]

METHOD_COUNT = len(COMMANDS)
ARGUMENTS_MAX = max(map(len, _ARGUMENTS_BY_METHOD))
# An entry is a method, or from METHOD_COUNT on an argument. A method's arguments are consecutive, the required first.
FIRST_ARGUMENTS = embed_constant(
    np.array(list(accumulate(map(len, _ARGUMENTS_BY_METHOD), initial=METHOD_COUNT)))
)
REQUIRED_COUNTS = embed_constant(np.array([len(command.required) for command in COMMANDS.values()]))
HAS_OPTIONAL_COUNTER = embed_constant(
    bytes(not command.required and command.named == (shared.COUNTER,) for command in COMMANDS.values())
)
ENTRY_CONVERSIONS = embed_constant(
    bytes(METHOD_COUNT) + bytes(CONVERSIONS.get(argument.type, AS_TEXT) for argument in _ARGUMENTS)
)

_ENCODED_NAMES = [*map(encode, COMMANDS), *(encode(argument.name) for argument in _ARGUMENTS)]
_NAME_TEXT = embed_constant(b"".join(_ENCODED_NAMES))
_NAME_STARTS = embed_constant(np.array(list(accumulate(map(len, _ENCODED_NAMES), initial=0))))
_LOWER_CASE = embed_constant(bytes(range(256)).lower())
_PREFIX = embed_constant(METHOD_PREFIX.encode())


@inline
def get_encoded_name(entry: int) -> U8:
    """Returns a msgpack str, whose header is one byte."""
    return _NAME_TEXT[_NAME_STARTS[entry] : _NAME_STARTS[entry + 1]]


@inline
def equals_ignoring_case(word: U8, lower_case_name: U8) -> bool:
    if len(word) != len(lower_case_name):
        return False
    index = 0
    while index < len(word) and _LOWER_CASE[word[index]] == lower_case_name[index]:
        index += 1
    return index == len(word)


@inline
def find_entry(word: U8, first: int, stop: int) -> int:
    """Returns the entry from `first` to `stop` that `word` names, or -1."""
    for entry in range(first, stop):
        if equals_ignoring_case(word, get_encoded_name(entry)[1:]):
            return entry
    return -1


@inline
def find_method(word: U8) -> int:
    if not equals_ignoring_case(word[: len(_PREFIX)], _PREFIX):
        return -1
    return find_entry(word[len(_PREFIX) :], 0, METHOD_COUNT)
