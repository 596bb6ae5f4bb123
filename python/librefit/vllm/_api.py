"""The calls that a refit makes on vLLM, over HTTP or on an `LLM`."""

from typing import Any, Protocol
from urllib.parse import urlencode

import torch.distributed as dist

from librefit._errors import PeerError, UsageError
from librefit.engines._control import Http, Seats

_CONFIG = '{"backend": "librefit"}'


class Api(Protocol):
    label: str

    def seats(self) -> Seats: ...
    def is_sleeping(self) -> bool:
        """Say whether it is paused or asleep; vLLM does not tell the two apart."""

    def pause(self, mode: str) -> None: ...
    def wake_up(self, tags: list[str]) -> bool:
        """Wake the tags, or with none everything. Say whether it now serves."""

    def connect(self, info: dict[str, Any]) -> None: ...
    def start_update(self) -> None: ...
    def update(self, info: dict[str, Any]) -> None: ...
    def finish_update(self, version: str | None) -> None: ...
    def clear_caches(self) -> bool: ...


class ServerApi:
    def __init__(self, url: str, timeout: float, api_key: str | None) -> None:
        self.label = url
        self._http = Http(url, timeout, api_key, "start vLLM with VLLM_SERVER_DEV_MODE=1")

    def seats(self) -> Seats:
        world_size = self._http.get("/get_world_size")["world_size"]
        return Seats(world_size, world_size)

    def is_sleeping(self) -> bool:
        return bool(self._http.get("/is_sleeping")["is_sleeping"])

    def pause(self, mode: str) -> None:
        self._http.post(f"/sleep?level=0&mode={mode}")  # as /pause, less its fixed delay

    def wake_up(self, tags: list[str]) -> bool:
        reply = self._http.post(f"/wake_up?{urlencode({'tags': tags}, doseq=True)}")
        return bool(reply["status"] == "awake")

    def connect(self, info: dict[str, Any]) -> None:
        try:
            self._http.post("/init_weight_transfer_engine", {"init_info": info})
        except PeerError as error:
            raise PeerError(
                f"{error}; does it have --weight-transfer-config '{_CONFIG}'?"
            ) from None

    def start_update(self) -> None:
        self._http.post("/start_weight_update")

    def update(self, info: dict[str, Any]) -> None:
        self._http.post("/update_weights", {"update_info": info}, patient=True)

    def finish_update(self, version: str | None) -> None:
        self._http.post("/finish_weight_update", {"weight_version": version})

    def clear_caches(self) -> bool:
        self._http.post("/reset_encoder_cache")
        route = "/reset_prefix_cache?reset_running_requests=true&reset_external=true"
        return bool(self._http.post(route)["success"])


class LlmApi:
    label = "the LLM"

    def __init__(self, llm: Any) -> None:
        if not hasattr(llm, "llm_engine"):
            raise UsageError(f"expected a URL or a vllm.LLM, not {type(llm).__name__}")
        self._llm, self._config = llm, llm.llm_engine.vllm_config
        if getattr(self._config.weight_transfer_config, "backend", None) != "librefit":
            raise UsageError(f"the LLM needs weight_transfer_config={_CONFIG}")

    def seats(self) -> Seats:
        parallel = self._config.parallel_config
        size = parallel.world_size
        if parallel.distributed_executor_backend == "external_launcher":
            return Seats(size, 1, f"replica {dist.get_rank() // size}")
        return Seats(size, size)

    def is_sleeping(self) -> bool:
        return bool(self._llm.llm_engine.is_sleeping())

    def pause(self, mode: str) -> None:
        # An LLM steps only inside its own calls, so there is nothing to wait for.
        self._llm.sleep(level=0, mode="keep" if mode == "wait" else mode)

    def wake_up(self, tags: list[str]) -> bool:
        return bool(self._llm.wake_up(tags or None))

    def connect(self, info: dict[str, Any]) -> None:
        self._llm.init_weight_transfer_engine({"init_info": info})

    def start_update(self) -> None:
        self._llm.start_weight_update()

    def update(self, info: dict[str, Any]) -> None:
        self._llm.update_weights({"update_info": info})

    def finish_update(self, version: str | None) -> None:
        self._llm.finish_weight_update(version)

    def clear_caches(self) -> bool:
        self._llm.llm_engine.reset_encoder_cache()
        return bool(self._llm.reset_prefix_cache(reset_running_requests=True, reset_connector=True))
