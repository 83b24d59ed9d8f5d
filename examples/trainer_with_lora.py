"""Learn dropout rates while Hugging Face's Trainer fine-tunes a small encoder with LoRA.

The task needs no dataset: given the first line of a SciPy function's docstring, name the
subpackage that it comes from. The first run downloads the encoder, which has about 90 MB.
"""

import inspect

from peft import LoraConfig, get_peft_model
from scipy import linalg, ndimage, signal, stats
from torch.utils.data import DataLoader, random_split
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
    set_seed,
)

from study import LearnRatesCallback, convert, dropout_rates, mc_predict

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = [linalg, ndimage, signal, stats]
set_seed(0)

tokenizer = AutoTokenizer.from_pretrained(ENCODER)
collate = DataCollatorWithPadding(tokenizer)
examples = [
    {**tokenizer(inspect.getdoc(function).splitlines()[0]), "labels": label}
    for label, package in enumerate(PACKAGES)
    for _, function in inspect.getmembers(package, inspect.isfunction)
    if function.__doc__
]
training, validation, test = random_split(examples, [0.6, 0.2, 0.2])

encoder = AutoModelForSequenceClassification.from_pretrained(ENCODER, num_labels=len(PACKAGES))
adapted = get_peft_model(encoder, LoraConfig(task_type="SEQ_CLS", lora_dropout=0.1))
# Converting after get_peft_model learns the adapters' dropout as well as the encoder's.
# With tie=True, the same dropout in all six blocks shares one rate.
model = convert(adapted, where="in-place", tie=True)

heldout = DataLoader(validation, batch_size=8, shuffle=True, collate_fn=collate)
arguments = TrainingArguments(
    output_dir="runs/lora",
    num_train_epochs=4,
    per_device_train_batch_size=16,
    learning_rate=0.005,
    save_strategy="no",
    report_to="none",
    use_cpu=True,
)
trainer = Trainer(
    model,
    arguments,
    train_dataset=training,
    data_collator=collate,
    callbacks=[LearnRatesCallback(heldout=heldout)],
)
trainer.train()
model.save_pretrained("runs/lora")  # The adapter's config holds the learned rates.

inputs = dict(collate(list(test)))
labels = inputs.pop("labels")
probabilities = mc_predict(model, inputs, samples=4).logits.softmax(-1).mean(0)
print(f"Test accuracy: {(probabilities.argmax(-1) == labels).float().mean():.1%}")
for name, rate in dropout_rates(model).items():
    print(f"Rate of {name.removeprefix('base_model.model.')}: {rate:.3f}")
