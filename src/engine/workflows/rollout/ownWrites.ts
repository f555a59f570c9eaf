import { unique } from '../../../core/collections';
import { LensError } from '../../../core/error';
import { quoteIdent } from '../../../core/names';
import { type ObjectChange, publisherStep, type Step } from '../../plan/plan';
import type { Schema, SchemaObject } from '../../schema/model';
import { type Constraint, isKey, type NotNull, tableOf } from '../../schema/tables';
import { GUARD_SETTING } from '../guard';

// The application goes on writing to a publisher through every step, and through a failure of any.

const isIdentity = (object: SchemaObject | undefined): boolean => object !== undefined && isKey(object);

/** From the step that leaves a table without its replica identity to the one that gives it one, all commit together. */
function keepingIdentities(steps: Step[], before: Schema, after: Schema): Step[] {
  const opens = ({ verb, key, relation }: ObjectChange): boolean =>
    verb === 'create'
      ? after.get(key)?.kind === 'table'
      : verb === 'drop' && tableOf(after, relation) !== undefined && isIdentity(before.get(key));
  const closes = ({ verb, key }: ObjectChange): boolean => verb !== 'drop' && isIdentity(after.get(key));
  const first = steps.findIndex(({ objects }) => objects?.some(opens));
  const last = steps.findLastIndex(({ objects }) => objects?.some(closes));
  const together = first < 0 ? [] : steps.slice(first, last + 1);
  if (!together[0]) return steps;
  const merged: Step = {
    ...together[0],
    title: undefined,
    transactional: true,
    statements: [
      `SET LOCAL ${GUARD_SETTING} = off`,
      ...together.flatMap(({ statements, inTransaction = statements }) => inTransaction),
    ],
    hazards: together.flatMap(({ hazards, transactional }) =>
      transactional
        ? hazards
        : [
            {
              kind: 'long-lock' as const,
              message: 'Blocks readers and writers while it builds the index of a new key.',
            },
          ],
    ),
    objects: together.flatMap(({ objects = [] }) => objects),
    undo: undefined,
  };
  return steps.toSpliced(first, together.length, merged);
}

/** A rule that old rows break would reject their every UPDATE from the moment that it is added, valid or not. */
function proofOf(rule: SchemaObject | undefined, before: Schema): Step[] {
  const isCheck = rule?.kind === 'constraint' && (rule as Constraint).props.type === 'c';
  if (!rule || !(isCheck || rule.kind === 'not null') || !(rule as Constraint | NotNull).props.valid) return [];
  if (![...rule.needs, rule.parent ?? ''].every((key) => before.has(key))) return [];
  const [, condition] = isCheck
    ? (/^CHECK (\(.*\))( NO INHERIT)?$/s.exec((rule as Constraint).props.definition) ?? [])
    : ['', `num_nulls(${quoteIdent((rule as NotNull).facts.column)}) = 0`];
  const what = isCheck ? `break check ${rule.name}` : `have no value in ${rule.name}, which is to be NOT NULL`;
  const precondition = {
    sql: `SELECT NOT EXISTS (SELECT FROM ONLY ${rule.relation} WHERE NOT (${condition}))`,
    otherwise: `Some rows of ${rule.relation} ${what}; update them on the publisher, then run this stage again.`,
  };
  return condition ? [publisherStep(`Check that no rows ${what}`, [], { precondition })] : [];
}

export function sparingWrites(steps: Step[], before: Schema, after: Schema): Step[] {
  const made = unique(
    steps.flatMap(({ objects = [] }) => objects.flatMap(({ verb, key }) => (verb === 'drop' ? [] : key))),
  );
  return [...made.flatMap((key) => proofOf(after.get(key), before)), ...keepingIdentities(steps, before, after)];
}

/** To make the new table, the old one would have to give up its key or its sequence while it is still in use. */
export function refuseRenamedTable(current: Schema, wanted: Schema): void {
  const isLeaving = (table = ''): boolean => tableOf(current, table) !== undefined && !tableOf(wanted, table);
  const tableBehind = (schema: Schema, { kind, relation, needs }: SchemaObject): string | undefined =>
    kind === 'sequence owner'
      ? needs.map((need) => schema.get(need)).find((each) => each?.kind === 'column')?.relation
      : relation;
  const names = ({ kind, key, slots = [] }: SchemaObject): string[] => (kind === 'sequence owner' ? [key] : slots);
  const holders = new Map(
    [...current].flatMap((object) => names(object).map((name) => [name, tableBehind(current, object)] as const)),
  );
  for (const object of wanted) {
    const old = names(object)
      .map((name) => holders.get(name))
      .find(isLeaving);
    const next = tableBehind(wanted, object);
    if (old && next)
      throw new LensError(
        'refused',
        `${next} seems to be ${old} renamed, which cannot be done in stages, since apply finds tables by name. Rename it on the publisher, then on each subscriber once that has applied all that came before, and plan again. If it is a new table, give ${object.name} another name.`,
      );
  }
}
