"""A model as it is typed into the launcher."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import Any

from corral_nb.credentials import secrets_in_address
from corral_nb.models.model import Model


@dataclass(frozen=True)
class ModelForm:
    """It names its key's variable and never holds the key, since it is kept in the study file and in the page."""

    name: str = ""  # Empty for a model that was made in Python, of which only the price and max_tokens are typed.
    address: str = ""
    key_variable: str = ""
    input_price: str = ""
    output_price: str = ""
    max_tokens: str = ""

    @classmethod
    def of(cls, model: Model) -> ModelForm:
        """For one that was made in Python."""
        for_input, for_output = [f"{dollars:.10g}" for dollars in model.price[:2]] if model.price else ["", ""]
        return cls(input_price=for_input, output_price=for_output, max_tokens=str(model.given("max_tokens") or ""))

    def changes_to(self, given: Model) -> dict[str, Any]:
        """The arguments of `Model.replace` that make a model from Python what this form says."""
        typed, before = self._options(), self.of(given)._options()
        return {name: value for name, value in typed.items() if value != before[name]}

    def model(self, label: str | None = None) -> Model:
        """It has no key if the variable is not set: see `lacks_key`."""
        if not self.name:
            raise ValueError(
                "Give the model's name, such as local/granite or openai/gpt-4o, or the name that its server knows."
            )
        name, options = self.name, {name: value for name, value in self._options().items() if value}
        if self.address:
            name = f"endpoint/{name.removeprefix('endpoint/')}"
            options["api_base"] = self.address if "://" in self.address else f"http://{self.address}"
            if any(secrets_in_address(options["api_base"])):
                raise ValueError("This address holds a password or a key. Make the model in Python, with cn.Model.")
        if self.key_variable in os.environ:
            options["api_key"] = os.environ[self.key_variable]
        return Model(name, label=label, **options)

    @property
    def lacks_key(self) -> bool:
        return bool(self.key_variable) and self.key_variable not in os.environ

    def _options(self) -> dict[str, Any]:
        if self.max_tokens and not (self.max_tokens.isdecimal() and int(self.max_tokens)):
            raise ValueError(f"The longest reply is a whole number of tokens, such as 1000, not {self.max_tokens!r}.")
        return {"price": self._price(), "max_tokens": int(self.max_tokens) if self.max_tokens else None}

    def _price(self) -> tuple[float, float] | None:
        if not (self.input_price or self.output_price):
            return None
        return read_dollars("input price", self.input_price), read_dollars("output price", self.output_price)


def read_dollars(what: str, text: str) -> float:
    try:
        amount = float(text.strip("$ "))
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ValueError(f"The {what} {text!r} is no amount of dollars. Write one such as 2.50.")
    return amount
