"""Learn the dropout rates of a graph convolutional network that classifies nodes.

Two things differ from an ordinary loop. The network calls `F.dropout` in its own code, so `convert`
needs an example input to find those calls. And all nodes go through the network together, so the
label -100 hides the nodes that a loss must not see.
"""

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812

from study import RateOptimizer, convert, dropout_rates, mc_predict

NODES, FEATURES, CLASSES, STEPS = 900, 100, 4, 300
torch.manual_seed(0)

# A random graph of four communities. Links are likelier within one, and the features are noisy.
labels = torch.randint(CLASSES, (NODES,))
features = 0.1 * torch.randn(CLASSES, FEATURES)[labels] + torch.randn(NODES, FEATURES)
link_probability = torch.where(labels[:, None] == labels, 0.02, 0.002)
links = torch.bernoulli(link_probability).triu(1)
adjacency = links + links.T + torch.eye(NODES)
adjacency /= adjacency.sum(1, keepdim=True)  # Each node averages itself and its neighbours.

node = torch.arange(NODES)
training_labels = labels.where(node < 100, -100)
validation_labels = labels.where((node >= 100) & (node < 300), -100)
test_labels = labels.where(node >= 300, -100)


class GraphNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(FEATURES, 32)
        self.second = nn.Linear(32, CLASSES)

    def forward(self, features, adjacency):
        hidden = F.relu(adjacency @ self.first(F.dropout(features, 0.1, self.training)))
        return adjacency @ self.second(F.dropout(hidden, 0.1, self.training))


def train(model, rates=None):
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(STEPS):
        optimiser.zero_grad()
        F.cross_entropy(model(features, adjacency), training_labels).backward()
        if rates is not None:
            rates.step()
        optimiser.step()


def report(name, model):
    probabilities = mc_predict(model, (features, adjacency), samples=50).softmax(-1).mean(0)
    print(f"{name}: test NLL {F.nll_loss(probabilities.log(), test_labels):.3f}")


network = GraphNetwork()
model = convert(network, where="in-place", example=(features, adjacency))

train(network)
report("Fixed rates", network)

whole_graph = features, adjacency, validation_labels  # The inputs, and then the targets.
train(model, RateOptimizer(model, heldout=[whole_graph], steps=STEPS))
report("Learned rates", model)
for name, rate in dropout_rates(model).items():
    print(f"Rate of {name}: {rate:.3f}")
