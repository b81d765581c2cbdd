"""Share what the table formats with a log have in common."""

import contextlib
import re
from collections.abc import Iterator

from pipeline.config.paths import without_credentials
from pipeline.errors import DataError, PipelineError, TransientError
from pipeline.storage import Place
from pipeline.storage.faults import is_transient

# A client written in Rust says only in words that a fault may pass.
_PASSING = re.compile(r"timed out|error sending request|status code: 5\d\d|SlowDown", re.IGNORECASE)


def in_our_terms(uri: str) -> str:
    """Return a log's address of a file as a path, or as a URL that fsspec knows."""
    return re.sub(r"^s3[an]://", "s3://", re.sub(r"^file:(//)?(?=/)", "", uri))


@contextlib.contextmanager
def reading_log(what: str, place: Place | None = None) -> Iterator[None]:
    """Turn whatever a table's library raises into one of our errors, with no secret in it."""
    try:
        yield
    except (PipelineError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split()) or type(error).__name__
        cause = without_credentials(cause, place.options if place else {})
        kind = TransientError if is_transient(error) or _PASSING.search(cause) else DataError
        raise kind(f"Cannot read {what}: {cause.rstrip('.'):.400}.") from None
