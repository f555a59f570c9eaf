import { unique } from '../../core/collections';
import { qualify, quoteIdent, quoteIdents, quoteLiteral } from '../../core/names';
import { capitalise } from '../../core/text';
import type { ReceivedTable } from '../catalog/publications';
import { convert } from '../schema/conversion';
import { VERDICTS } from '../schema/difference';
import { kindOf } from '../schema/kinds';
import type { SchemaObject } from '../schema/model';
import { isAboutPublication, typeOf } from '../schema/syntax';
import {
  type Column,
  columnsOf,
  familyOf,
  type Inheritance,
  isKey,
  keysOf,
  parentLinks,
  tableOf,
} from '../schema/tables';
import { truncatedInPart, type TableChange } from './effect';
import { type Remark, remark } from './finding';
import type { Command } from './rehearsed';
import type { Harm } from './timing';

// What one DDL command does to the subscribers if it runs on the publisher alone. What migrate sees to by itself is a note.

export interface Context {
  oldTables: ReadonlySet<number>;
  /** Does every subscriber have this object already, or in the case of a change, as it will be? */
  isThere: (object: SchemaObject) => boolean;
  /** The file truncates something. */
  truncates: boolean;
}

const FIRST = 'on the subscribers first, then on the publisher';
const AFTERWARDS = 'on the publisher first, then on each subscriber once it has applied all that came before';
const AT_ITS_LSN =
  'on each subscriber at the same point of the stream, after the last old row and before the first new one';
const BY_MIGRATE = 'migrate does that';
const REFRESH = 'run ALTER SUBSCRIPTION ... REFRESH PUBLICATION';

const isOwn = ({ oid, sent }: TableChange, when: 'before' | 'after'): boolean => sent[when]?.oid === oid;
const isSent = (column: Column, table: ReceivedTable | undefined): boolean =>
  table !== undefined && (table.columns?.includes(column.facts.column) ?? true);

function tableRemarks(table: TableChange, command: Command, context: Context): Remark[] {
  const { before, after, sent, oid } = table;
  const created = tableOf(command.slice, after);
  const link = (objects: SchemaObject[], name = ''): Inheritance | undefined =>
    objects.find((object): object is Inheritance => object.kind === 'inheritance' && object.relation === name);
  if (!before && created) {
    const parent = link(command.added, after)?.facts.parent;
    const parentIsSent = command.tables.some((each) => each.after === parent && each.sent.after);
    if (!sent.after && created.props.partitionKey) return [];
    if (!sent.after && parentIsSent)
      return [
        remark(
          'stops-sending',
          'error',
          `${after} is part of ${parent} but ${created.props.unlogged ? 'is unlogged' : 'in no publication'}, so the subscribers' ${parent} lacks its rows.`,
          'Make it a logged table, and add it to the publication.',
        ),
      ];
    if (!sent.after)
      return created.props.unlogged
        ? []
        : [
            remark(
              'left-out',
              'note',
              `${after} is in no publication, so subscribers get none of its rows.`,
              'If they need it, add it with ALTER PUBLICATION ... ADD TABLE.',
            ),
          ];
    if (!isOwn(table, 'after'))
      return context.isThere(created)
        ? []
        : [
            remark(
              'new-table',
              'note',
              `A row for the new partition ${after} stops apply on a subscriber that has no partition for it.`,
              `Create it ${FIRST}; ${BY_MIGRATE}.`,
            ),
          ];
    if (context.isThere(created))
      return [
        remark(
          'needs-refresh',
          'note',
          `Subscribers pass over the rows of ${after} until they are refreshed.`,
          `Afterwards, ${REFRESH} on each; ${BY_MIGRATE}.`,
        ),
      ];
    return [
      remark(
        'new-table',
        'note',
        `The first row of the new table ${after} stops apply on a subscriber that lacks it, and none is copied without a refresh.`,
        `Create it ${FIRST}, and then ${REFRESH}; ${BY_MIGRATE}.`,
      ),
    ];
  }
  if (!context.oldTables.has(oid) && !(after && before !== after)) return [];
  if (!after)
    return sent.before
      ? [
          remark(
            'dropped-table',
            'warning',
            `${before} and its rows are dropped on the publisher, and subscribers keep theirs${isOwn(table, 'before') ? '' : ` in ${qualify(sent.before)}`}.`,
            `Drop it ${AFTERWARDS}; migrate does that with --drop.`,
          ),
        ]
      : [];

  const remarks: Remark[] = [];
  if (before !== after && isOwn(table, 'after') && sent.before)
    remarks.push(
      remark(
        'renamed-table',
        'note',
        `${before} becomes ${after}. Apply finds tables by name, so its next change stops apply.`,
        `Rename it ${AT_ITS_LSN}; ${BY_MIGRATE}.`,
      ),
    );
  const [left, joined] = before === after ? [link(command.removed, before), link(command.added, after)] : [];
  if (joined && !left && sent.after)
    remarks.push(
      remark(
        'partition-attached',
        'note',
        `${after} becomes part of ${joined.facts.parent}. No row is sent for that, so the subscribers' ${joined.facts.parent} lacks the rows that it has.`,
        `Attach it ${AT_ITS_LSN}, then refresh and copy what is missing; ${BY_MIGRATE}.`,
      ),
    );
  else if (left && !joined && sent.before)
    remarks.push(
      remark(
        'partition-detached',
        'note',
        `${after} leaves ${left.facts.parent}. No DELETE is sent for that, so the subscribers' ${left.facts.parent} keeps its rows.`,
        `Detach it ${AT_ITS_LSN}, then refresh; ${BY_MIGRATE}.`,
      ),
    );
  else if (isOwn(table, 'after') && !isOwn(table, 'before'))
    remarks.push(
      remark(
        'needs-refresh',
        'note',
        `${after} becomes published. Its next change stops apply on a subscriber that lacks it, and is passed over on one that is not refreshed.`,
        `Create it on the subscribers first, and afterwards ${REFRESH}; ${BY_MIGRATE}.`,
      ),
    );
  else if (sent.before && !sent.after && !created?.props.partitionKey) {
    // Leaving a publication by name is what was asked for. Anything else does it on the side.
    const isMeant = isAboutPublication(command.node);
    const cause = created?.props.unlogged ? 'becomes unlogged' : 'leaves its publication';
    remarks.push(
      remark(
        'stops-sending',
        isMeant ? 'warning' : 'error',
        `${after} ${cause}, so its changes are no longer sent, and the subscribers' rows go stale without an error.`,
        isMeant
          ? `Afterwards, ${REFRESH} on each subscriber.`
          : 'Keep it in the publication, or take it out by name first.',
      ),
    );
  } else if (sent.before && sent.after && isOwn(table, 'after'))
    remarks.push(...filterRemarks(after, sent.before, sent.after, command));
  return remarks;
}

