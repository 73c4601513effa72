"""A network as one would write it by hand in PyTorch, up to its heads."""

import torch
import torch.nn.functional as F
from torch import nn

ACTIVATIONS = {
    "leaky": lambda: nn.LeakyReLU(0.1, inplace=True),
    "relu": lambda: nn.ReLU(inplace=True),
    "mish": nn.Mish,
    "swish": nn.SiLU,
    "logistic": nn.Sigmoid,
    "linear": nn.Identity,
}


class Plain(nn.Module):
    def __init__(self, network):
        """With the weights of a dusknet.nn.Network."""
        super().__init__()
        self.layers, self.blocks = network.architecture.layers, nn.ModuleDict()
        self.results = [index - 1 for index in network.architecture.choose(None)]
        for index, (layer, own) in enumerate(zip(self.layers, network.layers, strict=True)):
            if layer.kind != "convolutional":
                continue
            shape = (own.weight.shape[1] * layer.groups, layer.filters, layer.size, layer.stride, layer.margin)
            conv = nn.Conv2d(*shape, groups=layer.groups, bias=not layer.batch_normalize)
            norm = nn.BatchNorm2d(layer.filters) if layer.batch_normalize else nn.Identity()
            conv.load_state_dict({name: getattr(own, name) for name in conv.state_dict()})
            if layer.batch_normalize:
                arrays = {"weight": own.scale, "bias": own.bias, "running_mean": own.mean, "running_var": own.variance}
                norm.load_state_dict(arrays, strict=False)
            self.blocks[str(index)] = nn.Sequential(conv, norm, ACTIVATIONS[layer.activation.name]())
        self.chances = {
            index: network.architecture.setting(index, "probability")
            for index, layer in enumerate(self.layers)
            if layer.kind == "dropout"
        }

    def forward(self, x):
        seen = []
        for index, layer in enumerate(self.layers[: self.results[-1] + 1]):
            match layer.kind:
                case "convolutional":
                    x = self.blocks[str(index)](x)
                case "route":
                    parts = [
                        seen[i].chunk(layer.groups, 1)[layer.group_id] if layer.groups > 1 else seen[i]
                        for i in layer.sources
                    ]
                    x = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
                case "shortcut":
                    x = x + seen[layer.sources[0]]
                case "maxpool" if (layer.size, layer.stride) == (2, 1):
                    x = F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-torch.inf), 2, 1)
                case "maxpool":
                    x = F.max_pool2d(x, layer.size, layer.stride, (layer.size - 1) // 2)
                case "avgpool":
                    x = x.mean((2, 3), keepdim=True)
                case "upsample":
                    x = F.interpolate(x, scale_factor=layer.stride)
                case "dropout":
                    x = F.dropout(x, self.chances[index], self.training)
                case other if other != "yolo":
                    raise NotImplementedError(other)
            seen.append(x)
        return [seen[index] for index in self.results]


def bare_step(model, x, passes):
    """An iteration with no loading and no real loss."""
    optimiser = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9, weight_decay=5e-4)

    def step():
        optimiser.zero_grad()
        for _ in range(passes):
            sum(head.square().mean() for head in model(x)).backward()
        optimiser.step()

    return step
