"""The shop's tools. Their database is the attempt's state."""

from pytest_agentsuite import State, ToolError


def find_order(number: str, db: State) -> dict[str, object]:
    """Give an order's customer, total and status."""
    if number not in db["orders"]:
        raise ToolError(f"there is no order {number}")
    return dict(db["orders"][number])


def cancel(number: str, db: State, coupon: int = 0) -> str:
    """Cancel an order, and perhaps give its customer a coupon."""
    order = db["orders"][number]
    order["status"] = "cancelled"
    db["customers"][order["customer"]]["credit"] += coupon
    return "done"
