"""Whether a step can be taken back."""

from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

RISKS = ("deletes_data", "deploys", "pays", "sends_outside", "irreversible")
_HARMLESS = ("", "none", "no", "false", "low", "safe", "reversible")


def _named(written: object) -> str:
    """Nothing if harmless. A word that we do not know counts as a risk, which at worst makes a plan wait."""
    word = "_".join(str(written or "").lower().split())
    return "" if word in _HARMLESS else word if word in RISKS else "irreversible"


Risk = Annotated[str, BeforeValidator(_named), WithJsonSchema({"type": "string", "enum": ["none", *RISKS]})]
