import subprocess
import sys

CODE = """
import sys, torch

sys.modules["pandas"] = None  # scikit-learn loads it if it can.

def get_settings():
    return (
        torch.get_default_dtype(), torch.get_default_device(), torch.get_num_threads(),
        torch.get_num_interop_threads(), torch.is_grad_enabled(), torch.get_float32_matmul_precision(),
        torch.are_deterministic_algorithms_enabled(), torch.get_rng_state().tolist(),
    )

before = get_settings()
import skalp
assert get_settings() == before
assert not {"dask", "distributed", "gymnasium", "matplotlib"} & set(sys.modules)
"""


def test_import_loads_no_extra_and_changes_no_torch_setting():
    result = subprocess.run([sys.executable, "-c", CODE], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
