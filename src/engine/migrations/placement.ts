import { closure, unique } from '../../core/collections';
import { required } from '../../core/error';
import { parseName, quoteIdent } from '../../core/names';
import type { Commit, Edit, EditedTable, Following } from '../catalog/migrationEntry';
import { moveStatements } from '../schema/move';
import { OWN_SCHEMA } from '../schema/ownSchema';
import { lossesOf, type Draft } from './edits';

// A transaction reaches a subscriber whole, so each of its edits is made either before all its rows or after them. Where
// rows lie on both sides of an edit and neither will do, the table is emptied, its rows pass into an empty stand-in, and
// it is copied again.

type Placeable = Pick<Edit, 'early' | 'late' | 'lastWrite' | 'nextWrite' | 'needs' | 'tables' | 'recopies'>;

export interface Placement {
  before: number[];
  after: number[];
  /** The tables that are copied again. */
  recopied: number[];
}

const namesOf = ({ before, after }: EditedTable): string[] => [before ?? [], after ?? []].flat();

export function place(edits: readonly Placeable[], { span, edits: own }: Pick<Commit, 'span' | 'edits'>): Placement {
  const entries = own.map((i) => [i, required(edits[i], 'an edit')] as const);
  const tables = entries.flatMap(([, edit]) => edit.tables);
  const isInside = (at: number | undefined): boolean => at !== undefined && at >= span[0] && at < span[1];
  const [after, recopied] = [new Set<number>(), new Set(entries.flatMap(([, edit]) => edit.recopies))];
  for (let known = -1; known < after.size + recopied.size;) {
    known = after.size + recopied.size;
    const names = new Set(tables.filter(({ id }) => recopied.has(id)).flatMap(namesOf));
    for (const table of tables) if (namesOf(table).some((name) => names.has(name))) recopied.add(table.id);
    for (const [i, edit] of entries) {
      const waits = (isInside(edit.lastWrite) && !edit.early) || edit.needs.some((need) => after.has(need));
      if (waits || edit.tables.some(({ id }) => recopied.has(id))) after.add(i);
      if (after.has(i) && isInside(edit.nextWrite) && !edit.late) for (const { id } of edit.tables) recopied.add(id);
    }
  }
  return { before: own.filter((i) => !after.has(i)), after: own.filter((i) => after.has(i)), recopied: [...recopied] };
}

/** The edits that subscribers need first, and can make before the publisher has begun, with those that they build on. */
export function aheadOf(drafts: readonly Draft[]): number[] {
  const able = new Set<number>();
  for (const [i, draft] of drafts.entries()) {
    const { early, values, recopies, needs } = draft.edit;
    const isSure = !values.length && !recopies.length && !draft.command?.isNested && !lossesOf(draft).length;
    if (early && isSure && needs.every((need) => able.has(need))) able.add(i);
  }
  const needed = [...able].filter((i) => !drafts[i]?.edit.late);
  return [...closure(needed, (i) => drafts[i]?.edit.needs ?? [])].sort((a, b) => a - b);
}

/** One transaction of a subscriber's. */
export interface Move {
  /** The same on every subscriber. */
  key: string;
  commit: Commit;
  /** It follows the commit's rows. */
  isAfter: boolean;
  /** May it run before older rows have been applied, and after newer ones? */
  early: boolean;
  late: boolean;
  edits: Edit[];
  /** What comes before and after the edits. */
  opening: string[];
  ending: string[];
}

/** The worker passes over the rows of a table that the subscription does not know, but wants to find their columns. */
export const standInFor = (table: string, columns: readonly string[]): string =>
  `CREATE TABLE ${table} (${columns.map((name) => `${quoteIdent(name)} text`).join(', ')})`;

/** Without triggers, and without the foreign keys that point at it, as apply would. */
export const emptying = (tables: readonly { name: string; partitioned: boolean }[]): string[] =>
  tables.length
    ? [
        'SET LOCAL session_replication_role = replica',
        ...tables.map(({ name, partitioned }) => `DELETE FROM ${partitioned ? '' : 'ONLY '}${name}`),
      ]
    : [];

const leftIn = ({ ahead }: Following, commit: Commit): number[] => commit.edits.filter((i) => !ahead.includes(i));

const placed = (following: Following, commit: Commit): Placement =>
  place(following.edits, { ...commit, edits: leftIn(following, commit) });

/** Those that this subscriber empties, each as it stands when the commit is reached. */
export function recopiedIn(following: Following, commit: Commit): EditedTable[] {
  const tables = leftIn(following, commit).flatMap((i) => following.edits[i]?.tables ?? []);
  return placed(following, commit)
    .recopied.filter((id) => following.holds.includes(id))
    .flatMap((id) => tables.find((table) => table.id === id) ?? []);
}

const schemaOf = (table: string): string => quoteIdent(parseName(table)[0] ?? '');

/** The schemas of these tables that are not there until the edits have been made. */
function schemasLacking(tables: readonly string[], edits: readonly Edit[]): string[] {
  const changed = edits.flatMap(({ sql, schemas = [] }) => (sql.length ? schemas : []));
  return unique(tables.map(schemaOf)).filter((schema) => changed.find(({ name }) => name === schema)?.isNew);
}

export function movesOf(following: Following, commits: readonly Commit[] = following.commits): Move[] {
  return commits.flatMap((commit) => {
    const { before, after, recopied } = placed(following, commit);
    const editsOf = (some: number[]): Edit[] => some.flatMap((i) => following.edits[i] ?? []);
    const held = recopiedIn(following, commit);
    const formsIn = (some: number[]): EditedTable[] =>
      editsOf(some)
        .flatMap(({ tables }) => tables)
        .filter(({ id }) => held.some((table) => table.id === id));
    const names = unique(formsIn(after).flatMap(namesOf));
    // The rows also carry the columns that were made ahead.
    const columns = unique(formsIn(commit.edits).flatMap((table) => table.columns));
    const schemas = schemasLacking(names, editsOf(after));
    const real = held.flatMap(({ id, before: name, partitioned }) => {
      const hidden = `${schemaOf(name ?? 'none')}.${OWN_SCHEMA}_hidden_${id}`;
      return name ? { name, partitioned, hidden } : [];
    });
    const move = (part: number, edits: Edit[], opening: string[], ending: string[]): Move[] =>
      edits.length || recopied.length
        ? [
            {
              key: `${commit.edits[0]}.${part}`,
              commit,
              isAfter: part === 2,
              early: !recopied.length && edits.every(({ early }) => early),
              late: !recopied.length && edits.every(({ late }) => late),
              ...{ edits, opening, ending },
            },
          ]
        : [];
    const hiding = real.flatMap(({ name, hidden }) => moveStatements({ from: name, to: hidden }));
    const showing = real.flatMap(({ name, hidden }) => moveStatements({ from: hidden, to: name }));
    const making = [
      ...schemas.map((name) => `CREATE SCHEMA ${name}`),
      ...names.map((name) => standInFor(name, columns)),
    ];
    const dropping = [...names.map((name) => `DROP TABLE ${name}`), ...schemas.map((name) => `DROP SCHEMA ${name}`)];
    return [
      ...move(0, [], emptying(real), []),
      ...move(1, editsOf(before), [], [...hiding, ...making]),
      ...move(2, editsOf(after), [...dropping, ...showing], []),
    ];
  });
}
