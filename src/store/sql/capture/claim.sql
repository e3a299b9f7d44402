UPDATE outboxd.capture SET sender = $2, name = {name}, source = {source}, publication = {publication}
WHERE slot = {slot} AND outboxd.fence($1)
RETURNING lsn, inserts
