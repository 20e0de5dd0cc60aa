"""Finds every generator of random numbers that a dataset can draw from, and seeds them all."""

import functools
import hashlib
import itertools
import random
import struct
import sysconfig
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

# A longer container holds samples, and not transforms.
MOST_ITEMS = 1000
LEAVES = (str, bytes, int, float, type(None), np.ndarray, np.generic, torch.Tensor)
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
GLOBAL = [vars(random)["_inst"], vars(np.random.mtrand)["_rand"], torch.default_generator]


def attributes_of(value: object) -> dict[str, Any]:
    """Runs none of the object's own code."""
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def names_in(code: types.CodeType) -> list[str]:
    inner = [one for one in code.co_consts if isinstance(one, types.CodeType)]
    return [*code.co_names, *(name for one in inner for name in names_in(one))]


def used_by(function: types.FunctionType) -> Iterator[object]:
    """Yields what it has closed over, and unless it is a library's, the globals that it names."""
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
    file = function.__code__.co_filename
    if "-packages/" in file or file.startswith((sysconfig.get_path("stdlib"), "<frozen")):
        return
    yield from (function.__defaults__, function.__kwdefaults__)
    names = names_in(function.__code__)
    for value in map(function.__globals__.get, names):
        is_module = isinstance(value, types.ModuleType)
        yield from map(vars(value).get, names) if is_module else [value]


def contents_of(value: Any) -> Iterable[object]:
    kind = type(value)
    if issubclass(kind, dict):
        return itertools.islice(dict.values(value), MOST_ITEMS)
    if kind in (list, tuple, deque):
        return itertools.islice(value, MOST_ITEMS)
    return attributes_of(value).values()


def contents_and_code_of(value: Any) -> Iterable[object]:
    kind = type(value)
    if kind is types.FunctionType:
        return used_by(value)
    if kind in (types.MethodType, types.BuiltinMethodType):
        return [value.__self__, getattr(value, "__func__", None)]
    if kind in (staticmethod, classmethod, property):
        return [value.fget if kind is property else value.__func__]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if issubclass(kind, type):
        return [*vars(value).values(), *value.__bases__]
    return [*contents_of(value), kind]


def walk(roots: list[object], children: Callable[[Any], Iterable[object]]) -> list[Any]:
    """Returns all that can be reached, in an order that follows from the objects alone."""
    found = list(roots)
    seen = set(map(id, found))
    for value in found:
        for child in children(value):
            if id(child) not in seen and not issubclass(type(child), (*LEAVES, types.ModuleType)):
                seen.add(id(child))
                found.append(child)
    return found


def seed_function(generator: Any) -> Callable[[int], object]:
    """Returns a function that takes 64 bits."""
    if isinstance(generator, random.Random):
        return generator.seed
    if isinstance(generator, torch.Generator):
        return generator.manual_seed
    if isinstance(generator, np.random.RandomState):
        return lambda number: generator.seed(number >> 32)
    bits = generator.bit_generator
    return lambda number: setattr(bits, "state", type(bits)(number).state)


class Seeder:
    """Gives each generator a stream of its own, so that no two transforms decide alike.

    That also covers albumentations and MONAI, whose transforms keep such generators.
    """

    def __init__(self, *roots: object) -> None:
        reached = walk([*GLOBAL, *roots], contents_and_code_of)
        self.seeds = [seed_function(one) for one in reached if issubclass(type(one), GENERATORS)]
        self.words = struct.Struct(f"<{len(self.seeds)}Q")

    def seed(self, key: int) -> None:
        stream = hashlib.shake_128(key.to_bytes(8, "little")).digest(self.words.size)
        for seed, number in zip(self.seeds, self.words.unpack(stream), strict=True):
            seed(number)
