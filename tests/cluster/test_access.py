import httpx
import pytest

from footfall import Client, RefusedError
from tests.cluster.processes import Cluster

ADMIN_TOKEN, GAME_TOKEN = "admin-token-0123456789", "game-token-0123456789"


def test_a_scoped_token_sees_only_its_counters_through_a_node(nats, tmp_path):
    (tmp_path / "game").write_text(GAME_TOKEN)
    config = tmp_path / "footfall.toml"
    config.write_text(
        f'[tokens.game]\nfile = "{tmp_path / "game"}"\naccess = "write"\ncounters = ["game.*"]\n'
    )
    options = {"holdings": [range(4)], "http": True, "env": {"FOOTFALL_TOKEN": ADMIN_TOKEN}}
    with Cluster(nats.urls, "--config", config, **options) as cluster:
        (node,) = cluster.nodes
        with Client(node.address, token=ADMIN_TOKEN, timeout=60) as admin:
            for name, user_count in (("game.online", 20), ("payroll", 50)):
                admin.create(name)
                admin.record_many(name, range(user_count))
        with Client(node.address, token=GAME_TOKEN, timeout=60) as game:
            assert [counter["name"] for counter in game.counters()] == ["game.online"]
            assert game.count("game.online") == 20
            assert (game.info()["counters"], game.info()["accepted"]) == (1, 20)
            with pytest.raises(RefusedError, match="unauthorized"):
                game.count("payroll")
        metrics = httpx.get(
            f"{node.http_url}/metrics", headers={"authorization": f"Bearer {GAME_TOKEN}"}, timeout=60
        ).text
    assert ("game.online" in metrics, "payroll" in metrics) == (True, False)
