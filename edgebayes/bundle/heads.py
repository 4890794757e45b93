"""Every kind of head that a bundle can hold. Each has `features` and `classes`."""

from edgebayes.bundle.graph_head import GraphHead
from edgebayes.bundle.layers import LayerHead

Head = LayerHead | GraphHead
