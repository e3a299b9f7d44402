-- Seconds, milliseconds, microseconds or nanoseconds since 1970: whichever gives a year before 5138.
CASE WHEN {c} > 0 THEN to_timestamp(0) + interval '1 microsecond' * CASE
    WHEN {c} < 100000000000 THEN {c}::bigint * 1000000 WHEN {c} < 100000000000000 THEN {c}::bigint * 1000
    WHEN {c} < 100000000000000000 THEN {c}::bigint ELSE {c}::bigint / 1000 END END
