"""Runs vLLM's own loader and layers in this process, with or without a GPU.

Without one, vLLM is told that it has an H100 whose tensors are on the CPU. It then chooses the
quantization methods that it would there, and any of its kernels that is called fails.
"""

import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
import types
from unittest import mock

import torch

import qgemm

DEVICE = "cuda" if qgemm.gpu_chip() else "cpu"
os.environ |= {"GLOO_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1", "VLLM_NO_USAGE_STATS": "1"}


def pretend_to_have_a_gpu(folder):
    # The libraries need a driver of this name, but call nothing of it until they launch a kernel.
    driver = os.path.join(folder, "libcuda.so.1")
    command = ["cc", "-shared", "-xc", "-", "-Wl,-soname,libcuda.so.1", "-o", driver]
    subprocess.run(command, input=b"", check=True)
    assert not torch.cuda.is_available()
    ctypes.CDLL(driver)
    # PyTorch must not find this one, and qgemm looks only where it is told.
    os.environ["QGEMM_CUDA_DRIVER"] = os.path.join(folder, "none")
    os.environ["VLLM_DISABLE_SHARED_EXPERTS_STREAM"] = "1"
    flags = sys.getdlopenflags()
    sys.setdlopenflags(os.RTLD_LAZY)
    import vllm._C_stable_libtorch
    import vllm._moe_C_stable_libtorch

    sys.setdlopenflags(flags)
    # FlashAttention is built for one release of PyTorch.
    for name in ("_vllm_fa2_C", "_vllm_fa3_C"):
        sys.modules[f"vllm.vllm_flash_attn.{name}"] = types.ModuleType(name)
    import vllm.platforms
    from vllm.platforms.cuda import NonNvmlCudaPlatform
    from vllm.platforms.interface import DeviceCapability

    def constant(value):
        return classmethod(lambda *_, **__: value)

    class Platform(NonNvmlCudaPlatform):
        device_type, dispatch_key, dist_backend = "cpu", "CPU", "gloo"
        get_device_capability = constant(DeviceCapability(9, 0))
        get_device_name = constant("NVIDIA H100")
        get_device_total_memory = constant(80 << 30)
        num_compute_units = constant(132)
        device_count = constant(2)
        is_pin_memory_available = is_integrated_gpu = constant(False)

    vllm.platforms._current_platform = Platform()


def start():
    folder = tempfile.mkdtemp()
    if DEVICE == "cpu":
        pretend_to_have_a_gpu(folder)
    from vllm import distributed
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.model_executor.models import ModelRegistry

    # It would inspect them in another process.
    for name in (
        "GptOssForCausalLM",
        "LlamaForCausalLM",
        "Qwen2MoeForCausalLM",
        "Qwen3ForCausalLM",
        "Qwen3MoeForCausalLM",
    ):
        model = ModelRegistry.models[name].load_model_cls()
        for alias in (name, model.__name__):
            ModelRegistry.register_model(alias, model)
    with set_current_vllm_config(VllmConfig()):
        distributed.init_distributed_environment(1, 0, f"file://{folder}/group", 0, "gloo")
        distributed.initialize_model_parallel(1, 1, backend="gloo")


def configure(folder, **options):
    from vllm.engine.arg_utils import EngineArgs

    usual = {"enforce_eager": True, "attention_backend": "TRITON_ATTN", "max_model_len": 64}
    usual |= {"max_num_batched_tokens": 64, "max_num_seqs": 8}
    # As under Inductor.
    usual |= {"compilation_config": {"custom_ops": ["none"]}}
    arguments = EngineArgs(str(folder), skip_tokenizer_init=True, **usual | options)
    return arguments.create_engine_config()


@contextlib.contextmanager
def as_rank(rank, count):
    """vLLM shards for that rank. Its sums over the ranks are left to the caller."""
    from vllm.distributed import get_ep_group, get_tp_group

    changes = {"rank_in_group": rank, "rank": rank, "world_size": count, "all_reduce": lambda x: x}
    with (
        mock.patch.dict(vars(get_tp_group()), changes),
        mock.patch.dict(vars(get_ep_group()), changes),
    ):
        yield


def load(config):
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.layers.rotary_embedding import _ROPE_DICT
    from vllm.model_executor.model_loader import get_model

    # Models would share these, whose tables a reload that failed has dropped.
    _ROPE_DICT.clear()
    with set_current_vllm_config(config):
        return get_model(vllm_config=config)


def reload(model, config, folder, by_size=False):
    """What the model runner's `reload_weights` does. The tensors come sorted by name or size."""
    from safetensors.torch import load_file
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader import reload as layerwise

    with set_current_vllm_config(config):
        # Since there are two ways, vLLM chooses one.
        if has_choice := hasattr(layerwise, "start_reload"):
            layerwise.start_reload(model)
        else:
            layerwise.initialize_layerwise_reload(model)
        tensors = load_file(folder / "model.safetensors").items()
        model.load_weights(sorted(tensors, key=lambda t: t[1].numel() if by_size else t[0]))
        if has_choice:
            layerwise.finish_reload(model, config.model_config, torch.device(DEVICE))
        else:
            layerwise.finalize_layerwise_reload(model, config.model_config)


def attend(self, layer, query, key, value, kv_cache, attn_metadata, output, **_):
    """Stands in for vLLM's attention kernel, for one sequence."""
    heads = [each.transpose(0, 1) for each in (query, key, value)]
    result = torch.nn.functional.scaled_dot_product_attention(
        *heads, is_causal=True, scale=self.scale, enable_gqa=True
    )
    return output.copy_(result.transpose(0, 1))


def pick_experts(weights, picks, _, logits, renormalize=False, *__, **___):
    """Stands in for vLLM's kernel."""
    scores, best = logits.float().softmax(-1).topk(picks.shape[1])
    weights.copy_(scores / scores.sum(-1, keepdim=True) if renormalize else scores)
    picks.copy_(best)


@torch.inference_mode()
def compute_logits(model, config, tokens):
    from vllm.config import set_current_vllm_config
    from vllm.forward_context import set_forward_context
    from vllm.v1.attention.backends.triton_attn import TritonAttentionImpl

    with (
        mock.patch.object(TritonAttentionImpl, "forward", attend),
        mock.patch("vllm._custom_ops.topk_softmax", pick_experts),
        set_current_vllm_config(config),
        set_forward_context(None, config, num_tokens=len(tokens)),
    ):
        positions = torch.arange(len(tokens), device=DEVICE)
        return model.compute_logits(model(tokens.to(DEVICE), positions)).float().cpu()
