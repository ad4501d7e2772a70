import csv

import pytest

from handfast import api

HEADINGS = "Order No,Account No,Email,Name,Billable,Amount,SKU,Count"
BY_ORDER = api.Reading(group_by="Order No")


class Orders:
    """The shop's worklist."""

    def __init__(self, shop):
        self.shop, self.out = shop, shop.folder / "results.csv"

    def write(self, lines, headings=HEADINGS):
        return self.shop.write("orders.csv", "\n".join([headings, *lines]))

    async def run(self, session, lines, **options):
        options = {"reading": BY_ORDER, "results": self.out} | options
        return await api.run_worklist(session, self.shop.parent, self.write(lines), **options)

    def results(self):
        with self.out.open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def saved(self, table, *fields):
        return sorted(tuple(str(row[field]) for field in fields) for row in self.shop.app.tables[table])


@pytest.fixture
def orders(shop):
    return Orders(shop)
