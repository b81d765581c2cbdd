"""Run jobs as Prefect flows. Prefect itself loads when a flow is first asked for."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pipeline.flows.density import density_flow

__all__ = ["density_flow"]


def __getattr__(name: str) -> Any:
    if name != "density_flow":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pipeline.flows.density import density_flow

    return density_flow
