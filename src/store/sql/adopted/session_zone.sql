-- The session's time zone, whether the client chose it, and whether it is UTC all year.
SELECT setting, source = 'client',
       (SELECT bool_and(extract(timezone FROM now() + month * interval '30 days') = 0) FROM generate_series(0, 11) month)
FROM pg_settings WHERE name = 'TimeZone'
