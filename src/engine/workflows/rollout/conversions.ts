import { createHash } from 'node:crypto';
import { dollarQuote, quoteIdent, quoteLiteral } from '../../../core/names';
import type { Session } from '../../connection/session';
import { publisherStep, type Step } from '../../plan/plan';
import { usingExpression } from '../../schema/conversion';
import { memberKey } from '../../schema/model';
import {
  CREATE_OWN_SCHEMA,
  DROP_OWN_SCHEMA,
  OWN_SCHEMA,
  OWN_SCHEMA_IS_TRUSTED,
  OWN_TRIGGERS,
} from '../../schema/ownSchema';
import type { Rename } from '../../schema/rename';
import type { Column } from '../../schema/tables';

// All of this runs on publishers only. Subscribers get both columns through the stream, so they cannot disagree.

/** A new column's comment until its old rows have their values. It is how a later plan knows that they do not. */
export const NOT_FILLED = 'replica-lens: old rows are not filled yet';

const PREFIX = `${OWN_TRIGGERS}convert_`;
const BATCH_ROWS = 1000;

const nameOf = ({ table, from, to }: Rename): string =>
  PREFIX +
  createHash('sha256')
    .update(JSON.stringify([table, from, to]))
    .digest('hex')
    .slice(0, 12);

/** Those that an earlier stage has set up. */
export function readConversions(session: Session): Promise<Rename[]> {
  return session.read<Rename>(`SELECT tgrelid::regclass::text AS table, note::json ->> 'from' AS from, note::json ->> 'to' AS to
    FROM pg_trigger t, obj_description(t.oid, 'pg_trigger') note WHERE starts_with(tgname, '${PREFIX}') AND note IS NOT NULL`);
}

/** Keeps the two columns in step, whichever of them the application writes. */
export function startConversion(rename: Rename, from: Column, to: Column): Step {
  const [old, next, name] = [quoteIdent(rename.from), quoteIdent(rename.to), nameOf(rename)];
  const cast = (column: string, source: Column, target: Column): string =>
    (source.facts.baseType !== target.facts.baseType &&
      usingExpression(column, source.facts.baseType, target.facts.baseType)) ||
    column;
  const changed = (column: string): string => `NEW.${column}::text IS DISTINCT FROM OLD.${column}::text`;
  const body = `
BEGIN
  IF ${changed(next)} THEN
    BEGIN NEW.${old} := ${cast(`NEW.${next}`, to, from)}; EXCEPTION WHEN data_exception THEN NEW.${old} := NULL; END;
  ELSIF ${changed(old)} OR NEW.${next} IS NULL THEN
    NEW.${next} := ${cast(`NEW.${old}`, from, to)};
  END IF;
  RETURN NEW;
END`;
  const statements = [
    CREATE_OWN_SCHEMA,
    `CREATE OR REPLACE FUNCTION ${OWN_SCHEMA}.${name}() RETURNS trigger LANGUAGE plpgsql AS ${dollarQuote(body)}`,
    `DROP TRIGGER IF EXISTS ${name} ON ${rename.table}`,
    // The condition is always true. It keeps either column from being dropped under the function.
    `CREATE TRIGGER ${name} BEFORE INSERT OR UPDATE ON ${rename.table} FOR EACH ROW WHEN (num_nulls(NEW.${old}, NEW.${next}) >= 0) EXECUTE FUNCTION ${OWN_SCHEMA}.${name}()`,
    `COMMENT ON TRIGGER ${name} ON ${rename.table} IS ${quoteLiteral(JSON.stringify({ from: rename.from, to: rename.to }))}`,
  ];
  const message = `From here on, writing a value to ${from.name} fails unless it converts to ${to.props.type}.`;
  return publisherStep(`Keep ${from.name} and ${next} in step`, statements, {
    precondition: OWN_SCHEMA_IS_TRUSTED,
    hazards: [
      ...(from.props.type === to.props.type ? [] : [{ kind: 'may-fail', message } as const]),
      {
        kind: 'order',
        message: `Until ${from.name} is dropped, an INSERT that gives ${next} a NULL gets the old column's default, if it has one.`,
      },
    ],
  });
}

/** The trigger goes in one transaction with the old column, since until then rows need it for their defaults. */
export function endConversion(steps: readonly Step[], rename: Rename): Step[] {
  const [old, next, name] = [quoteIdent(rename.from), quoteIdent(rename.to), nameOf(rename)];
  const column = memberKey('column', rename.table, rename.from);
  const ending = [
    `DROP TRIGGER IF EXISTS ${name} ON ${rename.table}`,
    `DROP FUNCTION IF EXISTS ${OWN_SCHEMA}.${name}()`,
    DROP_OWN_SCHEMA,
  ];
  const precondition = {
    sql: `SELECT NOT EXISTS (SELECT FROM ${rename.table} WHERE num_nulls(${next}) > num_nulls(${old}))`,
    otherwise: `Some rows of ${rename.table} have a value in ${old} but none in ${next}, so it is not dropped; update them with SET ${old} = ${old}.`,
  };
  return steps.map((step) =>
    step.objects?.some(({ verb, key }) => verb === 'drop' && key === column)
      ? { ...step, statements: [...ending, ...step.statements], precondition }
      : step,
  );
}

/** Gives old rows their value, by the conversion from `source` or else by the default, in short transactions. */
export function backfill({ relation, name, target, facts }: Column, source?: string): Step[] {
  const column = quoteIdent(facts.column);
  const old = source === undefined ? undefined : quoteIdent(source);
  const unfilled = `${column} IS NULL${old ? ` AND ${old} IS NOT NULL` : ''}`;
  const update = `UPDATE ${relation} SET ${old ? `${old} = ${old}` : `${column} = DEFAULT`} WHERE ${unfilled}`;
  // The last UPDATE takes the rows that others moved meanwhile.
  const body = `
#variable_conflict use_column
DECLARE replica_lens_batch tid[];
BEGIN
  FOR replica_lens_batch IN SELECT array_agg(id) FROM (SELECT ctid AS id, row_number() OVER () / ${BATCH_ROWS} AS n FROM ${relation} WHERE ${unfilled}) r GROUP BY n LOOP
    ${update} AND ctid = ANY (replica_lens_batch);
    COMMIT;
  END LOOP;
  ${update};
END`;
  const message = `Updates every row of ${relation}, ${BATCH_ROWS} at a time. Its own triggers fire, and each row is replicated again.`;
  // The table's own triggers may rely on the usual search_path.
  const statements = ['RESET search_path', `DO ${dollarQuote(body)}`, "SET search_path = ''"];
  return [
    publisherStep(`Fill ${name} in old rows`, statements, {
      transactional: false,
      hazards: [{ kind: 'rewrite', message }],
    }),
    publisherStep('Record that it is filled', [`COMMENT ON ${target} IS NULL`]),
  ];
}
