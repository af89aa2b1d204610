"""Splitting a stream of server-sent events."""


def server_sent(body: str) -> list[tuple[str, str]]:
    """The name and the data of each event that has data. The last one needs no blank line."""
    if "\r" in body:
        body = body.replace("\r\n", "\n").replace("\r", "\n")
    events: list[tuple[str, str]] = []
    name = ""
    data: list[str] = []
    for line in (*body.split("\n"), ""):
        if line:
            field, _, value = line.partition(":")
            if field == "data":
                data.append(value.removeprefix(" "))
            elif field == "event":
                name = value.strip()
            continue
        if data:
            events.append((name, "\n".join(data)))
        name, data = "", []
    return events
