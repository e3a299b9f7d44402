-- Joined as text, because a cast to json would raise an error for one bad row.
CASE WHEN {own} COLLATE "C" ~ '^[[:space:]]*[{][[:space:]]*"'
     THEN '{' || {added} || ', ' || substr({own}, strpos({own} COLLATE "C", '"'))
     WHEN {own} COLLATE "C" !~ '^[[:space:]]*(null|[{][[:space:]]*[}])?[[:space:]]*$' THEN {own}
     ELSE '{' || {added} || '}' END