function filterRemarks(name: string, before: ReceivedTable, after: ReceivedTable, command: Command): Remark[] {
  if (!typeOf(command.node).includes('Publication')) return [];
  const columns = columnsOf(command.slice, name);
  const names = (has: ReceivedTable, lacks: ReceivedTable): string =>
    quoteIdents(columns.filter((each) => isSent(each, has) && !isSent(each, lacks)).map(({ facts }) => facts.column));
  const [gained, lost] = [names(after, before), names(before, after)];
  const operations = before.operations
    .filter((each) => !after.operations.includes(each))
    .join(', ')
    .toUpperCase();
  const stale = (what: string): Remark =>
    remark(
      'stops-sending',
      'warning',
      `${what}, so the subscribers' rows go stale without an error.`,
      'Drop or delete there what is no longer wanted.',
    );
  return [
    gained &&
      remark(
        'new-column',
        'note',
        `${name} begins to send ${gained}. That stops apply on a subscriber that lacks it, and old rows are not sent again.`,
        `Add it ${FIRST}, then copy the old rows' values; ${BY_MIGRATE}.`,
      ),
    lost && stale(`${name} no longer sends ${lost}`),
    operations && stale(`${name} no longer sends ${operations}`),
    before.rowFilter !== after.rowFilter &&
      remark(
        'rows-not-sent',
        'warning',
        `${name} gets another row filter. No row is sent or deleted for that, so subscribers keep the old filter's rows.`,
        'Resync the table afterwards; migrate copies the missing rows, and deletes none.',
      ),
  ].flatMap((each) => each || []);
}

