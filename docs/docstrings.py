"""A Griffe extension for the conventions of cnnsim's docstrings that mkdocstrings does not know."""

import contextlib
import itertools

import griffe


class Conventions(griffe.Extension):
    def on_attribute_instance(self, *, attr, agent, **_):
        """Use the ``#:`` comment above an attribute as its docstring."""
        if attr.docstring or not attr.parent.is_class:
            return
        above = map(str.strip, reversed(attr.lines_collection[agent.filepath][: attr.lineno - 1]))
        if comment := list(itertools.takewhile(lambda line: line.startswith("#:"), above)):
            attr.docstring = griffe.Docstring(" ".join(line[2:] for line in reversed(comment)), parent=attr)

    def on_class_members(self, *, cls, **_):
        """List a named tuple's fields, which have no signature to show them."""
        if cls.docstring and "NamedTuple" in map(str, cls.bases):
            fields = [name for name, member in cls.attributes.items() if "property" not in member.labels]
            summary, _, rest = cls.docstring.value.partition("\n\n")
            cls.docstring.value = f"{summary}\n\nA named tuple of `{'`, `'.join(fields)}`.\n\n{rest}"

    def on_function(self, *, func, **_):
        """Show the value of a default that is a named number, such as ``TIMEOUT``."""
        for parameter in func.parameters:
            if isinstance(parameter.default, griffe.ExprName) and parameter.default.name.isupper():
                with contextlib.suppress(KeyError):
                    value = func.modules_collection[parameter.default.canonical_path].value
                    if isinstance(value, str):
                        parameter.default = value

    def on_class(self, *, cls, **_):
        """Let a method without a docstring inherit that of the method that it overrides."""
        for name, member in cls.members.items():
            if member.is_alias or name.startswith("_"):
                continue
            for base in cls.mro():
                if not member.docstring and name in base.members:
                    member.docstring = base.members[name].docstring

    def on_object(self, *, obj, **_):
        """Show names that share a description, such as ``rtol, atol``, as one item and not one each."""
        for section in obj.docstring.parsed if obj.docstring else ():
            if section.kind.value in ("parameters", "attributes"):
                groups = itertools.groupby(section.value, lambda item: item.description)
                section.value = [joined(list(group)) for _, group in groups]


def joined(items):
    if len(items) == 1:
        return items[0]
    return type(items[0])(", ".join(item.name for item in items), description=items[0].description)
