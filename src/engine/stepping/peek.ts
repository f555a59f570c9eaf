import { hasCode, LensError } from '../../core/error';
import { formatLsn, type Lsn, parseLsn } from '../../core/lsn';
import { quoteIdent, quoteLiteral } from '../../core/names';
import { PEEK_SLOTS } from '../catalog/slots';
import type { Subscription } from '../catalog/snapshot';
import { closing, type Session } from '../connection/session';
import { CopyFrames } from '../pgoutput/copyFrames';
import type { Message } from '../pgoutput/messages';

// The server decodes a whole page before it sends a row, and starts again from the slot's restart_lsn for each. So the
// first pages are small, to show something soon, and the rest are large.
const PAGES = [200, 10_000, 3_000_000];

/** What is sent through a slot. */
export type Stream = Pick<Subscription, 'slotName' | 'publications' | 'origin'>;

export interface PeekRange {
  /** Transactions that end after this... */
  from: Lsn;
  /** ...up to the first record that ends at or after this. */
  to: Lsn;
  /** Asked after each page. Without it there is no reason for small pages. */
  enough?: () => boolean;
  /** Decode a single transaction in each page. */
  singly?: boolean;
  /** Read on in the copy that `holdCopy` made, and keep it. */
  held?: boolean;
}

type Consume = (messages: Message[]) => void | Promise<void>;

const copyName = (publisher: Session): string => quoteLiteral(`${PEEK_SLOTS}${publisher.pid}`);

/** Gives the copy's confirmed_flush_lsn. */
export async function holdCopy(
  publisher: Session,
  { slotName = '' }: Pick<Stream, 'slotName'>,
  plugin = 'pgoutput',
): Promise<Lsn> {
  try {
    const sql = `SELECT lsn FROM pg_copy_logical_replication_slot(${quoteLiteral(slotName)}, ${copyName(publisher)}, true, '${plugin}')`;
    return parseLsn((await publisher.row<{ lsn: string }>(sql)).lsn);
  } catch (error) {
    throw explain(error, publisher, slotName);
  }
}

async function positionOfCopy(publisher: Session): Promise<Lsn> {
  const sql = `SELECT confirmed_flush_lsn AS lsn FROM pg_replication_slots WHERE slot_name = ${copyName(publisher)}`;
  return parseLsn((await publisher.row<{ lsn: string }>(sql)).lsn);
}

async function dropCopy(publisher: Session): Promise<void> {
  await publisher.query(`SELECT pg_drop_replication_slot(${copyName(publisher)})`);
}

/** Proves the privilege and a free slot by trying, since role attributes understate what managed hosts allow. */
export async function requirePeek(publisher: Session, stream: Stream): Promise<void> {
  await holdCopy(publisher, stream);
  await dropCopy(publisher);
}

function explain(error: unknown, { address }: Session, slot: string): unknown {
  if (hasCode(error, 'privilege')) {
    const message = `Reading pending changes needs the REPLICATION attribute on the publisher; run ALTER ROLE ${quoteIdent(address.user)} REPLICATION there.`;
    return new LensError('privilege', message, error);
  }
  if (hasCode(error, 'server') && error.sqlstate === '53400') {
    const message = `The publisher has no free replication slot for a temporary copy of "${slot}"; drop an unused slot, or raise max_replication_slots.`;
    return new LensError('refused', message, error);
  }
  return error;
}

function pluginOptions({ publications, origin }: Stream, version: number): string {
  const options = ['proto_version', '1', 'publication_names', publications.map(quoteIdent).join(',')];
  if (version >= 14) options.push('messages', 'true');
  if (version >= 16) options.push('origin', origin);
  return options.map(quoteLiteral).join(', ');
}

/** Any error in the session drops its temporary slots, so there is nothing to clean up after one. */
async function startAt(publisher: Session, stream: Stream, from: Lsn, held = false): Promise<void> {
  const start = held ? await positionOfCopy(publisher) : await holdCopy(publisher, stream);
  if (from > start)
    await publisher.query(`SELECT pg_replication_slot_advance(${copyName(publisher)}, '${formatLsn(from)}')`);
}

