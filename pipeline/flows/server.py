"""Find out which Prefect server a run would use, and give the embedded one safe defaults."""

import os
import secrets
from pathlib import Path


def silence_telemetry() -> None:
    """Turn off Prefect's usage reports. Call this first, as they start when it is imported."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")


def server_is_configured() -> bool:
    """Return whether a server is set. Prefect loads slowly, so it is asked only if one may be."""
    if os.environ.get("PREFECT_API_URL"):
        return True
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    profiles = Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml"))
    clues = {
        profiles: b"prefect_api_url",
        Path(".env"): b"prefect_",
        Path("prefect.toml"): b"",
        Path("pyproject.toml"): b"tool.prefect",
    }
    if "PREFECT_PROFILE" not in os.environ and not any(
        os.access(path, os.R_OK) and path.is_file() and clue in path.read_bytes().lower()
        for path, clue in clues.items()
    ):
        return False
    silence_telemetry()
    from prefect.settings import get_current_settings

    return bool(get_current_settings().api.url)


def secure_embedded_server() -> None:
    """With no server configured, give the embedded one a password and time to start.

    Without a password, any local user or web page could drive it. The values go into Prefect's
    settings, which it hands to that server, and are not left in the environment.
    """
    from prefect.context import refresh_global_settings_context
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    if settings.api.url or settings.api.auth_string or settings.server.api.auth_string:
        return
    password = f"kde-pipeline:{secrets.token_urlsafe(32)}"
    defaults = {
        "PREFECT_API_AUTH_STRING": password,
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_EPHEMERAL_ENABLED": "true",
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
    }
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        refresh_global_settings_context()
    finally:
        for name in added:
            del os.environ[name]
