import { chunked, unique } from '../../../core/collections';
import { hasCode, Side } from '../../../core/error';
import { qualify, quoteIdent, quoteLiteral, textArray } from '../../../core/names';
import { ReceivedTable } from '../../catalog/publications';
import { Session } from '../../connection/session';
import { Sessions } from '../../connection/sessions';
import { ownColumns, searchKeyOf } from '../../model/lookup';
import { leavesOf, sendsRowChanges } from '../../model/route';
import { sentColumns } from '../../model/sent';
import { runByApply } from '../../model/target';
import { bareNames, routinesBehind } from '../bodies';
import { Schema } from '../model';
import { type Column, identityOf } from '../tables';
import type { Probed, Reading } from './reading';

type Schemas = Pick<Reading, Side | 'versions'>;

/** The subscriber's tables in which apply compares whole rows, each with the columns that only it fills. */
function keylessTables(reading: Schemas, tables: readonly ReceivedTable[]): Map<string, Column[]> {
  const { publisher, subscriber } = reading;
  return new Map(
    tables
      .filter((table) => sendsRowChanges(table) && identityOf(publisher, qualify(table)) === 'full')
      .flatMap((table) => {
        const name = qualify(table);
        const keyless = leavesOf(subscriber, name).filter((leaf) => !searchKeyOf(subscriber, leaf));
        return keyless.map(
          (leaf) => [leaf, ownColumns(reading, leaf, sentColumns({ ...reading, name }, table))] as const,
        );
      }),
  );
}

/** By major version: the release of May 2023, from which tuples_equal passes over such columns. */
const MENDED_IN: Partial<Record<number, number>> = { 12: 120015, 13: 130011, 14: 140008, 15: 150003 };

export async function oldRelease(
  session: Session,
  tables: readonly string[],
): Promise<Pick<Probed, 'miscompared' | 'comparesDropped'>> {
  const mended = MENDED_IN[session.version];
  const [old] =
    mended && tables.length
      ? await session.read<{ names: string[] }>(`SELECT ARRAY(SELECT attrelid::regclass::text FROM pg_attribute
          WHERE (attisdropped OR attgenerated <> '') AND attrelid::regclass::text = ANY (${textArray(tables)})) AS names
        WHERE current_setting('server_version_num')::int < ${mended}`)
      : [];
  return { comparesDropped: old !== undefined, miscompared: new Set(old?.names) };
}

async function filledColumns(session: Session, columns: readonly Column[]): Promise<string[]> {
  const filled: string[] = [];
  for (const part of chunked(columns, 100)) {
    const queries = part.map(
      ({ key, relation, facts }) =>
        `SELECT ${quoteLiteral(key)} AS key WHERE EXISTS (SELECT FROM ONLY ${relation} WHERE num_nonnulls(${quoteIdent(facts.column)}) > 0)`,
    );
    const rows = await session
      .readBatch(['SET LOCAL row_security = off', queries.join(' UNION ALL ')])
      .catch((error: Error) => (hasCode(error, 'privilege', 'locked', 'timeout') ? [part] : Promise.reject(error)));
    filled.push(...(rows[0] as { key: string }[]).map(({ key }) => key));
  }
  return filled;
}

async function unqualifiedNames(session: Session, schema: Schema, tables: readonly ReceivedTable[]): Promise<string[]> {
  const callers = tables.flatMap((table) => runByApply(schema, qualify(table), () => false));
  const names = unique(unique(callers.flatMap((caller) => routinesBehind(schema, caller))).flatMap(bareNames));
  if (!names.length) return [];
  const rows = await session.read<{ name: string }>(`SELECT name FROM (
      SELECT proname || '(' AS name, pronamespace AS schema FROM pg_proc
      UNION ALL SELECT relname, relnamespace FROM pg_class WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relpersistence <> 't') named
    WHERE name = ANY (${textArray(names)}) AND schema <> 'information_schema'::regnamespace
    GROUP BY name HAVING NOT bool_or(schema = 'pg_catalog'::regnamespace)`);
  return rows.map(({ name }) => name);
}

/** The publisher's functions count too, for a subscriber that is about to get them. */
export async function probe(sessions: Sessions, reading: Schemas, tables: readonly ReceivedTable[]): Promise<Probed> {
  const names = (side: Side): Promise<string[]> => unqualifiedNames(sessions[side], reading[side], tables);
  const unqualified = new Set([...(await names('publisher')), ...(await names('subscriber'))]);
  const keyless = keylessTables(reading, tables);
  return {
    unqualified,
    filled: new Set(await filledColumns(sessions.subscriber, [...keyless.values()].flat())),
    ...(await oldRelease(sessions.subscriber, [...keyless.keys()])),
  };
}