function changesUpTo(publisher: Session, stream: Stream, to: Lsn, most: number): string {
  starts.set(publisher, (starts.get(publisher) ?? 0) + 1);
  const options = pluginOptions(stream, publisher.version);
  return `pg_logical_slot_get_binary_changes(${copyName(publisher)}, '${formatLsn(to)}', ${most}, ${options})`;
}

/** How often pgoutput has been started in a session; Infinity once it has failed there. */
const starts = new WeakMap<Session, number>();

/**
 * pgoutput expects a process of its own. Older minor releases up to 15 end a session that starts it about ten times, and
 * after an error it can read freed memory, which crashes the server. So a worn session hands the work to a new one.
 */
async function decoding<T>(publisher: Session, work: (session: Session) => Promise<T>, held = false): Promise<T> {
  if (!held && (starts.get(publisher) ?? 0) > (publisher.version <= 15 ? 4 : Number.MAX_VALUE))
    return closing(publisher.another(), work);
  try {
    return await work(publisher);
  } catch (error) {
    starts.set(publisher, Infinity);
    throw error;
  }
}

/** What the server warns of as it decodes the first pending changes. A COPY stream would swallow that. */
export function decodingWarnings(publisher: Session, stream: Stream, { from, to }: PeekRange): Promise<string[]> {
  return decoding(publisher, async (session) => {
    await startAt(session, stream, from);
    const warnings: string[] = [];
    const stopListening = session.onNotice((message) => warnings.push(message));
    await session.query(`SELECT count(*) FROM ${changesUpTo(session, stream, to, 200)}`).finally(stopListening);
    await dropCopy(session);
    return warnings;
  });
}

/**
 * Decodes what the subscription would be sent, from a temporary copy of its slot. The slot itself is never moved.
 * Gives true if it reached the end of the range.
 */
export function peek(publisher: Session, stream: Stream, range: PeekRange, consume: Consume): Promise<boolean> {
  return decoding(publisher, (session) => readPages(session, stream, range, consume), range.held);
}

async function readPages(
  publisher: Session,
  stream: Stream,
  { from, to, enough, held, singly }: PeekRange,
  consume: Consume,
): Promise<boolean> {
  await startAt(publisher, stream, from, held);
  // Spilling a large transaction to disk and reading it back takes longer than decoding it.
  if (publisher.version >= 13) await publisher.query("SET logical_decoding_work_mem = '256MB'");
  let exhausted = false;
  for (let page = enough ? 0 : PAGES.length - 1; !exhausted && !(page && enough?.()); page++) {
    const size = singly ? 1 : (PAGES[Math.min(page, PAGES.length - 1)] ?? 0);
    exhausted = await publisher.copyOut(
      `COPY (SELECT data FROM ${changesUpTo(publisher, stream, to, size)}) TO STDOUT (FORMAT binary)`,
      async (bytes) => {
        const frames = new CopyFrames();
        let count = 0;
        for await (const chunk of bytes) {
          const messages = frames.push(chunk);
          count += messages.length;
          await consume(messages);
        }
        return count < size;
      },
    );
  }
  if (!held) await dropCopy(publisher);
  return exhausted;
}

/** When the first transaction that waits in a slot committed, whatever tables it changed. Null if none does. */
export async function firstCommitTime(
  publisher: Session,
  slotName: string,
  to: Lsn,
): Promise<number | null | undefined> {
  await holdCopy(publisher, { slotName }, 'test_decoding');
  const { rows, time } = await publisher.row<{ rows: number; time: number | null }>(
    `SELECT count(*)::int AS rows, 1000 * extract(epoch FROM min(substring(data FROM '^COMMIT \\d+ \\(at (.*)\\)$')::timestamptz))::float8 AS time
     FROM pg_logical_slot_get_changes(${copyName(publisher)}, '${formatLsn(to)}', ${PAGES[0]}, 'skip-empty-xacts', '1', 'include-timestamp', '1')`,
  );
  await dropCopy(publisher);
  // Messages outside transactions have no time.
  return time ?? (rows ? undefined : null);
}

/** Decoding that fails like this for us fails for the walsender too. */
export const isDecodingFailure = (error: unknown): error is LensError =>
  hasCode(error, 'server') && error.side === 'publisher' && /^(0A|22|42)/.test(error.sqlstate ?? '');
