"""A row of a table, and how it fills in an operator's schema."""

from collections.abc import Callable
from typing import Any

from .checks import VALUES, Check
from .data import Data, full

NUMBERS = {"number", "float", "int"}


class Row:
    """Arguments, by name, for several operators.

    operators: patterns such as `sum` (every overload), `sum.default` or `torchvision::ps_*`. A
        last word such as `/float64` makes it a variant, which runs beside the plain case.
    x: each tensor that is required and not named.
    scalar: each number that is required and not named, or that is named as a tensor.
    keep: how many outputs count, where the others serve only the backward pass or are not fixed.
    function: called with the values in place of the operator, if that has no schema to fill.
    eager: what eager runs in place of `function`.
    """

    def __init__(
        self,
        operators: str,
        x: Data | None = None,
        *,
        scalar: float = 0.5,
        keep: int | None = None,
        check: Check = VALUES,
        function: Callable[..., Any] | None = None,
        eager: Callable[..., Any] | None = None,
        **values: Any,
    ) -> None:
        patterns, _, self.variant = operators.partition("/")
        self.patterns = patterns.split()
        self.values = values if x is None else {"x": x, **values}
        self.scalar = scalar
        self.keep = keep
        self.check = check
        self.function = function
        self.eager = eager or function

    def bind(self, schema: Any) -> tuple[list[Any], dict[str, Any]]:
        """Arguments are positional until one is left to its default."""
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for position, argument in enumerate(schema.arguments):
            if argument.name in self.values:
                value = self._converted(self.values[argument.name], str(argument.type))
            elif argument.has_default_value():
                continue
            else:
                value = self._implied(argument.name, str(argument.type))
            if argument.alias_info and argument.alias_info.is_write:
                value = value.then("clone")  # or each call would see other inputs
            if argument.kwarg_only or len(args) < position:
                kwargs[argument.name] = value
            else:
                args.append(value)
        return args, kwargs

    def _converted(self, value: Any, kind: str) -> Any:
        """One value serves the overloads that take it as a number, a tensor or a list."""
        kind = kind.removeprefix("Optional[").rstrip("]")
        if isinstance(value, Data) and kind in NUMBERS:
            return self.scalar
        if isinstance(value, int | float) and kind == "Tensor":
            return full(value)
        if value is not None and not isinstance(value, list) and kind.startswith("List["):
            return [value]
        return value

    def _implied(self, name: str, kind: str) -> Any:
        if kind.startswith("Optional["):
            return None
        if kind == "bool":
            return False
        if kind in ("number", "float"):
            return self.scalar
        if kind == "Tensor" and "x" in self.values:
            return self.values["x"]
        if kind == "List[Tensor]" and "x" in self.values:
            return [self.values["x"]] * 2
        raise ValueError(f"the row for '{' '.join(self.patterns)}' gives no {name} ({kind})")
