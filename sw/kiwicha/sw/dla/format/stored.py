"""A program's parts as the sections of its file, and back."""

import dataclasses
import json
from dataclasses import dataclass

from kiwicha.hw.dla import DlaConfig
from kiwicha.hw.dla.isa import fingerprint

from ..network import Network
from ..schedule import Image
from . import schema
from .codec import WHOLE, UnknownFieldError
from .consistency import check_image, check_network
from .container import Sections
from .native import native_section


@dataclass(frozen=True)
class Stored:
    config: DlaConfig
    network: Network
    batch: int
    image: Image | None
    """None if the file's image is for another instruction set than `config` has today."""


def to_sections(config: DlaConfig, network: Network, image: Image) -> Sections:
    blob = bytearray()
    settings = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    texts = {
        "core": {
            "config": schema.CONFIG.write(settings, blob),
            "fingerprint": fingerprint(config),
            "batch": image.batch,
        },
        "network": schema.NETWORK.write(network, blob),
        "schedule": schema.IMAGE.write(dataclasses.replace(image, data=b""), blob),
    }
    return {
        "image": image.data,
        "native": native_section(config, network, image),
        **{name: json.dumps(text).encode() for name, text in texts.items()},
        "arrays": bytes(blob),
    }


def from_sections(sections: Sections) -> Stored:
    core, blob = json.loads(sections["core"]), sections["arrays"]
    settings = schema.CONFIG.read(core["config"], blob)
    if unknown := settings.keys() - {field.name for field in dataclasses.fields(DlaConfig)}:
        raise UnknownFieldError(f"the setting {min(unknown)!r}")
    config, network = DlaConfig(**settings), schema.NETWORK.read(json.loads(sections["network"]), blob)
    check_network(config, network)
    image = None
    if core["fingerprint"] == fingerprint(config):
        image = schema.IMAGE.read(json.loads(sections["schedule"]), blob)
        image = dataclasses.replace(image, data=sections["image"])
        check_image(config, network, image)
    return Stored(config, network, WHOLE.read(core["batch"], blob), image)
