"""The base class of all settings models."""

from pydantic import BaseModel, ConfigDict


class StrictModel(BaseModel):
    """Rejects unknown keys, NaN and infinity. A field's docstring is its entry in the settings reference."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True, coerce_numbers_to_str=True)
