"""A DistilBERT token classifier, run in NumPy.

The usual way to run it is PyTorch, which takes several gigabytes. The forward pass is only these few lines.
"""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

type Matrix = NDArray[np.float32]

NORM_EPSILON = 1e-12


class TokenClassifier:
    def __init__(self, config: Path, weights: Path) -> None:
        settings = json.loads(config.read_bytes())
        self.labels: dict[str, int] = settings["label2id"]
        self._layers, self._heads = settings["n_layers"], settings["n_heads"]
        self._weights = {
            name.removeprefix("distilbert."): array for name, array in load_file(weights).items()
        }

    def probabilities(self, ids: list[int]) -> Matrix:
        """A row for each token, a column for each label."""
        words = self._weights["embeddings.word_embeddings.weight"][ids]
        places = self._weights["embeddings.position_embeddings.weight"][: len(ids)]
        state = self._norm("embeddings.LayerNorm", words + places)
        for number in range(self._layers):
            layer = f"transformer.layer.{number}"
            state = self._norm(f"{layer}.sa_layer_norm", state + self._attend(f"{layer}.attention", state))
            inner = _gelu(self._linear(f"{layer}.ffn.lin1", state))
            state = self._norm(f"{layer}.output_layer_norm", state + self._linear(f"{layer}.ffn.lin2", inner))
        return _softmax(self._linear("classifier", state))

    def _attend(self, name: str, state: Matrix) -> Matrix:
        query, key, value = (
            self._linear(f"{name}.{part}_lin", state).reshape(len(state), self._heads, -1).swapaxes(0, 1)
            for part in "qkv"
        )
        attention = _softmax(query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5)
        return self._linear(f"{name}.out_lin", (attention @ value).swapaxes(0, 1).reshape(state.shape))

    def _linear(self, name: str, state: Matrix) -> Matrix:
        result: Matrix = state @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]
        return result

    def _norm(self, name: str, state: Matrix) -> Matrix:
        normal = (state - state.mean(-1, keepdims=True)) / np.sqrt(
            state.var(-1, keepdims=True) + NORM_EPSILON
        )
        return np.asarray(
            normal * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"], np.float32
        )


def _gelu(x: Matrix) -> Matrix:
    """By the usual approximation with tanh, since NumPy has no erf."""
    return np.asarray(0.5 * x * (1 + np.tanh(0.7978845608 * x * (1 + 0.044715 * x * x))), np.float32)


def _softmax(x: Matrix) -> Matrix:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True), np.float32)
