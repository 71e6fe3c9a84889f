"""The config's JSON Schema, with the sections of the plugins that are installed."""

from pydantic import ConfigDict, create_model

from fleetmend.core.config import Config
from fleetmend.core.model import Json
from fleetmend.fixes.registry import all_specs


def config_schema() -> Json:
    model = Config
    sections: Json = {spec.name: (spec.config | None, None) for spec in all_specs() if spec.config}
    if sections:
        plugins = create_model("Plugins", __config__=ConfigDict(extra="allow"), **sections)
        model = create_model("Config", __base__=Config, plugins=(plugins, {}))
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}
