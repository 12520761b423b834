"""The base class of the API's types."""

from pydantic import BaseModel, ConfigDict


class Model(BaseModel):
    """Keeps the fields that a newer server adds. A class builds its validator on first use, to keep imports quick."""

    model_config = ConfigDict(extra="allow", defer_build=True, populate_by_name=True, protected_namespaces=())
