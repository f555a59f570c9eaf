import type { Node } from 'libpg-query';
import { qualify, quoteLiteral } from '../../core/names';
import type { ReceivedTable } from '../catalog/publications';
import { compare } from '../schema/compare';
import type { Difference, Judgement } from '../schema/difference';
import { kindOf } from '../schema/kinds';
import { memberKey, Schema, type SchemaObject } from '../schema/model';
import type { Probed } from '../schema/read/reading';
import { isRename } from '../schema/syntax';
import { type Column, isKey, keysOf } from '../schema/tables';
import { type Audience, type Change, type Delta, deltaOf, familiesOf, receivedIn } from './effect';
import { sliceOf, type State } from './tracker';

// When may a subscriber make a change? The model of apply is asked twice: about old rows in the new schema, and about
// new rows in the old one.

export type Harm = Judgement & Partial<Difference>;

export interface Question {
  change: Change;
  audience: Audience;
  version: number;
}

const NOTHING: ReadonlySet<string> = new Set();
export const UNPROBED: Probed = { comparesDropped: false, miscompared: NOTHING, filled: NOTHING, unqualified: NOTHING };

/** What apply would meet. The publisher's own writes are another matter. */
export function harmsOf(
  sides: { publisher: Schema; subscriber: Schema; probed: Probed },
  tables: readonly ReceivedTable[],
  { audience, version }: Pick<Question, 'audience' | 'version'>,
): Harm[] {
  const abilities = { version: Infinity, roles: NOTHING, extensions: NOTHING, lacks: NOTHING };
  const reading = {
    ...sides,
    versions: { publisher: version, subscriber: audience.version },
    abilities,
    equalTables: [],
    sharedNeeds: [],
    notCompared: [],
  };
  const { differences, risks } = compare(reading, {
    wholeDatabase: false,
    privileges: false,
    replication: { tables, binary: audience.binary },
  });
  return [...differences, ...risks].filter(({ verdict }) => verdict !== 'harmless' && verdict !== 'rejects-writes');
}

export const beyond = (found: readonly Harm[], known: readonly Harm[]): Harm[] =>
  found.filter(({ reason }) => !known.some((each) => each.reason === reason));

export class Judge {
  readonly old: Schema;
  readonly new: Schema;
  private readonly received: Record<'before' | 'after', ReceivedTable[]>;

  /** It keeps only the touched tables of the two states, since it lives as long as its command. */
  constructor(
    private readonly question: Question,
    states: Record<'before' | 'after', State>,
  ) {
    const { change, audience } = question;
    const side = (when: 'before' | 'after'): [Schema, ReceivedTable[]] => {
      const state = states[when];
      const names = new Set(
        familiesOf(
          state.schema,
          change.tables.flatMap((table) => table[when] ?? []),
        ),
      );
      return [
        sliceOf(state.schema, names),
        names.size ? receivedIn(state, audience).filter((table) => names.has(qualify(table))) : [],
      ];
    };
    const [[old, before], [next, after]] = [side('before'), side('after')];
    [this.old, this.new, this.received] = [old, next, { before, after }];
  }

  /** Those that the change itself brings. */
  private harms(publisher: Schema, subscriber: Schema, tables: ReceivedTable[], filled: ReadonlySet<string>): Harm[] {
    if (!tables.length) return [];
    const found = harmsOf({ publisher, subscriber, probed: { ...UNPROBED, filled } }, tables, this.question);
    const anyway = found.length
      ? harmsOf({ publisher, subscriber: publisher, probed: UNPROBED }, tables, this.question)
      : [];
    return beyond(found, anyway);
  }

  /** What old rows would meet on a subscriber that had made the change, and new rows on one that had not. */
  ofCommand(node: Node): Record<'early' | 'late', Harm[]> {
    const { renamedColumns, tables } = this.question.change;
    const renamesOther =
      isRename(node) && !renamedColumns.length && tables.every(({ before, after }) => before === after);
    return renamesOther ? { early: [], late: [] } : { early: this.ofOldRows(), late: this.ofNewRows() };
  }

  /** Of rows from before the change, on a subscriber that has this schema. */
  private ofOldRows(subscriber = this.new): Harm[] {
    return this.harms(this.old, subscriber, this.received.before, NOTHING);
  }

  private ofNewRows(subscriber = this.old): Harm[] {
    return this.harms(this.new, subscriber, this.received.after, this.dropped());
  }

  /** What rows from before an earlier change meet once this one is made, and not until then. */
  ofRowsBefore(earlier: Judge): Harm[] {
    const tables = this.touched(earlier.received.before);
    const on = (subscriber: Schema): Harm[] => this.harms(earlier.old, subscriber, tables, NOTHING);
    return beyond(on(this.new), on(this.old));
  }

  /** What rows from after a later change meet until this one is made, and not afterwards. */
  ofRowsAfter(later: Judge): Harm[] {
    const [tables, filled] = [this.touched(later.received.after), new Set([...this.dropped(), ...later.dropped()])];
    const on = (subscriber: Schema): Harm[] => this.harms(later.new, subscriber, tables, filled);
    return beyond(on(this.old), on(this.new));
  }

  private dropped(): Set<string> {
    return new Set(keysOf(this.question.change.droppedColumns));
  }

  private touched(received: readonly ReceivedTable[]): ReceivedTable[] {
    const oids = new Set(this.question.change.tables.map(({ oid }) => oid));
    return received.filter(({ oid }) => oids.has(oid));
  }

  /**
   * Two halves for a change that is neither early nor late: an early one that adds columns and lifts rules, and a late
   * one with the rest. A new column that takes the publisher's value keeps it as its default in between.
   */
  split(before: State, after: State): [Delta, Delta] | undefined {
    const { change } = this.question;
    const lifted = change.removed.filter(
      (object) =>
        object.kind !== 'default' && object.kind !== 'identity' && !isKey(object) && kindOf(object).restricts?.(object),
    );
    const columns = change.newColumns.flatMap((column): SchemaObject[] => {
      const value = after.schema.get(memberKey('default', column.relation ?? '', column.facts.column));
      const fixed = value && change.evaluated.includes(column) ? withValue(value, column) : value;
      return fixed ? [column, fixed] : [column];
    });
    const between = (schema: Schema): Schema =>
      new Schema([...[...schema].filter(({ key }) => !lifted.some((each) => each.key === key)), ...columns]);
    const middle = between(
      new Schema([...this.old, ...[...this.new].filter(({ relation, key }) => !relation && !this.old.has(key))]),
    );
    if (
      change.newColumns.some(({ key }) => this.old.has(key)) ||
      this.ofOldRows(middle).length ||
      this.ofNewRows(middle).length
    )
      return undefined;
    return [{ removed: lifted, added: columns }, deltaOf(between(before.schema), after.schema)];
  }
}

/** Stands in a subscriber's DDL for the value that a new column's old rows got on the publisher, until that is known. */
export const placeholderFor = (column: string): string => `<the publisher's value for ${column}>`;

const withValue = (value: SchemaObject, column: Column): SchemaObject => ({
  ...value,
  needs: [column.key],
  props: { expression: quoteLiteral(placeholderFor(column.facts.column)) },
});
