# Europe's city dwellers, for a GIS and for SQL. Needs the extras: pip install ".[cog,h3]"
input:
  path: data/cities
  lon: longitude
  lat: latitude
  weight: population
  filter: [[longitude, ">", -12], [longitude, "<", 45], [latitude, ">", 36]]
estimate:
  bandwidth: 40km
output:
  path: ../out/europe_gis
  formats: [png, report, cog, contours, h3]
  levels: [0.5, 0.8, 0.95]
  h3_resolution: 4
