import { defineKind } from '../kind';
import { memberKey } from '../model';
import { attachmentOrder } from './index';
import { inheritanceKey } from './inheritance';

/** SQL for the name of the constraint that an index serves, if it serves one. */
export const constraintOf = (index: string): string =>
  `(SELECT conname FROM pg_constraint WHERE conrelid = ${index}.indrelid AND conindid = ${index}.indexrelid AND contype IN ('p', 'u', 'x'))`;

export function indexKey(table: string, qualifiedIndex: string, constraint: string | null): string {
  return constraint === null ? `index ${qualifiedIndex}` : memberKey('constraint', table, constraint);
}

interface AttachmentRow {
  index: string;
  constraint: string | null;
  parentIndex: string;
  parentTable: string;
  parentConstraint: string | null;
}

export const indexAttachment = defineKind<AttachmentRow, { parentIndex: string }>({
  name: 'index attachment',
  section: 'pre-data',
  source: () => ({
    catalog: 'pg_class',
    property: true,
    from: 'pg_inherits JOIN pg_index i ON i.indexrelid = inhrelid JOIN pg_index p ON p.indexrelid = inhparent',
    onlyIf: 'pg_inherits',
    oid: 'inhrelid',
    relation: 'i.indrelid',
    deparsed: {
      index: 'inhrelid::regclass::text',
      parentIndex: 'inhparent::regclass::text',
      parentTable: 'p.indrelid::regclass::text',
    },
    plain: { constraint: constraintOf('i'), parentConstraint: constraintOf('p') },
  }),
  build: (row, relation) => ({
    name: row.index,
    parent: indexKey(relation.name, row.index, row.constraint),
    needs: [
      indexKey(row.parentTable, row.parentIndex, row.parentConstraint),
      inheritanceKey(relation.name, row.parentTable),
    ],
    props: { parentIndex: row.parentIndex },
    facts: {},
  }),
  create: ({ name, props }) => [`ALTER INDEX ${props.parentIndex} ATTACH PARTITION ${name}`],
  // It ends when the partition is detached or the parent's index is dropped; there is no statement for it alone.
  drop: () => [],
  carrier: ({ key }, verb) => (verb === 'drop' ? key : undefined),
  order: attachmentOrder,
});
