"""The first step: texts to tokens."""

import numpy as np
from tokenizers import Tokenizer

INPUTS = {"text": ("BYTES", [-1])}
OUTPUTS = {"input_ids": ("INT64", [-1, -1]), "attention_mask": ("INT64", [-1, -1])}

# The classifier was fine-tuned from this model, and kept its tokenizer.
tokenizer = Tokenizer.from_pretrained("distilbert/distilbert-base-uncased")
tokenizer.enable_truncation(512)
tokenizer.enable_padding()


def predict(text: np.ndarray) -> dict[str, list[list[int]]]:
    encodings = tokenizer.encode_batch([item.decode() for item in text])
    return {
        "input_ids": [encoding.ids for encoding in encodings],
        "attention_mask": [encoding.attention_mask for encoding in encodings],
    }
