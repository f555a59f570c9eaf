import { dollarQuote, listSome, qualify, quoteIdent, quoteIdents, quoteLiteral } from '../../core/names';
import type { ResyncEntry } from '../catalog/journal';
import { type LocalTable, ordinaryTriggers } from '../catalog/localTable';
import { type Hazard, type Step, subscriberStep } from '../plan/plan';
import { alterSubscription, workersStopped } from '../subscription/control';
import { writeJournal } from '../subscription/record';
import type { LinkView } from '../topology/link';
import type { ReferencingKey } from './foreignKeys';
// REFRESH tracks tables by OID but finds them by name. So:
//
//   1. the table gives its name to an empty stand-in;
//   2. REFRESH without a copy forgets the table, and takes up the stand-in;
//   3. the stand-in is dropped, and the table, emptied, takes its name back;
//   4. REFRESH finds a new table, and the server copies it and catches it up as it does any other.
//
// The table keeps its OID, so its views, grants and indexes stay. No catalog is edited, and the publisher is not touched.
// The worker is stopped for 1 and 3, since it caches each table's state. Once 1 has committed, changes go to the
// stand-in, so the only way is forward; the journal and the catalog together say which step is next.

export type ResyncOperation =
  | { kind: 'note newcomers'; subscribedWith?: string }
  | { kind: 'await copy' }
  | { kind: 'fenced copy'; table: string; predicate?: string }
  | { kind: 'finish' };

export type SwapTable = ResyncEntry['tables'][number] &
  Pick<LocalTable, 'owner' | 'key' | 'partitioned'> & { where?: string };

/** The first of the four steps that is still to do; 0 is before any. */
export type SwapStage = 0 | 2 | 3 | 4;

export const heldName = ({ oid }: { oid: number }): string => `replica_lens_held_${oid}`;
const held = (table: SwapTable): string => qualify({ schema: table.schema, name: heldName(table) });
const step = subscriberStep<ResyncOperation>;

function standIn(table: SwapTable): string[] {
  const name = qualify(table);
  return [
    `ALTER TABLE ${name} RENAME TO ${heldName(table)}`,
    // Unlogged, so that a publication on the subscriber leaves it out.
    `CREATE UNLOGGED TABLE ${name} AS TABLE ${held(table)} WITH NO DATA`,
    ...(table.key
      ? [`ALTER TABLE ${name} ADD CONSTRAINT ${heldName(table)}_key PRIMARY KEY (${quoteIdents(table.key)})`]
      : []),
    `ALTER TABLE ${name} OWNER TO ${quoteIdent(table.owner)}`,
  ];
}

/** Ordinary triggers would take the deletions for the application's. */
function deleteSource(table: SwapTable): string {
  const alter = (verb: string): string =>
    `FOREACH target IN ARRAY targets LOOP EXECUTE format(target, '${verb}'); END LOOP;`;
  return `DO ${dollarQuote(`
    DECLARE target text; targets text[] := ARRAY(
      SELECT replace(format('ALTER TABLE ONLY %s', tgrelid::regclass), '%', '%%') || ' %s TRIGGER ' || replace(quote_ident(tgname), '%', '%%')
      ${ordinaryTriggers(table.oid)});
    BEGIN
      ${alter('DISABLE')}
      EXECUTE ${quoteLiteral(`DELETE FROM ${table.partitioned ? '' : 'ONLY '}${qualify(table)} WHERE ${table.where}`)};
      ${alter('ENABLE')}
    END`)}`;
}

/** A referenced table cannot be truncated, and a DELETE would cascade, so the keys are lifted meanwhile. */
function empty(tables: readonly SwapTable[], keys: readonly ReferencingKey[]): string[] {
  const whole = tables
    .filter(({ where }) => !where)
    .map((table) => `${table.partitioned ? '' : 'ONLY '}${qualify(table)}`);
  // A definition that was read after step 1 points at the held name.
  const original = (text: string): string =>
    tables.reduce(
      (sql, table) => sql.replace(new RegExp(`\\b${heldName(table)}\\b`), () => quoteIdent(table.name)),
      text,
    );
  return [
    ...keys.map(({ table, constraint }) => `ALTER TABLE ${original(table)} DROP CONSTRAINT ${quoteIdent(constraint)}`),
    ...(whole.length ? [`TRUNCATE ${whole.join(', ')}`] : []),
    ...tables.filter(({ where }) => where).map(deleteSource),
    ...keys.flatMap(({ table, constraint, definition, comment }) => [
      `ALTER TABLE ${original(table)} ADD CONSTRAINT ${quoteIdent(constraint)} ${original(definition)} NOT VALID`,
      ...(comment === null
        ? []
        : [`COMMENT ON CONSTRAINT ${quoteIdent(constraint)} ON ${original(table)} IS ${quoteLiteral(comment)}`]),
    ]),
  ];
}

