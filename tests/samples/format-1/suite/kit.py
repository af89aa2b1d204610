def look(order: int):
    """Say where an order is."""
    return {"order": order, "status": "shipped from Lyon"}
