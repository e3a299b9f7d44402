-- Seconds, milliseconds, microseconds or nanoseconds since 1970: whichever gives a year before 5138.
CASE WHEN {c} > 0 THEN to_timestamp({c}::float8 / CASE WHEN {c} < 100000000000 THEN 1 WHEN {c} < 100000000000000 THEN 1e3
                                                       WHEN {c} < 100000000000000000 THEN 1e6 ELSE 1e9 END) END
