# Arrival delays in minutes, by carrier, of flights that left New York in 2013.
input:
  path: data/flights
  columns: [arr_delay]
  group_by: [carrier]
estimate:
  bandwidth: silverman
output:
  path: ../out/flight_delays
  formats: [parquet, png, report]
