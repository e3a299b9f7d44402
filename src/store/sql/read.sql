-- Here and elsewhere, coalesce(..., false) hides a long list from the planner, which would estimate each element.
COPY (SELECT {row} FROM {table} e
      WHERE {seq} > {floor} AND {seq} <= {ceiling} AND {readable} AND NOT coalesce({seq} = ANY ({in_hand}), false)
      ORDER BY {seq} LIMIT {limit}) TO STDOUT (FORMAT binary);
