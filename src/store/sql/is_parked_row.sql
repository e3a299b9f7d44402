-- Parked row p is about row e, and not about an earlier one that had its number. Their births decide, where both are
-- known. But a destination that may have this very content must be asked, whenever the row was born.
(p.seq = {seq} AND p.event_id = {id} AND CASE
    WHEN p.fingerprint IS NULL THEN true
    WHEN p.state = 'unsettled' THEN p.fingerprint = {event_hash}
    WHEN p.fingerprint >> 32 = {birth_hash} THEN true
    WHEN p.fingerprint >> 32 <> 0 AND {birth_hash} IS NOT NULL AND NOT p.may_have_arrived THEN false
    ELSE (p.fingerprint # {content_hash}) & 4294967295 = 0 END)
