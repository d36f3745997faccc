"""Exports a sentence-transformers model as an ONNX graph that maps one text's token ids to its vector."""

from typing import Any

import onnx
import torch

from ragline.pipeline.embed.vectors import Vectors


class _OneText(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.steps = torch.nn.ModuleList(model)

    def forward(self, ids: torch.Tensor) -> Any:
        first, *rest = self.steps
        features = first({"input_ids": ids})
        features["attention_mask"] = torch.ones_like(ids)
        for step in rest:
            features = step(features)
        return features["sentence_embedding"]


def export(model: Any, samples: list[list[int]]) -> tuple[onnx.ModelProto, dict[str, Vectors]]:
    """Returns the graph, and each linear layer's peaks: the largest input of each channel over `samples`."""
    whole = _OneText(model).eval()
    _skip_discarded_tokens(whole)
    _halve_token_table(whole)
    with torch.no_grad():
        peaks = _calibrate(whole, samples)
        program = torch.onnx.export(
            whole,
            (torch.tensor([samples[0]]),),
            input_names=["ids"],
            dynamic_shapes=({1: torch.export.Dim.DYNAMIC},),
            opset_version=23,
            dynamo=True,
            verbose=False,
        )
    assert program
    return program.model_proto, peaks


def _skip_discarded_tokens(whole: _OneText) -> None:
    """With CLS pooling, drops all tokens but the first after the last attention, since only that is read."""
    if not any(getattr(step, "pooling_mode", None) == "cls" for step in whole.steps):
        return
    for names in ((".attn.Wo", ".attention.output.dense"), (".mlp", ".intermediate")):
        if blocks := [module for name, module in whole.named_modules() if name.endswith(names)]:
            blocks[-1].register_forward_pre_hook(lambda _, inputs: (inputs[0][:, :1], *inputs[1:]))


def _halve_token_table(whole: _OneText) -> None:
    """Stores the token embeddings in fp16. They are most of a multilingual model, and lose very little."""
    for module in whole.modules():
        if isinstance(module, torch.nn.Embedding) and module.num_embeddings > 10_000:
            module.half().register_forward_hook(lambda _module, _inputs, rows: rows.float())


def _calibrate(whole: _OneText, samples: list[list[int]]) -> dict[str, Vectors]:
    names = {module: name for name, module in whole.named_modules() if isinstance(module, torch.nn.Linear)}
    peaks: dict[str, torch.Tensor] = {}

    def record(module: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        peak = inputs[0].abs().flatten(end_dim=-2).amax(dim=0)
        peaks[names[module]] = torch.maximum(peak, peaks.get(names[module], peak))

    hooks = [module.register_forward_pre_hook(record) for module in names]
    for ids in samples:
        whole(torch.tensor([ids]))
    for hook in hooks:
        hook.remove()
    return {name: peak.numpy() for name, peak in peaks.items()}
