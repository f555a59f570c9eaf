import { closure } from '../../../core/collections';
import { quoteIdent } from '../../../core/names';
import { memberKey, relationKey, Schema, type SchemaObject } from '../../schema/model';
import { columnsOf, keysOf, partitionRoot, tableOf } from '../../schema/tables';

/**
 * A partition that is made ahead of the backlog can only be attached with the columns that its parent has by then. It
 * gets the publisher's later ones with the rest of the tree.
 */
export function likeTheirParents(target: Schema, current: Schema): Schema {
  const objects = new Map([...target].map((object) => [object.key, object]));
  for (const { name: relation } of [...target].filter(({ kind, key }) => kind === 'table' && !current.has(key))) {
    const root = partitionRoot(target, relation);
    if (!tableOf(current, root)) continue;
    const model = new Map(columnsOf(target, root).map((column) => [column.facts.column, column]));
    const unlike = columnsOf(target, relation).filter(
      ({ facts, props }) => model.get(facts.column)?.props.type !== props.type,
    );
    for (const key of closure(keysOf(unlike), (each) => keysOf(target.dependents(each)))) objects.delete(key);
    for (const object of target.on<SchemaObject<object, { column: string }>>(root)) {
      const { kind, facts } = object;
      if (kind !== 'column' && kind !== 'not null') continue;
      const [key, column] = [memberKey(kind, relation, facts.column), memberKey('column', relation, facts.column)];
      const name = `${relation}.${quoteIdent(facts.column)}`;
      const parent = kind === 'column' ? relationKey(relation) : column;
      const needs = [parent, ...object.needs.filter((need) => !/^(relation|column) /.test(need))];
      const copy = {
        ...object,
        key,
        name,
        target: `COLUMN ${name}`,
        relation,
        parent,
        needs,
        facts: { ...facts, local: false },
      };
      if (!objects.has(key)) objects.set(key, copy);
    }
  }
  return new Schema(objects.values());
}
