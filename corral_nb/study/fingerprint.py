"""Reduce code, and all that it can reach, to a digest that changes whenever what it does could.

A fingerprint decides only whether to replay, so it errs on the strict side. Code is read from the bytecode that will
run, not from its source: a file edited after import, or a cell whose source is gone, would mislead.

Each function, class and module is a node, and so is the value of each variable. A node's digest is that of its
pickle, in which other nodes stand by number. So a table is read once however many tools use it, at pickle's speed.
"""

from __future__ import annotations

import hashlib
import json
import types
from collections.abc import Iterable, Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import Any

from corral_nb.study import source
from corral_nb.study.values import CODE, digest_value, mutable_objects

_UNSET = "unset"


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Variable:
    """A global, a closure's cell or a module's attribute, and the value that it had when it was read."""

    owner: MutableMapping[str, Any] | types.CellType
    name: str
    value: Any

    @classmethod
    def read(cls, owner: MutableMapping[str, Any] | types.CellType, name: str) -> Variable:
        if isinstance(owner, types.CellType):
            try:
                return cls(owner, name, owner.cell_contents)
            except ValueError:
                return cls(owner, name, _UNSET)
        return cls(owner, name, owner.get(name, _UNSET))


@dataclass
class _Node:
    value: Any  # Kept, so that no other object takes its id.
    digest: str = ""
    edges: list[Any] = field(default_factory=list)
    variables: list[Variable] = field(default_factory=list)
    assigns: frozenset[str] = frozenset()


class Fingerprints:
    """Reads each value once, so it describes the moment at which a value was first asked for."""

    def __init__(self) -> None:
        self._nodes: dict[int, _Node] = {}

    def of(self, value: Any) -> str:
        nodes = list(self._reach(value))
        numbers = {id(node.value): number for number, node in enumerate(nodes)}
        return digest([[node.digest, [numbers[id(edge)] for edge in node.edges]] for node in nodes])

    def values(self, value: Any) -> Iterator[Any]:
        """The functions, classes, modules and variables' values that a value reaches."""
        return (node.value for node in self._reach(value))

    def settings(self, values: Iterable[Any]) -> list[Variable]:
        """The variables that these values' code reads and never assigns."""
        nodes = [node for value in values for node in self._reach(value)]
        assigned = {name for node in nodes for name in node.assigns}
        return [variable for node in nodes for variable in node.variables if variable.name not in assigned]

    def share_state(self, one: Any, other: Any) -> bool:
        """Whether running one could change what the other reads."""
        assigned = {name for root in (one, other) for node in self._reach(root) for name in node.assigns}
        first = self._state(one, assigned)
        return bool(first and first.keys() & self._state(other, assigned).keys())

    def _state(self, root: Any, assigned: set[str]) -> dict[Any, Any]:
        """By id. The objects are kept too, or a temporary's id could be met twice."""
        state: dict[Any, Any] = {}
        for node in self._reach(root):
            state |= {(id(each.owner), each.name): each for each in node.variables if each.name in assigned}
            if not isinstance(node.value, CODE):
                state |= mutable_objects(node.value)
            elif source.is_own(node.value) and (vars(node.value) or not isinstance(node.value, types.FunctionType)):
                state[id(node.value)] = node.value
        return state

    def _reach(self, value: Any) -> Iterator[_Node]:
        waiting, seen = [value], {id(value)}
        while waiting:
            value = waiting.pop()
            if id(value) not in self._nodes:
                self._nodes[id(value)] = _read(value)
            yield (node := self._nodes[id(value)])
            for edge in node.edges:
                if id(edge) not in seen:
                    seen.add(id(edge))
                    waiting.append(edge)


def _read(value: Any) -> _Node:
    if not isinstance(value, CODE):
        return _Node(value, *digest_value(value, order=Fingerprints().of))
    node = _Node(value)
    description, parts = _describe(node)
    node.digest, node.edges = digest(description, list(parts)), list(parts.values())
    return node


def _describe(node: _Node) -> tuple[Any, dict[str, Any]]:
    """A function's, class's or module's own digestible part, and by name the values that it leads to."""
    value, description = node.value, source.origin(node.value)
    parts = source.members(value)
    if isinstance(value, types.FunctionType):
        code = source.read_code(value.__code__)
        cells = zip(value.__closure__ or (), value.__code__.co_freevars, strict=True)
        variables = [Variable.read(cell, name) for cell, name in cells]
        if source.is_own(value):
            node.variables, node.assigns = variables, code.assigns
            variables += [Variable.read(value.__globals__, name) for name in code.globals]
            parts |= source.imported(code, value.__globals__)
        elif "<locals>" not in value.__code__.co_qualname:  # An installed function is its name and version.
            return description, {}
        return [description, code.digest], parts | {each.name: each.value for each in variables}
    if isinstance(value, types.ModuleType):
        node.variables = [Variable.read(vars(value), name) for name in parts]
    return description, parts
