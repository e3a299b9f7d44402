-- Parked row p is about row e, and not about an earlier one that had its number.
(p.seq = {seq} AND p.event_id = {id}
 AND (p.fingerprint IS NULL OR p.fingerprint = CASE p.state WHEN 'unsettled' THEN {event_hash} ELSE {fingerprint} END))
