"""The frameworks run these tools by themselves. The suite serves them to the coding CLIs."""

ORDERS = {7: "shipped", 8: "lost"}


def order_status(order: int) -> dict[str, str]:
    """Say where an order is."""
    return {"status": ORDERS.get(order, "unknown")}


def refund(order: int) -> str:
    """Pay an order back."""
    return "refunded" if order in ORDERS else "there is no such order"
