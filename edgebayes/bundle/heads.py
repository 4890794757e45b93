"""Every kind of head that a bundle can hold. Each has `features` and `classes`."""

from edgebayes.bundle.graph_head import GraphHead
from edgebayes.bundle.layers import LayerHead
from edgebayes.bundle.packed import PackedHead

Head = LayerHead | PackedHead | GraphHead


def unpacked(head: Head) -> LayerHead | GraphHead:
    """The head in a form that an engine takes."""
    return head.unpack() if isinstance(head, PackedHead) else head
