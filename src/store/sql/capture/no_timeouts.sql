-- Lifts the role's limits, of those that this server knows: for the transaction if {local}, else for the session.
SELECT pg_catalog.set_config(name, '0', {local}) FROM pg_catalog.pg_settings
WHERE name OPERATOR(pg_catalog.=) ANY (ARRAY['lock_timeout', 'statement_timeout', 'transaction_timeout',
                                             'idle_in_transaction_session_timeout', 'idle_session_timeout'])
