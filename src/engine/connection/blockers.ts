const LOCK_TAG = ['locktype', 'database', 'relation', 'page', 'tuple', 'transactionid', 'classid', 'objid', 'objsubid'];
const tagOf = (alias: string): string => `ROW(${LOCK_TAG.map((column) => `${alias}.${column}`).join(', ')})::text`;

/** SQL for a text array: who holds the locks that process `pid` waits for, in words. `where` can leave out a `blocker`. */
export function blockersOf(pid: string, where = 'true'): string {
  // A prepared transaction has no process. Its locks share a virtual id with the one that it holds on its own xid.
  const prepared = `(SELECT 'prepared transaction ' || string_agg(DISTINCT quote_literal(gid), ', ')
    FROM pg_locks wanted JOIN pg_locks held ON held.pid IS NULL AND ${tagOf('held')} = ${tagOf('wanted')}
    JOIN pg_locks own ON own.virtualtransaction = held.virtualtransaction JOIN pg_prepared_xacts ON transaction = own.transactionid
    WHERE wanted.pid = ${pid} AND NOT wanted.granted)`;
  return `CASE WHEN ${pid} IN (SELECT pid FROM pg_locks WHERE NOT granted) THEN ARRAY(
    SELECT DISTINCT CASE WHEN blocker = 0 THEN coalesce(${prepared}, 'a prepared transaction') ELSE 'process ' || blocker ||
      coalesce(' (' || nullif(concat_ws(', ', holder.usename, nullif(holder.application_name, ''), holder.state), '') || ')', '') END
    FROM unnest(pg_blocking_pids(${pid})) blocker LEFT JOIN pg_stat_activity holder ON holder.pid = blocker WHERE ${where}) ELSE '{}' END`;
}
