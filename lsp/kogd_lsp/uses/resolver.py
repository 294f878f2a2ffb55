"""Resolves a name to its definition, through scopes, imports, and the types that are declared or plain to see."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import TypeVar

from tree_sitter import Node

from kogd_lsp.documents import disk
from kogd_lsp.languages.scopes import NameBinding
from kogd_lsp.languages.use_rules import COMMON_MEMBERS
from kogd_lsp.uses import containers, flow, shared_names
from kogd_lsp.uses.files import ProjectFiles
from kogd_lsp.uses.fixtures import fixture_results
from kogd_lsp.uses.meanings import (
    LIBRARY,
    UNKNOWN,
    Bases,
    CallableType,
    Class,
    Collection,
    Foreign,
    MappingType,
    Meaning,
    Module,
    Symbol,
    TupleType,
    Value,
    meaning_of,
)
from kogd_lsp.uses.signatures import Arguments, argument_nodes, arguments_of, signature_of
from kogd_lsp.uses.syntax import Call, ClassSyntax, FileSyntax, ImportSource

SELF = ("self", "__self", "cls", "this", "Self", "$this", "static")
SUPER = ("super", "super()", "parent", "base")
_NOTHING = ("None", "null", "nil", "undefined", "nullptr", "var", "auto")
_ANY_TYPE = re.compile(
    r"\b(?:Any|any|object|Object|dynamic|[A-Z])$|(?:Mock\w*|Proxy|Mapped|Guard|Ref(?:Mut)?|Cow|Pin)[<\[]"
)
_CONSTRUCTOR = re.compile(r"(?:^|\.)(?!\w*(?:Mock|Proxy|Lazy)|TypeVar|NewType)[A-Z]\w*$")  # those stand in for others
_QUOTED_TYPE = re.compile(r"(?:(?:\w+\.)?Optional\[)?([\w.]+)(?:\]| ?\| ?None)?")
_MACRO_PATH = re.compile(rb"(?:\w+::)+$")
_GLOBAL_OBJECTS = ("window", "globalThis", "global")
_ACCESS = re.compile(rb"(?:(?<!\.)\.|->|::)\s*$")
_MAX_DEPTH = 40
_MAX_ASSIGNMENTS = 20

T = TypeVar("T")


class Resolver:
    """`searched` are the names that are worth reading the whole project for."""

    def __init__(self, files: ProjectFiles) -> None:
        self.files = files
        self.searched: set[str] = set()
        self._shared = shared_names.SharedNames(files, self.searched)
        self._known: dict[Hashable, object] = {}
        self._pending: set[Hashable] = set()
        self._was_cut_short = False

    def search_for(self, name: str) -> None:
        if name not in self.searched:
            self.searched.add(name)
            self._known.clear()

    def meaning(self, file: FileSyntax, node: Node) -> Meaning:
        """Of a name, at its definition or at a use."""
        if (first := file.renamed_from.get(node)) is not None and node not in file.bindings:
            return self.meaning(file, first)
        if file.has(node, "export.key"):
            return meaning_of(Symbol(file.path, node.byte_range, file.name(node)))
        if node in file.bindings:
            return self._bound(file, file.lookup(file.name(node), node))
        if node in file.imports or file.has(node, "unpacked"):
            return self.taken(file, node)
        if file.has(node, "qualified") or file.import_around(node):
            return self._qualified(file, node)
        if file.has(node, "attached") or self.is_member(file, node):
            return self._accessed(file, node)
        return self.unqualified(file, node, file.name(node))

    def is_member(self, file: FileSyntax, node: Node) -> bool:
        """Whether the name follows its object. In a macro's arguments, only the text shows that."""
        if node in file.bindings or (reference := file.references.get(node)) is None:
            return False
        before = node.prev_sibling if node.parent and node.parent.type == "token_tree" else None
        return reference.owner is not None or bool(before and _ACCESS.fullmatch(file.of(before).encode()))

    def unqualified(self, file: FileSyntax, node: Node, name: str) -> Meaning:
        bindings = file.lookup(name, node)
        may_be_inherited = False  # from a library's class, whose members are not known
        if not bindings or bindings[0].scope.holds_members or not file.is_local(bindings[0].scope):
            for known in file.classes_around(node) if file.rules.sees_own_members else ():
                if (found := self.member(self._self(file, known), name)).symbols:
                    return _unless_inherited(found, name, may_be_inherited)
                may_be_inherited = may_be_inherited or bool(found)
        if bindings:
            found = self._bound(file, bindings)
        else:
            found = self._starred(file, name) or self._opened(file, name) or self._shared.find(file, name)
            found = found or self._package(file, name) or LIBRARY
        return _unless_inherited(found, name, may_be_inherited)

    def taken(self, file: FileSyntax, node: Node) -> Meaning:
        """What an import or a pattern takes, whatever else the file binds to the same name."""
        first = file.renamed_from.get(node, node)
        if file.has(first, "unpacked"):
            return self.member(self.owner(file, first), file.name(first))
        imported = file.imports.get(node) or file.whole_imports.get(node)
        if imported is None or not imported.specifier:
            return self._qualified(file, first)
        module = self._module(file, imported)
        if imported.name is None and node not in file.imports and isinstance(module, Module):
            whole = self.member(module, "default")  # after `module.exports = size`, `require` gives that function
            if file.rules.has_scripts and whole.symbols:
                return whole
        if imported.name is None or module is Foreign.LIBRARY:
            return Meaning(other=module)
        return self.member(module, imported.name)

    def owner(self, file: FileSyntax, node: Node) -> Value:
        """The value of which a name is a member."""
        written = file.related["unpacked.from"].get(node) or file.related["attached.owner"].get(node)
        if written is None and (reference := file.references.get(node)) is not None:
            written = reference.owner_node
        if written is None and self.is_member(file, node):
            written = node.prev_named_sibling
        if written is None and file.has(node, "attached"):
            return next((self._self(file, each) for each in file.classes_around(node)), None)
        return written and self.value(file, written)

    def member(self, owner: Value, name: str) -> Meaning:
        if isinstance(owner, Foreign | Collection | MappingType | TupleType | CallableType):
            return Meaning(other=Foreign.LIBRARY if owner is Foreign.LIBRARY else Foreign.INSTANCE)
        if isinstance(owner, Module):
            return self._once((owner, name), UNKNOWN, lambda: self._exported(owner, name)) or self._submodule(
                owner, name
            )
        if isinstance(owner, Bases):
            return self._inherited(owner.of, name)
        if isinstance(owner, Class):
            return self._once((owner, name), UNKNOWN, lambda: self._class_member(owner, name))
        return UNKNOWN

    def value(self, file: FileSyntax, node: Node) -> Value:
        """Of an expression, or of a type as it is written."""
        key = file.path, node.byte_range, node.kind_id
        return self._once(key, None, lambda: self._narrowed(file, node, self._value(file, node)))

    def bases(self, of: Class) -> list[Value]:
        file, known = self.class_syntax(of)
        return [self.value(file, each) for each in known.bases] if file and known else []

    def ancestors(self, of: Class) -> list[Class]:
        """The class, and all that it inherits from in the project."""
        found = [of]
        for each in found:
            found += (base for base in dict.fromkeys(self.bases(each)) if isinstance(base, Class) and base not in found)
        return found

    def class_syntax(self, of: Class) -> tuple[FileSyntax | None, ClassSyntax | None]:
        file = self.files.syntax(of.path)
        return file, file.classes.get(of.span) if file else None

    def definitions(self, symbol: Symbol) -> list[tuple[FileSyntax, Node]]:
        """The names that define a symbol in its file."""
        if (file := self.files.syntax(symbol.path)) is None:
            return []
        node = file.node_at(*symbol.span)
        if node in file.bindings:
            return [(file, each.node) for each in file.lookup(symbol.name, node)]
        if symbol.holder is None:
            return [(file, node)]
        return [(file, each) for each in file.attached.get(symbol.name, ()) if self.owner(file, each) == symbol.holder]

    def twins(self, symbol: Symbol) -> frozenset[Symbol]:
        """Where a folder's files share their names, each platform's file may define the same one."""
        file = self.files.syntax(symbol.path)
        binding = file and file.bindings.get(file.node_at(*symbol.span))
        if file and binding and file.rules.visibility == "folder" and binding.scope.parent is None:
            return self._shared.find(file, symbol.name).symbols
        return frozenset()

    def is_of_library_result(self, file: FileSyntax, member: Node) -> bool:
        """Whether a member's object is what a library's function gave, directly or by way of a variable."""
        for home, given in self._object_expressions(file, member):
            call = home.call_nodes.get(home.related["same.as"].get(given, given))
            if call and self.value(home, call.function) is Foreign.LIBRARY:
                return True
        return False

    def has_library_alternative(self, file: FileSyntax, member: Node) -> bool:
        """Whether a member's object may be a library's, as in `(clock || Date).now` or with a conditional."""
        return any(
            self.value(home, operand) is Foreign.LIBRARY
            for home, given in self._object_expressions(file, member)
            for operand in _operands(home, given)
        )

    def _object_expressions(self, file: FileSyntax, member: Node) -> Iterator[tuple[FileSyntax, Node]]:
        """A member's object as it is written, and the values given to it if it is a variable."""
        if (reference := file.references.get(member)) is None or (owner := reference.owner_node) is None:
            return
        yield file, owner
        name = file.member_expressions.get(owner, owner)
        for symbol in self.meaning(file, name).symbols if file.is_name(name) else ():
            for home, defined in self.definitions(symbol):
                if given := home.related["valued.value"].get(defined):
                    yield home, given

    def value_of(self, meaning: Meaning) -> Value:
        if not meaning.is_sure:
            return None
        values = {self._once(each, None, lambda each=each: self._symbol_value(each)) for each in meaning.symbols}  # type: ignore[misc]
        if not values:
            return None if meaning.other is Foreign.INSTANCE else meaning.other
        return values.pop() if len(values) == 1 else None

    def _once(self, key: Hashable, unknown: T, compute: Callable[[], T]) -> T:
        """Remembers a result, and gives up on a definition that leads back to itself."""
        if key in self._known:
            return self._known[key]  # type: ignore[return-value]
        if key in self._pending or len(self._pending) >= _MAX_DEPTH:
            self._was_cut_short = True
            return unknown
        self._pending.add(key)
        try:
            result = compute()
        finally:
            self._pending.remove(key)
        if result or not self._was_cut_short or not self._pending:
            self._known[key] = result
        self._was_cut_short = self._was_cut_short and bool(self._pending)
        return result

    def _bound(self, file: FileSyntax, bindings: list[NameBinding]) -> Meaning:
        taken = [each.node for each in bindings if file.is_taken(each.node)]
        own = [each for each in bindings if each.node not in taken and not file.has(each.node, "prototype")]
        meanings = [self.taken(file, node) for node in taken]
        first = bindings[0]
        known = file.class_of(first.scope)
        holder = Class(file.path, known.node.byte_range) if known else None
        symbol = Symbol(file.path, first.node.byte_range, first.name, holder)
        if own or known or (taken and not any(meanings) and file.is_local(first.scope)):
            meanings.append(meaning_of(symbol))
        elif not taken:
            meanings.append(self._shared.find(file, first.name) or meaning_of(symbol))
        return reduce(or_, meanings, UNKNOWN)

    def _accessed(self, file: FileSyntax, node: Node) -> Meaning:
        owner, name = self.owner(file, node), file.name(node)
        if node.parent and node.parent.type == "token_tree" and not isinstance(owner, Class):
            path = _MACRO_PATH.search(file.text, max(node.start_byte - 200, 0), node.start_byte)
            if path and not (words := path[0].decode().split("::")[:-1])[-1][0].isupper():
                return self._shared.find(file, name, words)
        reference = file.references.get(node)
        written = reference.owner if reference and owner in (None, Foreign.LIBRARY) else None
        if written in _GLOBAL_OBJECTS and file.rules.has_scripts:
            return self._shared.find(file, name) or self.member(owner, name)
        if written and file.rules.visibility == "project":
            return self._shared.in_package(file, name, written.split(".")) or self.member(owner, name)
        return self.member(owner, name)

    def _opened(self, file: FileSyntax, name: str) -> Meaning:
        found = (self.member(self.value(file, each), name) for each in file.marked["opened"])
        return reduce(or_, (each for each in found if each.symbols), UNKNOWN)

    def _package(self, file: FileSyntax, name: str) -> Meaning:
        """An imported package that goes by another name than its folder's."""
        imports = file.imports.values() if file.rules.visibility == "folder" else ()
        for module in (self._module(file, each) for each in imports):
            if isinstance(module, Module) and name in self.files.package_names(module.paths):
                return Meaning(other=module)
        return UNKNOWN

    def _qualified(self, file: FileSyntax, node: Node) -> Meaning:
        """A name after a path, each part of which may be a package, a namespace or a type."""
        statement = file.import_around(node) or node.parent or node
        path = _path_of(file.text[statement.start_byte : node.start_byte].decode(errors="replace"))
        owner = self.owner(file, node) if self.is_member(file, node) else None
        if owner is None and path and path[-1][0].isupper():
            owner = self.value_of(self._shared.find(file, path[-1], path[:-1]))
        if isinstance(owner, Class | Bases | Module):
            return self.member(owner, file.name(node))
        return self._shared.find(file, file.name(node), path) or (LIBRARY if path and owner else UNKNOWN)

    def _module(self, file: FileSyntax, imported: ImportSource) -> Module | Foreign:
        """One that is not found may still be the project's, if a folder has its name."""
        specifier = imported.specifier
        paths = self.files.module(file, specifier)
        parts = re.split(r"[./]", specifier.replace("-", "_"))
        name = parts[min(specifier.startswith("@"), len(parts) - 1)]
        is_standard = name in file.rules.standard_packages
        if is_standard and not any(disk.parent(each) == disk.parent(file.path) for each in paths):
            return Foreign.LIBRARY
        is_own = paths or (not specifier[:1].isalnum() and not specifier.startswith("@")) or specifier.startswith("@/")
        is_own = is_own or (specifier.startswith("@") and "/" not in specifier)  # no package has such a name
        is_own = is_own or self.files.package_folder(file.rules, specifier) is not None
        is_named = file.rules.visibility == "file" and self.files.has_folder(name)
        if is_own or is_named:
            return Module(paths, file.path, specifier)
        return Foreign.LIBRARY

    def _exported(self, module: Module, name: str) -> Meaning:
        paths = module.paths
        if len(paths) > 1 and (importer := self.files.syntax(module.importer)):
            paths = tuple(self.files.containing(importer.language, name, disk.parent(paths[0])))
        return reduce(or_, (self._export_of(file, name) for file in self._parsed(paths)), UNKNOWN)

    def _export_of(self, file: FileSyntax, name: str) -> Meaning:
        defaults = file.marked["export.default"]
        if name == "default" and defaults:
            return reduce(or_, (self._default_of(file, each) for each in defaults))
        if name in file.exports:
            return reduce(or_, (self.meaning(file, each) for each in file.exports[name]))
        whole = (self.member(self.value(file, each), name) for each in defaults if not file.has_export_of(name))
        own = [] if file.rules.visibility == "project" else file.scopes.root.names.get(name, [])
        if file.rules.visibility == "folder":  # its imports are its own
            own = [each for each in own if not file.is_taken(each.node)]
        return next(filter(None, whole), None) or (self._bound(file, own) if own else self._starred(file, name))

    def _default_of(self, file: FileSyntax, node: Node) -> Meaning:
        name = node.child_by_field_name("name") or node
        return self.meaning(file, name) if file.is_name(name) else UNKNOWN

    def _starred(self, file: FileSyntax, name: str) -> Meaning:
        modules = (self._module(file, ImportSource(each, None)) for each in reversed(file.wildcards))
        found = (self.member(each, name) for each in modules if isinstance(each, Module))
        return next(filter(None, found), UNKNOWN)

    def _submodule(self, module: Module, name: str) -> Meaning:
        file = self.files.syntax(module.importer)
        if file is None or not file.rules.has_submodules:
            return UNKNOWN
        specifier = module.specifier + "." * (not module.specifier.endswith(".")) + name
        paths = self.files.module(file, specifier)
        return Meaning(other=Module(paths, file.path, specifier)) if paths or not module.paths else UNKNOWN

    def _class_member(self, owner: Class, name: str) -> Meaning:
        file, known = self.class_syntax(owner)
        if file is None or known is None:
            return UNKNOWN
        if known.scope and (bindings := known.scope.names.get(name)):
            own = self._bound(file, bindings)
            return own | self._added(file, owner, name) if file.rules.has_separate_methods else own
        for base in (file.member_expressions.get(each, each) for each in known.bases):
            if file.has(base, "embedded") and file.name(base) == name:
                return self.meaning(file, base)
        inherited = self._inherited(owner, name)
        is_assigned = file.rules.visibility == "file"  # assigning to an inherited field defines no new one
        return (inherited if is_assigned and inherited.symbols else self._added(file, owner, name)) or inherited

    def _inherited(self, owner: Class, name: str) -> Meaning:
        foreign = UNKNOWN
        for base in self.bases(owner):
            if (found := self.member(base, name)).symbols:
                return _unless_inherited(found, name, bool(foreign))
            foreign = foreign or found
        return foreign

    def _added(self, home: FileSyntax, owner: Class, name: str) -> Meaning:
        """A member that is defined outside the body of its type."""
        paths = [home.path]
        if home.rules.visibility == "folder":
            paths += self.files.containing(home.language, name, disk.parent(home.path))
        elif name in self.searched and home.rules.visibility == "project":
            paths += self._shared.extending(home.language, name)
        found = UNKNOWN
        for file in self._parsed(dict.fromkeys(paths)):
            for known in file.extensions:
                if known.scope and name in known.scope.names and self._self(file, known) == owner:
                    found |= self._bound(file, known.scope.names[name])
            node = next((each for each in file.attached.get(name, ()) if self.owner(file, each) == owner), None)
            if node is not None:
                return meaning_of(Symbol(file.path, node.byte_range, name, owner))
        return found

    def _self(self, file: FileSyntax, known: ClassSyntax) -> Value:
        own = Class(file.path, known.node.byte_range)
        extended = known.extended and self.value(file, known.extended)
        return extended if isinstance(extended, Class) else own

    def _value(self, file: FileSyntax, node: Node) -> Value:
        related = file.related
        if file.has(node, "literal") and node not in related["same.as"]:
            return Foreign.INSTANCE
        if node.type == "string_content":
            return self._quoted_type(file, node)
        if any(file.has(node, each) for each in ("list", "table", "row", "callable")):
            return self._generic_type(file, node)
        if node in related["element.of"]:
            held = self.value(file, related["element.of"][node])
            if isinstance(held, Collection | MappingType | TupleType):
                if file.has(node, "element.slice"):
                    return held if isinstance(held, Collection) else None
                return containers.item_of(held, file.of(node.named_children[-1]))
        if node in related["same.as"]:
            return self.value(file, related["same.as"][node])
        if (known := file.classes.get(node.byte_range)) is not None and known.node == node:
            return Class(file.path, node.byte_range)
        if (special := self._own_object(file, node)) is not None:
            return special
        if node in file.imports:
            return self.value_of(self.taken(file, node))
        if (call := file.call_nodes.get(node)) is not None:
            return self._result(file, call)
        name = file.member_expressions.get(node, node)
        last = name.child(name.child_count - 1) if name.child_count else None
        name = last if last and file.has(last, "qualified") else name
        is_word = name.type == "variable_name" or not name.named_child_count
        is_name = name in file.references or name in file.bindings or file.has(name, "qualified")
        if not (is_name and is_word):
            return None
        if name == node and (bound := flow.reaching_binding(file, name)) and (given := self._given(file, bound)):
            return given
        meaning, text = self.meaning(file, name), file.of(name)
        # Kotlin's `it`, a field of a library's base class or a macro's variable may hold one of the project's objects.
        is_variable = not text[:1].isupper() and "type" not in name.type and text not in file.rules.standard_packages
        may_be_unbound = file.rules.sees_own_members or (name.parent is not None and name.parent.type == "token_tree")
        return None if meaning == LIBRARY and may_be_unbound and is_variable else self.value_of(meaning)

    def _generic_type(self, file: FileSyntax, node: Node) -> Value:
        related = file.related
        if (named := related["same.as"].get(node)) and isinstance(own := self.value(file, named), Class):
            return own  # the project has its own `Set`
        for capture, kind in (("list.of", Collection), ("table.of", MappingType), ("callable.result", CallableType)):
            if node in related[capture]:
                return kind(self._declared(file, related[capture][node]))
        listed = node.children_by_field_name("subscript") or node.named_children[-1].named_children
        written = [each for each in listed if not each.is_extra]
        if not written or any(file.of(each).startswith("*") or "Unpack[" in file.of(each) for each in written):
            return Foreign.INSTANCE
        parts = tuple(self._declared(file, each) for each in written)
        return Collection(parts[0]) if file.of(written[-1]) == "..." else TupleType(parts)

    def _narrowed(self, file: FileSyntax, node: Node, value: Value) -> Value:
        """An expression that is tested for another type than it seems to have is unknown, but where the test holds."""
        is_doubtful = False
        for written, is_certain in flow.type_tests(file, node) if file.type_tests else ():
            tested = self.value(file, written)
            if isinstance(tested, Class) and is_certain and not self._is_a(value, tested):
                return tested
            if isinstance(value, Class):
                is_doubtful |= not (self._is_a(tested, value) or self._is_a(value, tested))
            else:
                options = written.named_children if written.type == "tuple" else [written]
                is_doubtful |= any(self.value(file, each) is not Foreign.LIBRARY for each in options)
        return None if is_doubtful else value

    def _is_a(self, value: Value, wanted: Value) -> bool:
        return value == wanted or (isinstance(value, Class) and wanted in self.ancestors(value))

    def _quoted_type(self, file: FileSyntax, node: Node) -> Value:
        if not (found := _QUOTED_TYPE.fullmatch(file.of(node))):
            return None
        first, *rest = found[1].split(".")
        meaning = self.unqualified(file, node, self.files.respelt(first))
        return self.value_of(reduce(lambda owner, name: self.member(self.value_of(owner), name), rest, meaning))

    def _entered(self, value: Value) -> Value:
        """What `with` binds: the object itself, unless its `__enter__` gives something else."""
        methods = self.member(value, "__enter__").symbols if isinstance(value, Class) else ()
        for file, name in (each for method in methods for each in self.definitions(method)):
            if name in file.functions and not re.search(r"(?m)\breturn self$", file.of(file.functions[name])):
                written = file.related["returns.type"].get(name)
                return written and self._declared(file, written)
        return value

    def _own_object(self, file: FileSyntax, node: Node) -> Value:
        """What `self` and `super` stand for, unless the name is just a variable."""
        text = file.of(node) if node.end_byte - node.start_byte < 8 else ""
        if text not in SELF and text not in SUPER:
            return None
        bindings = file.lookup(text, node)
        if bindings and not (text in ("self", "__self", "cls") and file.is_receiver(bindings[0])):
            return None
        known = next(file.classes_around(node, of_methods=True), None)
        own = self._self(file, known) if known else None
        return Bases(own) if text in SUPER and isinstance(own, Class) else own

    def _result(self, file: FileSyntax, call: Call) -> Value:
        function = call.function
        name = file.member_expressions.get(function, function)
        if isinstance(held := self.owner(file, name), Collection | MappingType):
            result = containers.method_result(held, file.of(name))
            defaults = argument_nodes(call)[1:] if isinstance(held, MappingType) else []
            others = (self.value(file, each) for each in defaults if file.of(each) not in _NOTHING)
            return result if all(self._is_a(each, result) for each in others) else None
        if (
            file.rules.has_separate_methods and name in file.references
        ):  # a field of the same name is not what is called
            named = [each for symbol in self.meaning(file, name).symbols for each in self.definitions(symbol)]
            if methods := [(each, defined) for each, defined in named if defined in each.functions]:
                return self._returned(methods)
        called = self.value(file, function)
        if called is Foreign.LIBRARY and file.has(call.node, "built.in"):
            given = [self.value(file, each) for each in argument_nodes(call) if not file.has(each, "keyword")]
            has_splat = arguments_of(file, call).has_splat
            return None if has_splat else containers.built_in_result(file.of(function), given)
        if called is Foreign.LIBRARY:  # a constructor gives its own type, but a function may give back one of ours
            return Foreign.INSTANCE if _CONSTRUCTOR.search(file.of(function)) else None
        if isinstance(called, Class) and self.member(called, "__call__").symbols and file.of(name) != "cls":
            named = [each for symbol in self.meaning(file, name).symbols for each in self.definitions(symbol)]
            return called if any(each in home.named_classes for home, each in named) else None  # or else an instance
        return self._called(called, arguments_of(file, call))

    def _called(self, called: Value, arguments: Arguments) -> Value:
        if isinstance(called, CallableType):
            return called.result
        if not isinstance(called, Symbol):
            return called if isinstance(called, Class) else None
        functions = self.definitions(called)
        overloads = ((each, signature_of(*each)) for each in functions if each[0].has(each[1], "overload"))
        fitting = [each for each, signature in overloads if signature and signature.filled_by(arguments) is not None]
        return self._returned(fitting or functions)

    def _decorated(self, file: FileSyntax, name: Node) -> Class | None:
        """The object that a decorator is declared to put in a function's place."""
        decorator = file.related["decorated.by"].get(name)
        result = decorator and self._called(self.value(file, decorator), Arguments(1, {}, False))
        return result if isinstance(result, Class) else None

    def _returned(self, functions: list[tuple[FileSyntax, Node]]) -> Value:
        written = [(each, each.related["returns.type"].get(name)) for each, name in functions]
        return _agreed(kind and self._declared(each, kind) for each, kind in written)

    def _declared(self, file: FileSyntax, written: Node) -> Value:
        value = self.value(file, written)
        if value is Foreign.LIBRARY:
            if file.of(written).endswith("Self"):
                return next((self._self(file, each) for each in file.classes_around(written)), None)
            is_variable = file.of(written) in map(file.of, file.marked["type.variable"])
            return None if is_variable or _ANY_TYPE.search(file.of(written)) else Foreign.INSTANCE
        return None if isinstance(value, Symbol) else value

    def _symbol_value(self, symbol: Symbol) -> Value:
        names = self.definitions(symbol)[:_MAX_ASSIGNMENTS]
        for file, name in names:
            if name in file.named_classes:
                return Class(file.path, file.named_classes[name].node.byte_range)
            if (written := file.declared_type(name)) and file.of(written) not in _NOTHING:
                declared = self._declared(file, written)
                may_change = symbol.holder is None and file.marked["rebinds"]
                return None if may_change and self._is_retyped(file, name, declared, names) else declared
            if name in file.functions:
                return (self._decorated(file, name) if symbol.holder is None and len(names) == 1 else None) or symbol
        return _agreed(self._assigned(names))

    def _is_retyped(self, file: FileSyntax, name: Node, declared: Value, names: list[tuple[FileSyntax, Node]]) -> bool:
        """Whether a variable may be given a value of another type than it declares."""
        if flow.is_assigned_from_inside(file, name):
            return True
        others = [each for each in names if each[1] != name]
        # An annotation that comes without a value is there to say what the assignments give.
        first = file.related["valued.value"].get(name)
        is_promise = name.parent is not None and name.parent.type == "assignment"
        is_promise = is_promise and (first is None or file.of(first) in _NOTHING)
        for given in self._assigned(others):
            if given is None and not is_promise:
                return True
            has_class = isinstance(given, Class) or isinstance(declared, Class)
            if given is not None and (has_class or given is not Foreign.INSTANCE) and not self._is_a(given, declared):
                return True
        return False

    def _given(self, file: FileSyntax, name: Node) -> Value:
        """The value that one binding gives. None where all of the variable's bindings may tell more."""
        if (written := file.declared_type(name)) is not None:
            return self._declared(file, written)
        given = next(self._assigned([(file, name)]), None)
        return None if given is Foreign.INSTANCE else given

    def _part(self, file: FileSyntax, name: Node) -> Value:
        """What a name in `a, b = …` takes."""
        whole, looped = (file.related[each].get(name) for each in ("part.of", "part.elements"))
        held = self.value(file, whole) if whole else looped and containers.element_of(self.value(file, looped))
        names = [each for each in name.parent.named_children if not each.is_extra] if name.parent else []
        if isinstance(held, TupleType) and len(held.parts) == len(names):
            return held.parts[names.index(name)]
        return containers.element_of(held)

    def _assigned(self, names: list[tuple[FileSyntax, Node]]) -> Iterator[Value]:
        for file, name in names:
            if file.has(name, "part"):
                yield self._part(file, name)
            elif results := fixture_results(self.files, file, name):
                yield _agreed(self.value(*each) for each in results)
            elif file.has(name, "list.empty") and (added := flow.appended(file, name)):
                yield Collection(_agreed(self.value(file, each) for each in added))
            elif (given := file.related["valued.value"].get(name)) is not None:
                if file.has(given, "entered"):
                    yield self._entered(self.value(file, given))
                elif file.of(given) not in _NOTHING:
                    yield self.value(file, given)
            else:
                looped = file.related["valued.elements"].get(name)
                yield containers.element_of(looped and self.value(file, looped))

    def _parsed(self, paths: Iterable[str]) -> Iterator[FileSyntax]:
        return filter(None, map(self.files.syntax, paths))


def _path_of(head: str) -> list[str]:
    """The words that lead to a name, without the entries before it in a list such as `a::{b, c::{d, `."""
    levels: list[list[str]] = [[]]
    for token in re.findall(r"\w+|[{},]", head):
        if token == "{":
            levels.append([])
        elif token not in "},":
            levels[-1].append(token)
        elif len(levels) > 1:
            levels[-1:] = [[]] * (token == ",")
    return [word for level in levels for word in level]


def _unless_inherited(found: Meaning, name: str, may_be_inherited: bool) -> Meaning:
    """A library's base class is taken to hide a name only if libraries often have it."""
    return (
        replace(found, is_sure=False) if may_be_inherited and name.replace("_", "").lower() in COMMON_MEMBERS else found
    )


def _agreed(values: Iterable[Value]) -> Value:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _operands(file: FileSyntax, expression: Node) -> Iterator[Node]:
    """The names, members and calls that operators and brackets join into an expression."""
    pending = [expression]
    while pending:
        node = pending.pop()
        if not (file.is_name(node) or node in file.member_expressions or node in file.call_nodes):
            pending += node.named_children
        elif node != expression:
            yield node
