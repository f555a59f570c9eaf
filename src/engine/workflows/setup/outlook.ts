import { listSome, qualify } from '../../../core/names';
import { capitalise } from '../../../core/text';
import type { Session } from '../../connection/session';
import { copyFaults } from '../../model/copy';
import { partitionTree } from '../../model/route';
import { narrowsEncoding, sendsNoRows } from '../../model/sent';
import { describeUnsent, readUnsent } from '../../model/unsent';
import { compare } from '../../schema/compare';
import { type Ignored, setAside } from '../../schema/diff';
import { type Difference, type Risk, VERDICTS } from '../../schema/difference';
import { memberKey, relationKey } from '../../schema/model';
import { type Column, columnsOf } from '../../schema/tables';
import type { SchemaWork } from './schemaWork';
import type { Subject } from './subject';

/** What a check would say of the new tables once the set-up is done. What it would call an error is a problem now. */
export async function foresee(
  publisher: Session,
  subject: Subject,
  { diff, target }: SchemaWork,
  ignored: readonly Ignored[] = [],
): Promise<{ problems: string[]; notes: string[] }> {
  const { unsubscribed, replication } = subject;
  const { reading } = diff;
  const tables = new Set(
    unsubscribed.map(qualify).flatMap((name) => [name, ...partitionTree(reading.publisher, name)]),
  );
  const impossible = diff.differences.filter(
    ({ kind, unsupported, relation = '' }) =>
      unsupported && (kind === 'extension' || (/^(table|column)$/.test(kind) && tables.has(relation))),
  );
  if (impossible.length)
    return {
      problems: impossible.map(
        ({ kind, name, unsupported }) => `The subscriber cannot have ${kind} ${name}: ${unsupported}.`,
      ),
      notes: [],
    };

  const after = compare({ ...reading, subscriber: target }, diff.request);
  const faults = [...after.risks, ...setAside(after.differences, ignored).differences].filter(
    ({ relation = '', verdict }) => tables.has(relation) && verdict !== 'harmless',
  );
  // Someone has set such a trigger to fire during apply on purpose.
  const isTolerable = (each: Difference | Risk): boolean =>
    each.verdict === 'stops-on-some-rows' ||
    ('id' in each && each.kind === 'trigger' && each.verdict !== 'stops-apply');
  const describe = (each: Difference | Risk): string =>
    'id' in each
      ? `${capitalise(each.kind)} ${each.name} ${VERDICTS[each.verdict]}: ${each.reason}`
      : `Table ${each.relation} is not fit to publish: ${each.reason}`;

  const copying = unsubscribed.flatMap((table) => {
    const columns = columnsOf(reading.publisher, qualify(table)).map(({ facts, props }) => ({
      name: facts.column,
      generated: props.generated,
    }));
    const isWritable = (column: string): boolean =>
      target.get<Column>(memberKey('column', qualify(table), column))?.props.generated === null;
    return copyFaults(table, columns, isWritable, reading.versions);
  });
  const used = replication.publications?.filter(({ name }) => replication.subscribed?.includes(name)) ?? [];
  const unsent = (await readUnsent(publisher, used)).filter(
    ({ table }) => !ignored.some(({ id }) => id === relationKey(table)),
  );
  const silent = unsubscribed.filter(sendsNoRows).map(qualify);
  return {
    problems: [
      ...faults.filter((each) => !isTolerable(each)).map(describe),
      ...copying
        .filter(({ fails }) => fails)
        .map(({ reason }) => `${reason} Use a newer subscriber, or publish the table in another way.`),
    ],
    notes: [
      ...faults.filter(isTolerable).map(describe),
      ...copying.map(({ reason }) => reason),
      ...unsent.map(describeUnsent),
      ...(silent.length
        ? [`No insert, update or delete of ${listSome(silent)} is published, so only the copy arrives.`]
        : []),
      ...[narrowsEncoding(subject) ?? []].flat(),
    ],
  };
}
