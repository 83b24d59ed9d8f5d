"""The choice of layers to show, where a network has more than a table or a figure can hold."""


def spaced(layers: list[str], most: int) -> list[str]:
    """Return at most this many layers, evenly spaced from the first to the last."""
    count = min(most, len(layers))
    return [layers[round(i * (len(layers) - 1) / max(1, count - 1))] for i in range(count)]
