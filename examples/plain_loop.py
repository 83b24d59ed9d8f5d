"""Learn dropout rates in a plain PyTorch loop.

A network overfits 300 handwritten digits, some of which have wrong labels. It is trained twice:
at the rate of 0.1 that it was written with, and at rates that are learned from validation data.
"""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from study import RateOptimizer, convert, dropout_rates, mc_predict

EPOCHS = 100
torch.manual_seed(0)

images, labels = map(torch.tensor, load_digits(return_X_y=True))
labels[::5] = torch.randint_like(labels[::5], 10)  # Every fifth label is now random.
digits = TensorDataset(images.float() / 16, labels)
training, validation, test = random_split(digits, [300, 300, 1197])
training_loader = DataLoader(training, batch_size=50, shuffle=True)
validation_loader = DataLoader(validation, batch_size=50, shuffle=True)


def train(model, rates=None):
    optimiser = torch.optim.Adam(model.parameters(), lr=0.003)
    for _ in range(EPOCHS):
        for x, y in training_loader:
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            if rates is not None:
                rates.step()  # After backward, and before the optimiser's step.
            optimiser.step()


def report(name, model):
    x, y = test[:]
    logits = mc_predict(model, x, samples=50)  # (samples, images, classes)
    probabilities = logits.softmax(-1).mean(0)
    nll = nn.functional.nll_loss(probabilities.log(), y)
    accuracy = (probabilities.argmax(-1) == y).float().mean()
    print(f"{name}: test NLL {nll:.3f}, accuracy {accuracy:.1%}")


network = nn.Sequential(
    nn.Dropout(0.1),
    nn.Linear(64, 256),
    nn.ReLU(),
    nn.Dropout(0.1),
    nn.Linear(256, 10),
)
model = convert(network, where="in-place")  # A copy, in which each nn.Dropout can learn its rate.

train(network)
report("Fixed rates", network)

train(model, RateOptimizer(model, heldout=validation_loader, steps=EPOCHS * len(training_loader)))
report("Learned rates", model)
for name, rate in dropout_rates(model).items():
    print(f"Rate of layer {name}: {rate:.3f}")
