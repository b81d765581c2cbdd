"""Read the polygon files that a config names. Shapely is loaded only if there are any."""

from typing import TYPE_CHECKING

from pipeline.config import Config

if TYPE_CHECKING:
    from pipeline.sources.polygons.files import Polygons
    from pipeline.sources.polygons.zones import Zones


class JobPolygons:
    """These files are inputs, so that an edit of one makes a new run."""

    zones: "Zones | None" = None  # In the rows' coordinates, once `placed_in` has been called.

    def __init__(self, config: Config) -> None:
        source, zones = config.input, config.output.zones
        self._files: dict[str, Polygons] = {}
        if not (source.region or zones):
            return
        from pipeline.sources.polygons.files import read_polygons

        options = source.storage_options
        if source.region:
            self._files["region"] = read_polygons("input.region", source.region, options)
        if zones:
            self._files["zones"] = read_polygons("output.zones", zones.path, options, zones.key)

    @property
    def checksums(self) -> dict[str, str]:
        """Each file's checksum stands under the name of its key in the config."""
        return {name: file.checksum for name, file in self._files.items()}

    def placed_in(self, config: Config) -> Config:
        """Return the config with its region's outline. A geometry's space must be known by now."""
        if not self._files:
            return config
        from pipeline.sources.polygons.placing import region_of
        from pipeline.sources.polygons.zones import zones_of

        space = config.input.sphere, config.input.flat_crs
        region = region_of(self._files["region"], *space) if "region" in self._files else None
        if "zones" in self._files:
            self.zones = zones_of(self._files["zones"], *space, region)
        return config.within(region) if region else config
