"""Net amounts and tax for each country and quarter, with classes. Input: orders.csv."""

from dataclasses import dataclass


@dataclass
class Order:
    country: str
    month: int
    quantity: int
    unit_cents: int
    refunded: bool = False

    @classmethod
    def from_row(cls, row: dict[str, str]) -> "Order":
        return cls(
            country=row["country"],
            month=int(row["day"].split("-")[1]),
            quantity=int(row["quantity"]),
            unit_cents=int(row["price"].replace(".", "")),
            refunded=row["status"] == "refunded",
        )

    @property
    def quarter(self) -> str:
        return f"Q{(self.month - 1) // 3 + 1}"


class PricingPolicy:
    DEFAULT_RATE = 0.15

    def __init__(self, rates: dict[str, float], bulk_quantity: int = 5) -> None:
        self._rates = rates
        self._bulk_quantity = bulk_quantity

    def net(self, order: Order) -> int:
        amount = order.quantity * order.unit_cents
        if order.quantity >= self._bulk_quantity:
            amount -= amount // 20
        return -amount if order.refunded else amount

    def tax(self, order: Order) -> int:
        return round(self.net(order) * self._rates.get(order.country, self.DEFAULT_RATE))


POLICY = PricingPolicy({"DE": 0.19, "FR": 0.2, "GB": 0.2, "JP": 0.1, "US": 0.0})


def mapper(row):
    order = Order.from_row(row)
    yield (order.country, order.quarter), (POLICY.net(order), POLICY.tax(order))


def combiner(key, amounts):
    nets, taxes = zip(*amounts)
    yield key, (sum(nets), sum(taxes))


reducer = combiner