/** Rows of other tables may have been orphans all along. That leaves the key NOT VALID, and is reported. */
function validate({ table, constraint }: ResyncEntry['validate'][number]): string {
  const sql = `ALTER TABLE ${table} VALIDATE CONSTRAINT ${quoteIdent(constraint)}`;
  return `DO ${dollarQuote(`BEGIN ${sql}; EXCEPTION WHEN foreign_key_violation OR undefined_object OR undefined_table THEN NULL; END`)}`;
}

export function swapSteps(
  view: LinkView,
  entry: ResyncEntry,
  tables: readonly SwapTable[],
  keys: readonly ReferencingKey[],
  stage: SwapStage,
  probe: boolean,
): Step<ResyncOperation>[] {
  const { name, journal } = view.subscription;
  const names = listSome(tables.map(qualify));
  const alter = (action: string): string => alterSubscription(name, action);
  const others = (action: string): string[] => entry.paused.map((other) => alterSubscription(other, action));
  const stopped = workersStopped(
    ...view.subscriber.subscriptions.filter((each) => each.name === name || entry.paused.includes(each.name)),
  );
  const record = (phase: ResyncEntry['phase']): string =>
    writeJournal(name, { ...journal, resync: { ...entry, phase } });
  const refresh = (title: string, copy: boolean): Step<ResyncOperation> =>
    step(title, [alter(`REFRESH PUBLICATION WITH (copy_data = ${copy})`)], { transactional: false });
  const hazards: Hazard[] = [
    ...tables.map((table): Hazard => ({
      kind: 'data-loss',
      message: `Deletes ${table.where ? `the rows of ${qualify(table)} where ${table.predicate}` : `every row of ${qualify(table)}`}, also what only the subscriber has, before the copy.`,
    })),
    {
      kind: 'unavailable',
      message: `Readers see ${names} without those rows until the copy commits, and must not write there meanwhile.`,
    },
  ];
  const stages: [SwapStage, Step<ResyncOperation>[]][] = [
    [
      0,
      [
        ...(probe ? [refresh('Check that the subscriber can reach the publisher', true)] : []),
        step('Record the resync, and stop the worker', [
          record('preparing'),
          alter('DISABLE'),
          ...others('DISABLE'),
          // An error on the way must not disable it between the steps.
          ...(entry.disableOnError ? [alter('SET (disable_on_error = false)')] : []),
        ]),
        step(`Put a stand-in in place of ${names}`, [...tables.flatMap(standIn), record('swapped'), alter('ENABLE')], {
          precondition: stopped,
        }),
      ],
    ],
    [
      2,
      [
        ...(stage === 2 ? [step('Enable the subscription', [alter('ENABLE')])] : []),
        refresh('Make the subscription forget the real tables', false),
      ],
    ],
    [
      3,
      [
        step('Stop the worker again', [alter('DISABLE'), ...others('DISABLE')], {
          operation: { kind: 'note newcomers' },
        }),
        step(
          `Bring back ${names}, emptied`,
          [
            ...tables.flatMap((table) => [
              `DROP TABLE ${qualify(table)}`,
              `ALTER TABLE ${held(table)} RENAME TO ${quoteIdent(table.name)}`,
            ]),
            ...empty(tables, keys),
            alter('ENABLE'),
            ...others('ENABLE'),
          ],
          { precondition: stopped, hazards },
        ),
      ],
    ],
    [
      4,
      [
        ...(stage === 4 ? [step('Enable the subscription', [alter('ENABLE')])] : []),
        refresh('Start the copy', true),
        step(`Wait until ${names} is ready`, entry.validate.map(validate), {
          operation: { kind: 'await copy' },
          transactional: false,
        }),
        step('Record that it is finished', [], { operation: { kind: 'finish' } }),
      ],
    ],
  ];
  return stages.filter(([number]) => number >= stage).flatMap(([, steps]) => steps);
}
