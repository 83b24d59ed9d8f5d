"""Real architectures at tiny sizes, each with a batch of keywords and its labels."""

import torch
import transformers as hf
from torch import nn

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}


class Sequences(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.embed, self.drop = nn.Embedding(20, 16), nn.Dropout(0.3)
        self.body, self.head = body, nn.Linear(16, 2)

    def forward(self, input_ids):
        states = self.body(self.drop(self.embed(input_ids)))
        return self.head((states[0] if isinstance(states, tuple) else states).mean(1))


def tokens():
    labels = torch.arange(8) % 2
    return {"input_ids": torch.randint(2, 10, (8, 6)) + 10 * labels[:, None]}, labels


def padded():
    inputs, labels = tokens()
    return inputs | {"attention_mask": (torch.arange(6) < 4 + labels[:, None]).long()}, labels


def pixels():
    labels = torch.arange(8) % 2
    return {"pixel_values": torch.randn(8, 3, 16, 16) + labels[:, None, None, None]}, labels


def bert(**options):
    return hf.BertForSequenceClassification(hf.BertConfig(vocab_size=20, **SIZES, **options))


def gpt2(kind=hf.GPT2ForSequenceClassification):
    ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    return kind(hf.GPT2Config(vocab_size=20, n_positions=8, n_embd=16, n_layer=2, n_head=2, **ids))


def vit():
    rates = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.2}
    return hf.ViTForImageClassification(hf.ViTConfig(image_size=16, patch_size=4, **SIZES, **rates))


def resnet():
    config = hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], layer_type="basic"
    )
    return hf.ResNetForImageClassification(config)


def bart(rate, **options):
    sizes = {"vocab_size": 20, "d_model": 8, "use_cache": False}
    for part in ("encoder", "decoder"):
        sizes |= {f"{part}_layers": 2, f"{part}_attention_heads": 2, f"{part}_ffn_dim": 8}
        sizes |= {f"{part}_layerdrop": 0.5}
    rates = {"dropout": rate, "attention_dropout": rate, "activation_dropout": rate}
    return hf.BartModel(hf.BartConfig(**sizes | rates | options))


def wav2vec2(rate):
    rates = {f"{part}_dropout": rate for part in ("hidden", "attention", "activation", "feat_proj")}
    sizes = {"conv_dim": [8], "conv_stride": [4], "conv_kernel": [4], **SIZES}
    sizes |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    return hf.Wav2Vec2Model(hf.Wav2Vec2Config(**sizes, **rates, mask_time_prob=0.5, layerdrop=0.5))


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.2, batch_first=True)
    return Sequences(nn.TransformerEncoder(layer, 2))


def lstm():
    return Sequences(nn.LSTM(16, 8, 2, dropout=0.5, batch_first=True, bidirectional=True))


NETWORKS = {
    "bert": (bert, padded),
    "gpt2": (gpt2, tokens),
    "vit": (vit, pixels),
    "resnet": (resnet, pixels),
    "encoder": (encoder, tokens),
    "lstm": (lstm, tokens),
}
