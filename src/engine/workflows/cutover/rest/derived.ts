import { listSome, qualify } from '../../../../core/names';
import { count } from '../../../../core/units';
import { isUserObject } from '../../../schema/fragments';
import { migrationUnits } from '../../../schema/migration/migrate';
import { Schema } from '../../../schema/model';
import { sameDefinition } from '../../../schema/sameness';
import { tablesReceived } from '../../../topology/link';
import { sharedEncoding } from '../../../verify/passage';
import { COLUMNS, differing, type Rows } from './rows';
import { readBoth, type Topic } from './topic';

/** These have topics of their own. */
const ELSEWHERE = ['default privileges', 'large objects', 'database settings'];

/** What no published table needs, such as functions and views. */
export const objects: Topic = ({ view, diff }) => {
  const received = new Set(tablesReceived(view.subscription, view.publisher).map(qualify));
  const lacking = diff.differences.filter(({ id, kind, relation = '' }) => {
    const [own, theirs] = [diff.current.get(id), diff.wanted.get(id)];
    return (
      theirs && !(own && sameDefinition(own, theirs)) && kind !== 'materialized view data' && !received.has(relation)
    );
  });
  const unseen = diff.reading.notCompared.filter(({ side, what }) => side === 'publisher' && !ELSEWHERE.includes(what));
  return {
    gaps: lacking.map(({ id }) => ({ id, what: id, manual: 'generate and apply the DDL for the whole database' })),
    fine: `No differences.${unseen.length ? ` Not compared: ${listSome(unseen.map(({ what }) => what))}.` : ''}`,
  };
};

export const materializedViews: Topic = async ({ sessions, view, diff, brings }) => {
  const [theirs, ours] = await readBoth<Rows & { populated: boolean }>(
    sessions,
    `SELECT oid::regclass::text AS name, ${COLUMNS} AS columns, '' AS where, relispopulated AS populated FROM pg_class c WHERE relkind = 'm' AND ${isUserObject('pg_class', 'c.oid', 'relnamespace')}`,
  );
  const own = new Map(ours.map((each) => [each.name, each]));
  const filled = theirs.filter(({ name, columns, populated }) => populated && own.get(name)?.columns === columns);
  // Under writes a comparison says nothing of the moment of the switch.
  const unequal =
    brings ||
    filled.some(({ name }) => !own.get(name)?.populated) ||
    (await differing(sessions, filled, sharedEncoding(view))).length > 0;
  // The statements of a set-up, in its order: one view may read another.
  const isFilled = ({ kind, name }: { kind: string; name: string }): boolean =>
    kind === 'materialized view data' && filled.some((each) => each.name === name);
  const empty = [...diff.current].filter((object) => !isFilled(object));
  const units = unequal
    ? migrationUnits(
        new Schema(empty),
        new Schema([...empty, ...[...diff.wanted].filter(isFilled)]),
        sessions.subscriber.version,
      )
    : [];
  return {
    gaps: units.map(({ objects: [first], steps }) => ({
      id: first?.parent,
      what: `the rows of materialized view ${first?.name}`,
      sql: steps.flatMap(({ statements }) => statements),
    })),
    fine: filled.length ? `Equal in ${count(filled.length, 'view')}.` : 'There are none.',
  };
};

/** Those with rows and no statistics, or that have changed by more than autovacuum's usual threshold since. */
export const UNANALYSED = `
  SELECT c.oid::regclass::text AS name FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind IN ('r', 'm', 'p') AND ${isUserObject('pg_class', 'c.oid', 'relnamespace')} AND relnatts > 0 AND pg_has_role(relowner, 'USAGE')
    AND (pg_stat_get_mod_since_analyze(c.oid) > 50 + 0.1 * reltuples OR (nspname, relname) NOT IN (SELECT schemaname, tablename FROM pg_stats)
      AND CASE relkind WHEN 'p' THEN EXISTS (SELECT FROM pg_partition_tree(c.oid) WHERE pg_relation_size(relid) > 0)
        ELSE pg_relation_size(c.oid) > 0 END
      AND (pg_stat_get_analyze_count(c.oid) + pg_stat_get_autoanalyze_count(c.oid) = 0 OR pg_stat_get_live_tuples(c.oid) > 0)) ORDER BY 1`;

export const statistics: Topic = async ({ sessions }) => ({
  gaps: (await sessions.subscriber.read<{ name: string }>(UNANALYSED)).map(({ name }) => ({
    what: `statistics of ${name}`,
    sql: [`ANALYZE ${name}`],
  })),
  fine: 'Each table that this role owns has them, and has changed little since.',
});
