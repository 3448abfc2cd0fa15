"""Reads the docstrings below assignments, which Python does not keep at run time."""

import ast
import inspect
from itertools import pairwise
from types import ModuleType


def get_attribute_docstrings(owner: type | ModuleType) -> dict[str, str]:
    """Return the docstring below each attribute of the class or module `owner`, by attribute name."""
    tree = ast.parse(inspect.getsource(owner))
    statements = tree.body[0].body if isinstance(owner, type) else tree.body
    docstrings = {}
    for pair in pairwise(statements):
        match pair:
            case (
                ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]),
                ast.Expr(value=ast.Constant(value=str(docstring))),
            ):
                docstrings[name] = inspect.cleandoc(docstring)
    return docstrings
