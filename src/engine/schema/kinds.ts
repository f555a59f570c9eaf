import { required } from '../../core/error';
import type { Kind } from './kind';
import { aggregate } from './kinds/aggregate';
import { cast } from './kinds/cast';
import { cluster } from './kinds/cluster';
import { collation } from './kinds/collation';
import { column } from './kinds/column';
import { compositeType } from './kinds/composite';
import { constraint } from './kinds/constraint';
import { columnDefault } from './kinds/default';
import { domain, domainConstraint } from './kinds/domain';
import { enumType } from './kinds/enum';
import { eventTrigger } from './kinds/eventTrigger';
import { extension } from './kinds/extension';
import { foreignKey } from './kinds/foreignKey';
import { foreignDataWrapper, foreignServer } from './kinds/foreignServer';
import { routine } from './kinds/function';
import { identity } from './kinds/identity';
import { index } from './kinds/index';
import { indexAttachment } from './kinds/indexAttachment';
import { inheritance } from './kinds/inheritance';
import { notNull } from './kinds/notNull';
import { operator } from './kinds/operator';
import { policy, rowSecurity } from './kinds/policy';
import { publishedTable } from './kinds/publishedTable';
import { rangeType } from './kinds/range';
import { replicaIdentity } from './kinds/replicaIdentity';
import { rule } from './kinds/rule';
import { schema } from './kinds/schema';
import { sequence, sequenceOwner } from './kinds/sequence';
import { statistics } from './kinds/statistics';
import { table } from './kinds/table';
import {
  textSearchConfiguration,
  textSearchDictionary,
  textSearchParser,
  textSearchTemplate,
} from './kinds/textSearch';
import { trigger } from './kinds/trigger';
import { userMapping } from './kinds/userMapping';
import { materializedView, materializedViewData, view } from './kinds/view';
import type { SchemaObject } from './model';

/**
 * In the order that scripts follow where dependencies leave a choice. It also covers what pg_depend cannot know:
 * a function's body may use any table or view, so what calls functions on rows comes late.
 */
export const KINDS: readonly Kind[] = [
  schema,
  extension,
  collation,
  enumType,
  domain,
  compositeType,
  rangeType,
  routine,
  aggregate,
  operator,
  cast,
  textSearchParser,
  textSearchTemplate,
  textSearchDictionary,
  textSearchConfiguration,
  foreignDataWrapper,
  foreignServer,
  userMapping,
  sequence,
  table,
  column,
  columnDefault,
  sequenceOwner,
  inheritance,
  view,
  materializedView,
  domainConstraint,
  notNull,
  identity,
  constraint,
  index,
  indexAttachment,
  replicaIdentity,
  cluster,
  foreignKey,
  statistics,
  trigger,
  rule,
  policy,
  rowSecurity,
  publishedTable,
  materializedViewData,
  eventTrigger,
];

const RANKS = new Map(KINDS.map((kind, rank) => [kind.name, rank]));

export function rankOf(object: SchemaObject): number {
  return required(RANKS.get(object.kind), 'a known kind');
}

export function kindOf(object: SchemaObject): Kind {
  return required(KINDS[rankOf(object)], 'a known kind');
}
