// A partition's index cannot be dropped while it is attached, so one that only has another name is renamed.
import { parseName, quoteIdent } from '../../core/names';
import { type Step, subscriberStep } from '../plan/plan';
import type { Difference } from './difference';
import { attachedTo, attachmentOf } from './kinds/index';
import { Schema, type SchemaObject } from './model';
import { hasIndex, indexName, lineageOf } from './tables';

interface IndexRename {
  from: SchemaObject;
  to: SchemaObject;
}

const indexRenameStatement = ({ from, to }: IndexRename): string =>
  `ALTER INDEX ${indexName(from)} RENAME TO ${quoteIdent(parseName(indexName(to))[1] ?? '')}`;

/** Those of the `missing` indexes and keys that the subscriber's partition has under another name. */
function findIndexRenames(current: Schema, wanted: Schema, missing: readonly SchemaObject[]): IndexRename[] {
  const attached = missing.filter((object) => hasIndex(object) && attachedTo(object, wanted));
  const taken = new Set(attached.length ? [...current].flatMap(({ slots = [] }) => slots) : []);
  const depth = ({ relation = '' }: SchemaObject): number => lineageOf(wanted, relation).length;
  const renames = new Map<string | undefined, IndexRename>();
  for (const to of attached.sort((a, b) => depth(a) - depth(b))) {
    const parent = attachedTo(to, wanted);
    const ownParent = renames.get(parent)?.from.key ?? parent;
    const from = current
      .on(to.relation, to.kind)
      .find((own) => !wanted.has(own.key) && attachedTo(own, current) === ownParent);
    if (from && !current.has(to.key) && !taken.has(indexName(to))) renames.set(to.key, { from, to });
  }
  return [...renames.values()];
}

/** The schema as it will be after the renames. */
function applyIndexRenames(current: Schema, wanted: Schema, renames: readonly IndexRename[]): Schema {
  if (!renames.length) return current;
  const successors = new Map(
    renames.flatMap(({ from, to }) => [
      [from.key, to] as const,
      [attachmentOf(from, current)?.key, attachmentOf(to, wanted)] as const,
    ]),
  );
  const names = new Map(renames.map(({ from, to }) => [indexName(from), indexName(to)]));
  const rekey = (key: string): string => successors.get(key)?.key ?? key;
  return new Schema(
    [...current].map((object): SchemaObject => {
      const { key, name, target, slots, parent, facts } = successors.get(object.key) ?? object;
      const { parentIndex } = object.props as { parentIndex?: string };
      const props = parentIndex ? { parentIndex: names.get(parentIndex) ?? parentIndex } : object.props;
      return { ...object, key, name, target, slots, parent, facts, props, needs: object.needs.map(rekey) };
    }),
  );
}

/** The renames that mend some of the differences, and the schema from which the rest are planned. */
export function renameIndexes(
  current: Schema,
  wanted: Schema,
  differences: readonly Difference[],
): { schema: Schema; steps: Step[] } {
  const missing = differences.flatMap(({ id, change }) => (change === 'missing' && wanted.get(id)) || []);
  const renames = findIndexRenames(current, wanted, missing);
  return {
    schema: applyIndexRenames(current, wanted, renames),
    steps: renames.map((rename) => subscriberStep("Rename a partition's index", [indexRenameStatement(rename)])),
  };
}
