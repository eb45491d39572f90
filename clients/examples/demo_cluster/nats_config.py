"""The NATS configuration that the manual shows, for the demo and the tests."""

import re
import subprocess
from collections.abc import Sequence

_SYNC_SETTING = "  sync_interval: always\n"


def format_config(
    *,
    name: str,
    address: str,
    password: str,
    store_directory: str,
    max_file_store: str,
    max_file: str,
    route_address: str,
    route_password: str,
    peer_addresses: Sequence[str],
) -> str:
    """Without `peer_addresses`, the server is not clustered."""
    config = f"""\
server_name: {name}
listen: "{address}"
jetstream {{
  store_dir: "{store_directory}"
  max_file_store: {max_file_store}
{_SYNC_SETTING}}}
accounts {{
  footfall {{
    users: [{{ user: footfall, password: "{password}" }}]
    jetstream {{ max_file: {max_file} }}
  }}
}}
"""
    if not peer_addresses:
        return config
    routes = "".join(f'    "nats://route:{route_password}@{peer}"\n' for peer in peer_addresses)
    return f"""{config}\
cluster {{
  name: main
  listen: "{route_address}"
  authorization {{ user: route, password: "{route_password}" }}
  routes: [
{routes}  ]
}}
"""


def get_server_version() -> tuple[int, ...]:
    output = subprocess.check_output(["nats-server", "--version"], text=True)
    return tuple(map(int, re.findall(r"\d+", output)[:3]))


def remove_unsupported_settings(config: str) -> str:
    """Before 2.10, nats-server refuses to start with `sync_interval`."""
    return config if get_server_version() >= (2, 10) else config.replace(_SYNC_SETTING, "")
