import { quoteLiteral } from '../../../core/names';
import { firing, words } from '../clauses';
import { functionName, isUserObject } from '../fragments';
import { defineKind } from '../kind';
import { OWN_SCHEMA } from '../ownSchema';

interface EventTriggerRow {
  name: string;
  event: string;
  tags: string[] | null;
  handler: string;
  firing: string;
}

export const eventTrigger = defineKind<EventTriggerRow, { sql: string; firing: string }, { event: string }>({
  name: 'event trigger',
  section: 'post-data',
  source: () => ({
    catalog: 'pg_event_trigger',
    from: 'pg_event_trigger e',
    where: `${isUserObject('pg_event_trigger', 'e.oid')} AND NOT starts_with(evtname, '${OWN_SCHEMA}_')`,
    oid: 'e.oid',
    deparsed: { name: 'quote_ident(evtname)', handler: functionName('evtfoid') },
    plain: { event: 'evtevent', tags: 'evttags', firing: 'evtenabled' },
    owner: 'evtowner',
  }),
  build: (row) => ({
    name: row.name,
    props: {
      sql: words(
        `CREATE EVENT TRIGGER ${row.name} ON ${row.event}`,
        row.tags && `WHEN TAG IN (${row.tags.map(quoteLiteral).join(', ')})`,
        `EXECUTE FUNCTION ${row.handler}()`,
      ),
      firing: row.firing,
    },
    facts: { event: row.event },
  }),
  create: ({ target, props }) => [props.sql, props.firing !== 'O' && `ALTER ${target} ${firing(props.firing)}`],
  requires: ({ facts }) => facts.event === 'login' && [17, 'login event triggers'],
});
