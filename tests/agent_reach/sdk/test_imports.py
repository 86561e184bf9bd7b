import subprocess
import sys


def test_the_sdk_loads_only_protobuf_the_json_codec_and_once_it_is_used_grpc():
    program = (
        "import sys; before = set(sys.modules); import agent_reach;"
        "assert 'grpc' not in sys.modules; agent_reach.sdk.rpc.SidecarStub;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    grpcs_own = {"grpc_health", "grpc_reflection", "grpc_tools", "typing_extensions", "cython_runtime"}
    assert {name for name in loaded if not name.startswith("_")} - grpcs_own == {
        "agent_reach",
        "google",
        "grpc",
        "msgspec",
    }
