"""One JSON object a line, with a fixed message and the details as fields."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure_logging(verbosity: int) -> None:
    level = logging.DEBUG if verbosity >= 5 else logging.INFO if verbosity else logging.WARNING
    annotate: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,
        structlog.processors.EventRenamer("msg"),
    ]
    render = structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[*annotate, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    libraries = logging.StreamHandler()
    libraries.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=render, foreign_pre_chain=annotate)
    )
    logging.basicConfig(level=logging.WARNING, handlers=[libraries], force=True)
