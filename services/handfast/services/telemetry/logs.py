"""A service's output as JSON Lines. A line written during a job names its run."""

import json
import logging
from datetime import UTC, datetime

from handfast.events.log.signing import spell_time
from handfast.services.runtime.worker import current_job


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Never the exception or the stack that a record may carry: their text can quote a value.
        job = current_job()
        line = {
            "time": spell_time(datetime.fromtimestamp(record.created, UTC)),
            "level": record.levelname.lower(),
            "service": job.role if job else None,
            "run_id": getattr(record, "run_id", job.run_id if job else None),
            "job": job.name if job else None,
            "message": record.getMessage(),
        }
        return json.dumps({name: value for name, value in line.items() if value is not None})
