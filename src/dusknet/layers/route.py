"""The layer that concatenates and splits earlier layers' channels."""

from dusknet.graph.ops import ShapeError, describe
from dusknet.graph.tensor import Tensor, concat
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.options import OptionError, option
from dusknet.layers.values import Count, LayerRef, Natural


@layer("route")
class Route(Layer):
    """Joins earlier layers' channels, in the order listed.

    With `groups`, each source is split and its part `group_id` taken. Sources of different sizes are
    joined flat, which only a layer that takes a vector, such as [connected], can follow.
    """

    sources: tuple[LayerRef, ...] = option("layers")
    groups: Count = 1
    group_id: Natural = 0

    takes_flat = True

    def build(self, x: Tensor, net: Builder) -> Tensor:
        if self.group_id >= self.groups:
            raise OptionError(f"group_id counts from 0, so it must be below {self.groups}", "group_id")
        sources = [net.output(index) for index in self.sources]
        if len({source.shape[2:] for source in sources}) > 1:
            if not all(following.takes_flat for following in net.layers[net.index + 1 :][:1]):
                raise ShapeError(f"cannot join {' with '.join(describe(s.shape) for s in sources)}")
            sources = [source.flatten() for source in sources]
        return concat([self._part(source) for source in sources], 1)

    def _part(self, source: Tensor) -> Tensor:
        """The channels of a source that belong to group `group_id`."""
        width, rest = divmod(source.channels, self.groups)
        if rest:
            raise OptionError(f"groups={self.groups} does not divide {source.channels} channels", "groups")
        return source.slice(1, self.group_id * width, (self.group_id + 1) * width)