function columnRemarks(command: Command, { oldTables, isThere }: Context): Remark[] {
  const { tables, slice, harms } = command;
  // What a partition or child inherits is said once, of its parent.
  const about = (column: Column, when: 'before' | 'after' = 'after'): { isSent: boolean } | undefined => {
    const table = tables.find((each) => each[when] === column.relation);
    const parents = parentLinks(slice, table?.after).map(({ facts }) => facts.parent);
    const isInherited = !column.facts.local && tables.some(({ after }) => parents.includes(after ?? ''));
    const family = familyOf(slice, table?.after ?? '');
    const sent = tables.flatMap((each) => (family.includes(each.after ?? '') && each.sent[when]) || []);
    return table && oldTables.has(table.oid) && !isInherited && sent.length
      ? { isSent: sent.some((each) => isSent(column, each)) }
      : undefined;
  };
  const remarks: Remark[] = [];
  for (const column of command.newColumns) {
    const found = about(column);
    if (found && !found.isSent)
      remarks.push(
        remark(
          'left-out',
          'note',
          `${column.name} is not in the publication's column list, so subscribers do not get it.`,
          'If they need it, add it there first, and then to the list.',
        ),
      );
    if (!found?.isSent) continue;
    if (!isThere(column))
      remarks.push(
        column.props.generated
          ? remark(
              'new-column',
              'note',
              `${column.name} is generated, so subscribers have it only if they compute it too.`,
              `Add it ${FIRST}; ${BY_MIGRATE}.`,
            )
          : remark(
              'new-column',
              'note',
              `The next change to ${column.relation} stops apply on a subscriber that lacks the new column ${quoteIdent(column.facts.column)}.`,
              `Add it ${FIRST}; ${BY_MIGRATE}.`,
            ),
      );
    if (command.evaluated.includes(column))
      remarks.push(
        remark(
          'rows-not-sent',
          'note',
          `Old rows get their value of ${column.name} from a default that each server works out for itself, and no row is sent for that.`,
          `Give the subscribers' old rows the publisher's value; ${BY_MIGRATE}.`,
        ),
      );
    if (command.volatile.includes(column))
      remarks.push(
        remark(
          'rows-not-sent',
          'note',
          `Each old row gets a value of its own in ${column.name}. The rewrite sends no rows, so subscribers would hold other values without an error.`,
          'Add it without a default and fill it by UPDATE, or copy the column afterwards as migrate does.',
        ),
      );
  }
  for (const { before, after } of command.renamedColumns.filter(({ after }) => about(after)?.isSent))
    remarks.push(
      remark(
        'renamed-column',
        'note',
        `${before.name} becomes ${quoteIdent(after.facts.column)}. Apply finds columns by name, so the next change to the table stops apply.`,
        `Rename it ${AT_ITS_LSN}; ${BY_MIGRATE}.`,
      ),
    );
  for (const column of command.droppedColumns.filter((each) => about(each, 'before')?.isSent)) {
    const harm = harms.late.find(
      ({ id, relation }) => id === column.key || (id === undefined && relation === column.relation),
    );
    const effect = !harm
      ? 'subscribers keep it, and fill it with NULL or its default'
      : harm.verdict === 'silently-changes-data'
        ? 'a subscriber that keeps it skips UPDATE and DELETE without an error'
        : 'apply stops on a subscriber that keeps it';
    remarks.push(
      remark(
        'dropped-column',
        'warning',
        `${column.name} and its values are dropped on the publisher; ${effect}.`,
        `Drop it ${harm ? AT_ITS_LSN : AFTERWARDS}; migrate does that with --drop.`,
      ),
    );
  }
  for (const { before, after, using, keepsValues } of command.retyped.filter(({ after }) => about(after)?.isSent)) {
    const [early, late] = [harms.early, harms.late].map((each) => each.find(({ id }) => id === after.key));
    const order =
      !keepsValues || (early && late)
        ? AT_ITS_LSN
        : late
          ? FIRST
          : early
            ? AFTERWARDS
            : 'on both sides, in either order';
    const effect = !late
      ? 'Subscribers can hold its new values'
      : `On a subscriber with the old type, this ${VERDICTS[late.verdict]}`;
    if (before.props.type !== after.props.type && !(keepsValues && isThere(after)))
      remarks.push(
        remark(
          'type-change',
          'note',
          `${after.name} changes from ${before.props.type} to ${after.props.type}. ${effect}.`,
          `Change it ${order}; ${BY_MIGRATE}.`,
        ),
      );
    if (using ?? (!keepsValues || convert(before.facts.baseType, after.facts.baseType).alters))
      remarks.push(
        remark(
          'rows-not-sent',
          'note',
          `The values of ${after.name} are converted, and no row is sent for that, so subscribers keep the old ones without an error.`,
          `Convert them in the same way ${AT_ITS_LSN}; ${BY_MIGRATE}.`,
        ),
      );
  }
  return remarks;
}

