-- Lifts the role's limits from the session, of those that this server knows.
SELECT set_config(name, '0', false) FROM pg_settings
WHERE name IN ('lock_timeout', 'statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout',
               'idle_session_timeout')
