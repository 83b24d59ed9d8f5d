"""The segmentation networks against their papers."""

import pytest
import torch
from torch import nn

from datamodules.builtin import shapes
from datamodules.core.descriptions import Input
from datamodules.core.seeding import Member
from study.core.specs import NetworkSpec
from study.dropout import FixedDropout
from study.dropout.layers import dropout_layers
from study.dropout.modes import forcing
from study.models.building import build_network
from study.models.densenet import SHAPES, DenseNet
from study.models.dilated import DilatedDenseNet
from study.models.head import Head
from study.models.segnet import SegNet
from tests.helpers import tiny


def millions(network):
    """Jégou et al. counted with Lasagne, where the normalisation statistics are parameters."""
    return round(sum(values.numel() for values in network.state_dict().values()) / 1e6, 1)


# The paper prints 1.5 million for FC-DenseNet56. Its own description gives 1.4, as others have
# found too (github.com/SimJeg/FC-DenseNet/issues/31).
@pytest.mark.parametrize(("layers", "expected"), [(56, 1.4), (67, 3.5), (103, 9.4)])
def test_densenets_have_their_papers_depth_and_size(layers, expected):
    with torch.device("meta"):
        network = DenseNet(SHAPES[f"densenet{layers}"], 3, 11, lambda layer: layer)
    assert sum(isinstance(m, nn.Conv2d | nn.ConvTranspose2d) for m in network.modules()) == layers
    assert millions(network) == expected


def test_densenet103_has_the_feature_maps_of_the_papers_table():
    with torch.device("meta"):
        network = DenseNet(SHAPES["densenet103"], 3, 11, FixedDropout)
    assert [stage.dense.outputs for stage in network.down] == [112, 192, 304, 464, 656]
    assert (network.middle.outputs, network.up[0].dense.outputs) == (896, 1088)
    assert network.classifier.in_channels == 256


@pytest.mark.parametrize("dropped", ["outputs", "inputs"])
def test_a_dense_layer_loses_elements_of_its_new_maps_as_published(dropped):
    settings = tiny(f"model.dropped={dropped}", "model.masks=element")
    spec = NetworkSpec(shapes.load().info, "densenet-small", settings)
    block = build_network(spec, Input((3, 8, 8)), Member(0), [0.25] * 16)[0].network.down[0].dense
    x = torch.randn(2, 16, 32, 32)
    with forcing(block, "bernoulli"):
        old, new = block(x).split(16, dim=1)
    with forcing(block, "off"):
        whole = block(x)[:, 16:]
    assert torch.equal(old, x)
    assert (new == 0).float().mean() == pytest.approx(0.25 * (dropped == "outputs"), abs=0.01)
    assert torch.allclose(new[new != 0], whole[new != 0] / 0.75) == (dropped == "outputs")


def test_segnet_is_vgg16_mirrored_with_dropout_after_its_six_inner_stages():
    with torch.device("meta"):
        network = SegNet(64, 3, 11, FixedDropout)
    assert sum(isinstance(module, nn.Conv2d) for module in network.modules()) == 26
    assert millions(network) == 29.5
    following = ["encoders.3", "encoders.4", *(f"decoders.{stage}" for stage in range(4))]
    assert list(dropout_layers(network)) == [f"{stage}.0" for stage in following]


@pytest.mark.parametrize(
    ("network", "shape", "size"),
    [
        (DenseNet(SHAPES["densenet-small"], 3, 5, FixedDropout), (3, 45, 37), (45, 37)),
        (SegNet(4, 3, 5, FixedDropout), (3, 45, 37), (45, 37)),
        (Head(16, 15, 6 + 3 * 15**2, 5, FixedDropout), (6 + 3 * 15**2, 2, 3), (30, 45)),
        (DilatedDenseNet(16, 3, 5, FixedDropout).eval(), (3, 45, 37), (45, 37)),
        (Head(16, 15, 6 + 3 * 15**2, 5, FixedDropout, 8), (6 + 3 * 15**2, 2, 3), (30, 45)),
        (Head(16, 4, 6 + 3 * 4**2, 5, FixedDropout), (6 + 3 * 4**2, 5, 7), (20, 28)),
    ],
)
def test_any_size_is_kept_all_weights_learn_and_the_image_is_never_dropped(network, shape, size):
    logits = network(torch.randn(2, *shape))
    logits.square().sum().backward()
    assert logits.shape == (2, 5, *size)
    assert all(p.grad.any() for name, p in network.named_parameters() if name.endswith("weight"))
    assert min(layer.features for layer in dropout_layers(network).values()) > 3
