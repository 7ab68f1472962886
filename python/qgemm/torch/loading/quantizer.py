"""Plugs qgemm into the `from_pretrained` of `transformers`. Importing this registers it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers.core_model_loading import ConversionOps
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils import logging
from transformers.utils.quantization_config import QuantizationConfigMixin

from qgemm.errors import Error
from qgemm.formats.format import Format
from qgemm.formats.recipes import Recipe
from qgemm.torch._numerics import ActivationsOption
from qgemm.torch._parts import Tensor
from qgemm.torch.checkpoints import Checkpoint
from qgemm.torch.loading._loader import Loader, Options
from qgemm.torch.loading.marking import METHOD, VERSION
from qgemm.torch.models import HEAD

_STAND_IN = "_stand_in"


@register_quantization_config(METHOD)
class QGemmConfig(QuantizationConfigMixin):
    """A `quantization_config` for `transformers`. The arguments are those of `from_pretrained`."""

    def __init__(
        self,
        format: str | Format | None = None,
        recipe: Recipe = None,
        *,
        skip: Sequence[str] = HEAD,
        activations: ActivationsOption = None,
        progress: bool = True,
    ):
        self.quant_method = METHOD
        self.options = Options(format, recipe, skip, activations, progress)
        self.device: Any = None

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any]) -> "QGemmConfig":
        """Each saved module describes itself."""
        if config_dict != (known := cls().to_dict()):
            raise Error(f"expected the quantization config {known}, but got {config_dict!r:.200}")
        return cls(progress=logging.is_progress_bar_enabled())

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": METHOD, "version": VERSION}


class _Quantize(ConversionOps):
    def __init__(self, quantizer: "Quantizer"):
        self._quantizer = quantizer

    def convert(self, input_dict: dict[str, Any], missing_keys: Any, **_: Any) -> dict[str, Tensor]:
        """Returns the tensors that stay plain."""
        rest = dict(input_dict)
        for name, value in input_dict.items():
            if self._quantizer.param_needs_quantization(None, name):
                self._quantizer.quantize(name, value[0] if isinstance(value, list) else value)
                missing_keys.discard(name)
                del rest[name]
        return rest


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):
    """Modules stay plain while `transformers` loads, initializes and ties, and are swapped last.

    Until then, a weight that is or becomes quantized is on the meta device, and no parameter.
    """

    is_trainable = False
    is_compileable = True

    def __init__(self, quantization_config: QGemmConfig, **_: Any):
        # Otherwise it would read all tensors at once, and leave their types alone.
        super().__init__(quantization_config, pre_quantized=False)
        self._hidden: set[str] = set()
        self._sizes: dict[str, float] = {}
        self._failure: Exception | None = None

    def is_serializable(self) -> bool:
        return True

    def validate_environment(self, device_map: Any = None, **_: Any) -> None:
        if "disk" in (device_map.values() if isinstance(device_map, dict) else ()):
            raise Error(
                "expected a device_map without 'disk', since quantized weights stay in memory"
            )

    def update_device_map(self, device_map: Any) -> Any:
        device = self.quantization_config.device
        return device_map if device is None else {"": device}

    def update_weight_conversions(self, conversions: list[Any], *_: Any) -> list[Any]:
        return conversions if self._loader.converts else []

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: Any
    ) -> None:
        if (loader := vars(model).pop("qgemm_loader", None)) is None:
            paths = [Path(path) for path in checkpoint_files or ()]
            is_readable = paths and all(path.suffix == ".safetensors" for path in paths)
            checkpoint = Checkpoint(paths[0], paths) if is_readable else None
            loader = Loader(model, checkpoint, self.quantization_config.options)
        self._loader: Loader = loader
        self._groups = [group for group in loader.groups if loader.is_foreign(group)]
        for group in self._groups:
            size = sum(map(loader.checkpoint.files.count_bytes, group.keys)) / len(group.targets)
            for target in loader.list_targets(group):
                self._hide(target)
                # A device map counts its size, and puts it where the weight belongs.
                module, name = loader.find_owner(target)
                module.register_buffer(name + _STAND_IN, torch.empty(1, device="meta"))
                self._sizes[target + _STAND_IN] = size
        self._tied = {name for pair in model.all_tied_weights_keys.items() for name in pair}
        for target, source in list(model.all_tied_weights_keys.items()):
            if self._hidden & {target, source}:
                del model.all_tied_weights_keys[target]

        # This is the last step before the report and before hooks for several devices.
        def finish(info: Any) -> None:
            del model._adjust_missing_and_unexpected_keys
            self._finish(info)
            model._adjust_missing_and_unexpected_keys(info)

        model._adjust_missing_and_unexpected_keys = finish

    def _hide(self, target: str) -> None:
        module, name = self._loader.find_owner(target)
        if name in module._parameters:
            del module._parameters[name]
            vars(module)[name] = self._loader.expected[target].detach()
            self._hidden.add(target)

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        """A tied weight is needed plain until the end."""
        return param_name in self._loader.chosen and param_name not in self._tied

    def param_element_size(self, model: Any, param_name: str, param: Tensor) -> float:
        if (format := self._loader.format) and self.param_needs_quantization(model, param_name):
            # Scales rarely take more than a bit for each weight.
            return (format.bits + 1) / 8
        return float(self._sizes.get(param_name) or param.element_size())

    def get_quantize_ops(self) -> _Quantize:
        return _Quantize(self)

    def quantize(self, target: str, value: Tensor) -> None:
        try:
            if self._failure is None:
                self._loader.quantize(target, value)
        except Exception as error:
            # `transformers` would bury it in a report.
            self._failure = error
        self._hide(target)

    def _finish(self, info: Any) -> None:
        loader, devices = self._loader, {}
        # `transformers` would raise an error of its own over ours, which names the file.
        mismatched, info.mismatched_keys = info.mismatched_keys, set()
        failed, info.conversion_errors = info.conversion_errors, {}
        missing, info.missing_keys = info.missing_keys, set()
        if self._failure is not None:
            raise self._failure
        for target, found, _ in sorted(mismatched):
            loader.check_shape(target, found)
        for target, problem in failed.items():
            cause = problem.strip().splitlines()[-2]
            raise loader.locate(target, f"expected tensors that fit each other, but: {cause}")
        # Some releases check no shapes once there is a quantizer.
        for target, tensor in loader.model.state_dict().items():
            if target in loader.expected:
                loader.check_shape(target, tensor.shape)
        for target in self._hidden:
            module, name = loader.find_owner(target)
            setattr(module, name, torch.nn.Parameter(vars(module).pop(name), requires_grad=False))
        for key in self._sizes:
            module, name = loader.find_owner(key)
            devices[key.removesuffix(_STAND_IN)] = module._buffers[name].device
        for module, name in map(loader.find_owner, self._sizes):
            module._buffers.pop(name, None)
        if self._groups:
            loader.load(self._groups, devices.__getitem__)
            info.unexpected_keys = set(loader.list_unplaced())
        # An MLP with dropout fuses only in this mode, which would be set next.
        loader.model.eval()
        loader.finish()
        info.missing_keys = missing - {*self._sizes, *devices}

    def postprocess_model(self, model: Any, **_: Any) -> None:
        """`transformers` forbids casts of the models that it counts as quantized."""
        del model.hf_quantizer, model.quantization_method
        model.is_quantized = False
        if isinstance(model.config.quantization_config, QGemmConfig):
            del model.config.quantization_config
        else:
            model._weight_conversions = []