/** What the model finds beyond tables and columns that come, go or change. */
function objectRemarks(command: Command, context: Context): Remark[] {
  const { harms, tables, removed, added, node } = command;
  const isOld = ({ relation }: { relation?: string }): boolean =>
    relation === undefined ||
    tables.some((each) => each.before === relation && each.after === relation && context.oldTables.has(each.oid));
  const explained = keysOf([
    ...command.droppedColumns,
    ...command.newColumns,
    ...command.retyped.map(({ after }) => after),
  ]);
  const objectOf = ({ id }: Harm): SchemaObject | undefined => [...added, ...removed].find(({ key }) => key === id);
  const isOpen = (harm: Harm): boolean => {
    const object = objectOf(harm);
    return (
      isOld(harm) &&
      harm.kind !== 'inheritance' &&
      harm.kind !== 'table' &&
      ![harm.id ?? '', ...(object?.needs ?? [])].some(
        (key) => explained.includes(key) && (key === harm.id || !command.retyped.length),
      )
    );
  };
  if (command.renamedColumns.length) return [];
  const [early, late] = [harms.early.filter(isOpen), harms.late.filter(isOpen)];
  const keyed = unique(
    [...removed, ...added].filter((object) => isKey(object) && isOld(object)).map(({ relation }) => relation),
  ).filter((table) => [...early, ...late].some(({ relation }) => relation === table));
  const order = early.length && late.length ? AT_ITS_LSN : late.length ? FIRST : AFTERWARDS;
  const remarks = keyed.map((table) =>
    remark(
      'key-change',
      'note',
      `${table} gets another key to find its rows by.${late.length ? ` With the old one: ${late.find(({ relation }) => relation === table)?.reason ?? ''}` : ''}`,
      `Change it ${order}; ${BY_MIGRATE}.`,
    ),
  );
  const isLeft = ({ relation }: Harm): boolean => !keyed.includes(relation);
  const { oldVal, newVal } = 'AlterEnumStmt' in node ? node.AlterEnumStmt : {};
  for (const harm of late.filter(isLeft)) {
    const [object, what] = [objectOf(harm), harm.kind ? `${harm.kind} ${harm.name}` : `table ${harm.relation}`];
    if (object && added.includes(object) && context.isThere(object)) continue;
    if (harm.kind === 'enum' && oldVal !== undefined)
      remarks.push(
        remark(
          'renamed-label',
          'note',
          `Label ${quoteLiteral(oldVal)} of ${harm.name} becomes ${quoteLiteral(newVal ?? '')}, so a row with it stops apply.`,
          `Rename it ${AT_ITS_LSN}; ${BY_MIGRATE}.`,
        ),
      );
    else if (harm.kind === 'enum')
      remarks.push(
        remark(
          'new-label',
          'note',
          `A row with the new label ${quoteLiteral(newVal ?? '')} of ${harm.name} stops apply on a subscriber that lacks it.`,
          `Add it ${FIRST}; ${BY_MIGRATE}.`,
        ),
      );
    else if (object && kindOf(object).restricts?.(object) && harm.verdict === 'stops-on-some-rows')
      remarks.push(
        remark(
          'looser-rule',
          'note',
          `The publisher gives up ${what}. A row that breaks it stops apply on a subscriber that keeps it.`,
          `Drop it ${FIRST}; ${BY_MIGRATE}.`,
        ),
      );
    else if (
      harm.id !== undefined ||
      !(explained.length || [...added, ...removed].some(({ kind }) => kind === 'inheritance'))
    )
      remarks.push(
        remark(
          'schema-differs',
          'note',
          `The change to ${what} ${VERDICTS[harm.verdict]} on a subscriber without it. ${harm.reason}`,
          `Make it ${order}; ${BY_MIGRATE}.`,
        ),
      );
  }
  for (const harm of early.filter(
    (each) => isLeft(each) && each.id !== undefined && !late.some(({ id }) => id === each.id),
  )) {
    const object = objectOf(harm);
    if (object && added.includes(object) && (kindOf(object).restricts?.(object) ?? object.kind === 'domain'))
      remarks.push(
        remark(
          'stricter-rule',
          'note',
          `${capitalise(object.kind)} ${object.name} is a stricter rule. On a subscriber that gets it too soon, an older row that breaks it stops apply.`,
          `Add it ${AFTERWARDS}; ${BY_MIGRATE}.`,
        ),
      );
  }
  const key =
    context.truncates && removed.find((object) => object.kind === 'foreign key' && !keysOf(added).includes(object.key));
  if (key && context.oldTables.size)
    remarks.push(
      remark(
        'looser-rule',
        'note',
        `The publisher gives up foreign key ${key.name}. On a subscriber that keeps it, a TRUNCATE of the table that it points at stops apply.`,
        `Drop it ${FIRST}; ${BY_MIGRATE}.`,
      ),
    );
  return remarks;
}

export function commandRemarks(command: Command, context: Context): Remark[] {
  return [
    ...command.tables.flatMap((table) => tableRemarks(table, command, context)),
    ...columnRemarks(command, context),
    ...objectRemarks(command, context),
    ...command.redefined
      .filter(() => command.tables.some(({ sent }) => sent.after))
      .map(({ name }) =>
        remark(
          'schema-differs',
          'note',
          `Function ${name} gets a new body, and apply calls it for a check, an index or a generated column. With the old one, a subscriber may stop, or compute other values.`,
          `Replace it ${AT_ITS_LSN}; ${BY_MIGRATE}.`,
        ),
      ),
    ...truncatedInPart(command, command.node).map((root) =>
      remark(
        'rows-not-sent',
        'warning',
        `${qualify(root)} is published through its root, so the TRUNCATE of a partition is not sent, and subscribers keep those rows.`,
        'Use DELETE, or have migrate copy the whole table again.',
      ),
    ),
  ];
}
