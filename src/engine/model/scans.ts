import { qualify } from '../../core/names';
import type { ReceivedTable } from '../catalog/publications';
import type { SchemaDiff } from '../schema/diff';
import type { IndexProps } from '../schema/kinds/index';
import { childLinks, type Constraint, identityOf, primaryKeyOf, tableOf } from '../schema/tables';
/** From 16, apply can search an index that is not partial and starts with a column; from 17 a hash index too. */
export function scannedTables(
  { reading: { publisher, subscriber, versions } }: SchemaDiff,
  tables: readonly ReceivedTable[],
): string[] {
  const usable = new RegExp(
    `^USING (btree${versions.subscriber >= 17 ? '|hash' : ''}) \\((?:"[^"]*"|\\w+)+[ ,)](?!.* WHERE )`,
    's',
  );
  const isScanned = (name: string): boolean => {
    if (tableOf(subscriber, name)?.props.partitionKey)
      return childLinks(subscriber, name).some(({ relation = '' }) => isScanned(relation));
    if (!tableOf(subscriber, name) || Array.isArray(identityOf(subscriber, name)) || primaryKeyOf(subscriber, name))
      return false;
    const bodies = subscriber
      .on(name)
      .map(({ kind, props, facts }) =>
        kind === 'index' ? (props as IndexProps).body : (facts as Constraint['facts']).indexBody,
      );
    return versions.subscriber < 16 || !bodies.some((body) => usable.test(body ?? ''));
  };
  return tables
    .filter(({ operations }) => operations.includes('update') || operations.includes('delete'))
    .map(qualify)
    .filter((name) => identityOf(publisher, name) === 'full' && isScanned(name));
}
