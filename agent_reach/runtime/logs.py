"""A server's log, as text or as JSON lines. What is logged during a call carries its trace id."""

import json
import logging
from contextvars import ContextVar
from typing import Annotated, Literal

from agent_reach.common.clock import rfc3339

LogFormat = Annotated[Literal["text", "json"], "The log on standard error: text or json."]

trace_id: ContextVar[str] = ContextVar("trace_id", default="")


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": rfc3339(record.created, "milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "trace_id": trace_id.get(),
            "exception": self.formatException(record.exc_info) if record.exc_info else "",
        }
        return json.dumps({key: value for key, value in line.items() if value})


def start_logging(log_format: str) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.captureWarnings(True)
    if log_format == "json":
        logging.root.handlers[0].setFormatter(JsonLines())
    for package in ("agent_reach", "sidecar", "control_plane"):
        logging.getLogger(package).setLevel(logging.INFO)
