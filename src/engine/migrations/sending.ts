import type { ReceivedTable } from '../catalog/publications';
import { kindOf } from '../schema/kinds';
import type { KindName, SchemaObject } from '../schema/model';
import { type Column, isKey } from '../schema/tables';
import type { Command } from './rehearsed';

// While a column list leaves a column out, the subscriber's values in it are not the publisher's.

/** When a column's values are sent, in the course of some files. The least comes first. */
const SENDINGS = ['never', 'for a while', 'in the end', 'always'] as const;
export type Sending = (typeof SENDINGS)[number];

/** By position, from the forms that a table takes in turn. */
export function sendingsIn(forms: readonly { columns: Column[]; sent?: ReceivedTable }[]): Map<number, Sending> {
  const sendings = new Map<number, Sending>();
  for (const { columns, sent } of forms)
    for (const { facts } of sent ? columns : []) {
      const was = sendings.get(facts.position);
      const isListed = sent?.columns?.includes(facts.column) ?? true;
      if (isListed) sendings.set(facts.position, !was || was === 'always' ? 'always' : 'in the end');
      else sendings.set(facts.position, !was || was === 'never' ? 'never' : 'for a while');
    }
  return sendings;
}

export const leastOf = (sendings: readonly (Sending | undefined)[]): Sending =>
  SENDINGS.find((each) => sendings.includes(each)) ?? 'always';

export type SendingOf = (command: Command, column: Column) => Sending;

const RULES = new Set<KindName>(['not null', 'constraint', 'index']);

/** Of the columns whose values a new rule checks. Apply needs a key whatever it holds, so that is no such rule. */
export function sendingUnder(rule: SchemaObject, command: Command, sendingOf: SendingOf): Sending {
  if (!RULES.has(rule.kind) || !kindOf(rule).restricts?.(rule) || isKey(rule)) return 'always';
  const columns = [rule.parent, ...rule.needs].flatMap((key) => command.slice.get<Column>(key) ?? []);
  return leastOf(columns.filter(({ kind }) => kind === 'column').map((column) => sendingOf(command, column)));
}
