"""A model as it is typed into the launcher."""

from __future__ import annotations

import copy
import math
import os
from dataclasses import dataclass
from typing import Any

from corral_nb.credentials import secrets_in_address
from corral_nb.models.model import Model


@dataclass(frozen=True)
class ModelForm:
    """It names its key's variable and never holds the key, since it is kept in the study file and in the page."""

    name: str = ""  # Empty for a model that was made in Python, of which only the price can be typed.
    address: str = ""
    key_variable: str = ""
    input_price: str = ""
    output_price: str = ""

    @classmethod
    def of_price(cls, model: Model) -> ModelForm:
        if model.price is None:
            return cls()
        return cls(input_price=f"{model.price[0]:g}", output_price=f"{model.price[1]:g}")

    def model(self, given: Model | None = None) -> Model:
        """A new model, or `given` at this price. It has no key if the variable is not set: see `lacks_key`."""
        price = self._price()
        if given is not None:
            priced = copy.copy(given)
            priced.price = price
            return priced
        if not self.name:
            raise ValueError(
                "Give the model's name, such as local or openai/gpt-4o, or the name that its server knows."
            )
        name, options = self.name, dict[str, Any](price=price)
        if self.address:
            name = f"endpoint/{name.removeprefix('endpoint/')}"
            options["api_base"] = self.address if "://" in self.address else f"http://{self.address}"
            if any(secrets_in_address(options["api_base"])):
                raise ValueError("This address holds a password or a key. Make the model in Python, with cn.Model.")
        if self.key_variable in os.environ:
            options["api_key"] = os.environ[self.key_variable]
        return Model(name, **options)

    @property
    def lacks_key(self) -> bool:
        return bool(self.key_variable) and self.key_variable not in os.environ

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
