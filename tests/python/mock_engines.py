"""Small models with loaders in the manner of vLLM's, and mock servers around real receivers."""

import base64
import contextlib
import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import librefit.sglang
import librefit.vllm
import torch
from helpers import exact, poisoned
from librefit.engines._host import Host
from librefit.engines._intake import Intake
from librefit.engines._orders import Note, Order


class Layer(torch.nn.Module):
    """`loaders` maps a checkpoint name to a function of the layer and that name's tensor."""

    def __init__(self, shapes, loaders, post_process=None, dtypes=None):
        super().__init__()
        for name, shape in shapes.items():
            data = poisoned(shape, (dtypes or {}).get(name, torch.bfloat16))
            self.register_parameter(name, torch.nn.Parameter(data, requires_grad=False))
        self.loaders, self.post_process = loaders, post_process


def copy_into(attribute):
    return lambda layer, tensor: getattr(layer, attribute).data.copy_(tensor)


def plain(name, shape, post_process=None):
    return Layer({"weight": shape}, {name: copy_into("weight")}, post_process)


class Model(torch.nn.Module):
    ignored = ()

    def __init__(self, **layers):
        super().__init__()
        for name, layer in layers.items():
            self.add_module(name, layer)

    def load_weights(self, weights):
        for name, tensor in weights:
            takers = [layer for layer in self.children() if name in layer.loaders]
            if not takers and name not in self.ignored:
                raise KeyError(name)
            for layer in takers:
                layer.loaders[name](layer, tensor)


class MockHost(Host):
    """Like vLLM, it records the parameters of a new model and then post-processes dummy values."""

    def __init__(self, model):
        super().__init__(model, torch.device("cpu"))
        self.state, self.processed = "awake", []
        self._recorded = {
            module: {name: p.to("meta") for name, p in module.named_parameters(recurse=False)}
            for module in model.modules()
        }

    def start(self, weights=None):
        if weights is not None:
            self.load(weights.items())
        for layer in self.model.children():
            self.post_process(layer)
        self.processed.clear()
        return self

    def blueprint(self, module):
        return self._recorded[module]

    def post_process(self, module):
        self.processed.append(module)
        if module.post_process:
            module.post_process(module)

    def memory(self):
        return self.state


def tensors_of(model):
    """Parameters, buffers and the tensors that are plain attributes."""
    return {
        f"{prefix}.{name}": value
        for prefix, module in model.named_modules()
        for name, value in (module._parameters | module._buffers | vars(module)).items()
        if isinstance(value, torch.Tensor)
    }


def same_state(model, other):
    ours, theirs = tensors_of(model), tensors_of(other)
    return ours.keys() == theirs.keys() and all(exact(ours[name], theirs[name]) for name in ours)


class MockLlm:
    """vLLM's life cycle, with its traps: any wake-up that leaves nothing asleep resumes, and an
    update cannot be started twice. `build(rank)` makes each rank's model."""

    def __init__(self, build, world_size=1):
        self.build = build
        self.hosts = [MockHost(build(rank)).start() for rank in range(world_size)]
        self.intakes = [Intake(host) for host in self.hosts]
        self.paused = self.updating = False
        self.asleep, self.events, self.modes = set(), [], []
        self.cache_clears = True
        self.version = None
        parallel = SimpleNamespace(world_size=world_size, distributed_executor_backend="mp")
        self.vllm_config = SimpleNamespace(
            parallel_config=parallel, weight_transfer_config=SimpleNamespace(backend="librefit")
        )
        self.llm_engine = self

    @property
    def model(self):
        return self.hosts[0].model

    def equals_cold_start(self, weights):
        fresh = (MockHost(self.build(rank)).start(weights) for rank in range(len(self.hosts)))
        return all(same_state(a.model, b.model) for a, b in zip(self.hosts, fresh, strict=True))

    def close(self):
        for intake in self.intakes:
            intake.close()

    def is_sleeping(self):
        return self.paused or bool(self.asleep)

    def sleep(self, level, mode="abort"):
        self.paused = True
        self.events.append("pause")
        self.modes.append(mode)
        if level:
            self.asleep = {"weights", "kv_cache"}
            self._set_memory("asleep" if level == 1 else "discarded")

    def wake_up(self, tags=None):
        for tag in sorted(self.asleep.intersection(tags or self.asleep)):
            self.asleep.remove(tag)
            self.events.append(f"wake {tag}")
        if "weights" not in self.asleep:
            self._set_memory("awake")
        if not self.asleep:
            self.paused = False
            self.events.append("resume")
        return not self.asleep

    def _set_memory(self, state):
        for host in self.hosts:
            host.state = state
            if state == "discarded":
                for parameter in host.model.parameters():
                    parameter.copy_(poisoned(parameter.shape, parameter.dtype))

    def _on_every_rank(self, info):
        def carry_out(rank):
            order = Order(**json.loads(json.dumps(info["librefit"])))
            self.intakes[rank].carry_out(order, Note(rank, updating=self.updating))

        with ThreadPoolExecutor(len(self.intakes)) as pool:
            list(pool.map(carry_out, range(len(self.intakes))))

    def init_weight_transfer_engine(self, request):
        self._on_every_rank(request["init_info"])

    def start_weight_update(self):
        assert not self.updating
        self.updating = True

    def update_weights(self, request):
        assert self.updating
        assert self.paused
        self._on_every_rank(request["update_info"])
        self.events.append("update")

    def finish_weight_update(self, version):
        assert self.updating
        self.updating, self.version = False, version or self.version

    def reset_encoder_cache(self):
        pass

    def reset_prefix_cache(self, reset_running_requests, reset_connector):
        self.events.append("clear cache")
        return self.cache_clears


class MockSglang:
    """SGLang's routes, on one rank. It post-processes every layer when a session ends."""

    def __init__(self, model):
        self.model, self.events, self.in_session = model, [], False
        self.info = {"version": "1.0.1", "tp_size": 1, "pp_size": 1, "dp_size": 1}
        self.info["custom_weight_loader"] = ["librefit.sglang.load"]

    def answer(self, route, body):
        if route == "/server_info":
            return 200, self.info
        self.events.append(" ".join([route.lstrip("/"), *(body or {}).get("tags", [])]))
        if route == "/begin_weight_update":
            if self.in_session:
                return 400, {"message": "a weight-update session is already open"}
            self.in_session = True
        elif route == "/update_weights_from_tensor":
            [payload] = body["serialized_named_tensors"]
            librefit.sglang.load(self.model, pickle.loads(base64.b64decode(payload)))
        elif route == "/end_weight_update":
            self.in_session = False
            MockHost(self.model).start()
        return 200, {}


@contextlib.contextmanager
def http_server(answer, host="127.0.0.1"):
    """Serve `answer(route, body) -> (status, reply)`, and give the URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply = answer(self.path, json.loads(body or "null"))
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_GET = do_POST

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer((host, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://{host}:{server.server_port}"
        finally:
            server.shutdown()


def llm_and_refitter(rig, build, source, world_size=1, **options):
    llm = rig.stack.enter_context(contextlib.closing(MockLlm(build, world_size)))
    return llm, refitter_for(rig, source, llm, **options)


def refitter_for(rig, source, servers, **options):
    options = {"timeout": 20, **options}
    return rig.stack.enter_context(librefit.vllm.Refitter(source, servers, rig.endpoint, **options))
