"""Learn a convolutional network's dropout rates in Lightning, with one callback.

At the end the learned rates go back into ordinary dropout modules, so the network can be shipped
without this package.
"""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from study import LearnRates, convert, dropout_rates, mc_predict, to_plain_dropout


class DigitClassifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        network = nn.Sequential(
            nn.Conv2d(1, 16, kernel_size=3),
            nn.ReLU(),
            nn.Dropout2d(0.1),
            nn.Conv2d(16, 32, kernel_size=3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Dropout(0.1),
            nn.Linear(32 * 4 * 4, 10),
        )
        self.network = convert(network, where="in-place")

    def forward(self, images):
        return self.network(images)

    def training_step(self, batch):
        images, labels = batch
        return nn.functional.cross_entropy(self(images), labels)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.005)


lightning.seed_everything(0)
pixels, labels = load_digits(return_X_y=True)
images = torch.tensor(pixels / 16, dtype=torch.float32).reshape(-1, 1, 8, 8)
training, validation, test = random_split(
    TensorDataset(images, torch.tensor(labels)), [0.3, 0.2, 0.5]
)

model = DigitClassifier()
learn_rates = LearnRates(heldout=DataLoader(validation, batch_size=32, shuffle=True))
trainer = lightning.Trainer(
    max_epochs=30, callbacks=[learn_rates], accelerator="cpu", barebones=True
)
trainer.fit(model, DataLoader(training, batch_size=32, shuffle=True))

test_images, test_labels = test[:]
probabilities = mc_predict(model, test_images, samples=20).softmax(-1).mean(0)
print(f"Test accuracy: {(probabilities.argmax(-1) == test_labels).float().mean():.1%}")
for name, rate in dropout_rates(model).items():
    print(f"Rate of {name}: {rate:.3f}")
print(to_plain_dropout(model.network))
