"""The settings under which weft and its peers run on each link."""

import os
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LOOPBACK = {"FI_TCP_IFACE": "lo", "FI_UNIVERSE_SIZE": "16"}
TWO_DEVICES = {"RIG_DOMAINS": "rxe0,rxe1", "RIG_SECONDS": "1"}
OWN_SETTINGS = {
    # libfabric's own verbs provider would take seconds to probe the VM's devices.
    "weft": {"FI_VERBS_DEVICE_NAME": "none"},
    # The same two ports.
    "verbs;ofi_rxd": {"RIG_DOMAINS": "rxe0-dgram,rxe1-dgram", "FI_VERBS_GID_IDX": "1"},
}


@dataclass(frozen=True)
class Setup:
    links: str
    peers: list[str]
    shared: dict[str, str]

    @property
    def providers(self) -> list[str]:
        return ["weft", *self.peers]

    @property
    def needs_vm(self) -> bool:
        return "RIG_DOMAINS" in self.shared

    def environment(self, provider: str) -> dict[str, str]:
        own = {"FI_PROVIDER": provider, "FI_WEFT_LINKS": self.links}
        return os.environ | LOOPBACK | self.shared | OWN_SETTINGS.get(provider, {}) | own


SETUPS = {
    "shm": Setup("self,shm", ["shm", "sm2"], {"FI_WEFT_IFACE": "lo"}),
    "mapped": Setup("self,shm", ["shm", "sm2"], {"FI_WEFT_IFACE": "lo", "RIG_MAPPED": "1"}),
    "tcp": Setup("self,tcp", ["tcp", "tcp;ofi_rxm"], {"FI_WEFT_IFACE": "lo"}),
    "rc": Setup("self,rc", ["verbs;ofi_rxm"], TWO_DEVICES),
    "ud": Setup("self,ud", ["verbs;ofi_rxd"], TWO_DEVICES),
}
