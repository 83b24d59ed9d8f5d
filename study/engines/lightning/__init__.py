"""The engine that defines a fit, and trains any network: a LightningModule and its callbacks."""
