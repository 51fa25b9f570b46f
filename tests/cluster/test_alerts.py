"""The exporter serves what the alert rules read. `make test-alerts` tests the rules themselves."""

import re

from conftest import Start
from exporter import CONTRIB, needs_exporter, scrape

pytestmark = needs_exporter

ROLE = "CREATE ROLE exporter LOGIN IN ROLE pg_monitor"


def test_every_metric_and_label_of_the_rules_is_served(start: Start) -> None:
    server = start()
    server.psql(f"{ROLE}; CREATE TABLE t (id int PRIMARY KEY) USING warm")
    served = {line.partition("{")[0]: line for line in scrape(server, "exporter")}
    rules = (CONTRIB / "prometheus_alerts.yaml").read_text()
    metrics = set(re.findall(r"\bwarm_(?:table|index|extension)_\w+", rules))
    assert len(metrics) == 3 and metrics <= served.keys()
    labels = {label for name in metrics for label in re.findall(r'(\w+)="', served[name])}
    assert set(re.findall(r"\$labels\.(\w+)", rules)) <= labels


def test_an_upgrade_is_pending_until_the_extension_is_updated(start: Start) -> None:
    server = start()

    def pending() -> str:
        lines = scrape(server, "exporter")
        [line] = [line for line in lines if line.startswith("warm_extension_upgrade_pending{")]
        return line

    server.psql(f"{ROLE}; DROP EXTENSION warm_am; CREATE EXTENSION warm_am VERSION '0.2.0'")
    assert re.search(r'installed_version="0\.2\.0".* 1$', pending())
    server.psql("ALTER EXTENSION warm_am UPDATE")
    assert pending().endswith(" 0")
