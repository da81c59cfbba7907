"""The simulated engine: an OpenAI-compatible server that answers like vLLM, timed by our scheduler."""

from tracetap_lab.engine.options import EngineOptions
from tracetap_lab.engine.server import serve, serving

__all__ = ["EngineOptions", "serve", "serving"]
