import { hasCode } from '../../core/error';
import { parseLsn } from '../../core/lsn';
import { QualifiedName, quoteIdent, textArray } from '../../core/names';
import { Session } from '../connection/session';
import { pendingFrom } from '../stepping/position';
import { LinkView } from '../topology/link';
import { LogEntry, parseCsvlog, parseJsonlog, parseStderr } from './logFormats';

/** A worker's error as the subscriber logged it, or else how to get at it. */
export type Logged = { error: string; advice?: undefined } | { error?: undefined; advice: string };

const TAIL_BYTES = 2 ** 20;
const READERS =
  'pg_current_logfile(text), pg_stat_file(text, boolean), pg_read_binary_file(text, bigint, bigint, boolean)';

async function readTail(subscriber: Session): Promise<LogEntry[] | undefined> {
  const formats = ['stderr', 'csvlog', ...(subscriber.version >= 15 ? ['jsonlog'] : [])].reverse();
  // Without the collector, as Debian runs it, the log is the file that standard error goes to. A pipe has no size, and is not read.
  const [file] = await subscriber.read<{ format: string; prefix: string; tail: string }>(`
    SELECT format, current_setting('log_line_prefix') AS prefix,
      encode(pg_read_binary_file(path, greatest(size - ${TAIL_BYTES}, 0), ${TAIL_BYTES}, true), 'base64') AS tail
    FROM (SELECT format, size, path FROM unnest(${textArray(formats)}) WITH ORDINALITY f(format, n),
        coalesce(pg_current_logfile(format), CASE WHEN format = 'stderr' AND current_setting('is_superuser')::bool THEN '/proc/self/fd/2' END) path,
        pg_stat_file(path, true)
      WHERE size > 0 ORDER BY n LIMIT 1) newest`);
  if (!file) return undefined;
  const text = Buffer.from(file.tail, 'base64').toString();
  return file.format === 'jsonlog'
    ? parseJsonlog(text)
    : file.format === 'csvlog'
      ? parseCsvlog(text)
      : parseStderr(text, file.prefix);
}

/** Only the last worker, or the one before it while that is still starting, speaks of how things stand. */
function lastError(
  entries: readonly LogEntry[],
  view: LinkView,
  table: QualifiedName | undefined,
): LogEntry | undefined {
  const { name, oid, enabled } = view.subscription;
  const worker = table
    ? `table synchronization worker for subscription "${name}", table "${table.name}"`
    : `apply worker for subscription "${name}"`;
  const starts = entries.flatMap(({ pid, message }, at) =>
    message === `logical replication ${worker} has started` ? { pid, at } : [],
  );
  const errorOf = ({ pid, at }: (typeof starts)[number]): LogEntry | undefined =>
    entries
      .slice(at)
      .find(
        (entry) =>
          entry.pid === pid &&
          ['ERROR', 'FATAL'].includes(entry.severity) &&
          !entry.message.endsWith('due to administrator command'),
      );
  const error = starts
    .slice(enabled ? -2 : -1)
    .map(errorOf)
    .findLast(Boolean);
  const origin = /replication origin "pg_(\d+)/.exec(error?.context ?? '')?.[1];
  const finish = /finished at (\w+\/\w+)/.exec(error?.context ?? '')?.[1];
  const isOurs = origin ? Number(origin) === oid : !view.subscriber.neighbours.some((other) => other.name === name);
  return isOurs && (table ?? !(finish && parseLsn(finish) < pendingFrom(view))) ? error : undefined;
}

/** The error of the apply worker, or with a table, of its copy. */
export async function readLogged(subscriber: Session, view: LinkView, table?: QualifiedName): Promise<Logged> {
  const look = `Look in the subscriber's log for the ERROR that follows 'worker for subscription "${view.subscription.name}"'`;
  let entries: LogEntry[] | undefined;
  try {
    entries = await readTail(subscriber);
  } catch (error) {
    if (!hasCode(error, 'privilege', 'server')) throw error;
    const grant = `to have it quoted here, a superuser can turn logging_collector on and run GRANT EXECUTE ON FUNCTION ${READERS} TO ${quoteIdent(subscriber.address.user)}`;
    return { advice: `${look}. This role may not read that log; ${grant}. A managed service shows it in its console.` };
  }
  const found = entries && lastError(entries, view, table);
  if (found)
    return { error: [found.message, found.detail && `(${found.detail})`].filter(Boolean).join(' ').slice(0, 2000) };
  const why = entries
    ? 'Its last megabyte shows none; it can only be quoted from English messages, with %p in log_line_prefix'
    : 'It goes to no file that the server can read; logging_collector = on would change that';
  return { advice: `${look}. ${why}.` };
}
