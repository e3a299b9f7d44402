SELECT json_build_object('time', date_trunc('second', at), 'action', action, 'id', id, 'transport', transport,
                         'topic', topic, 'key', key, 'by', actor, 'role', role, 'remark', remark)
FROM (SELECT * FROM (
          SELECT delivered_at AS at, seq, 'delivered' AS action, id, transport, topic, key, NULL AS actor, NULL AS role,
                 outcome AS remark
          FROM outboxd.delivered
          UNION ALL
          SELECT done_at, seq, action, event_id, transport, topic, key, actor, role, remark FROM outboxd.action) h
      WHERE {chosen} ORDER BY at DESC, seq DESC LIMIT {limit}) latest
ORDER BY at, seq
