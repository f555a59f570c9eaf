import type { Choice } from '../feedback';
import type { DiffScope } from '../differences';
import type { Services } from '../services';
import { sole, type Target } from '../targets';

const WHOLE: Choice<Target> = {
  label: 'Whole database',
  description: 'compare any two connections',
  value: { all: true },
};

async function fromPalette({ targets, profiles }: Services, title: string): Promise<Target> {
  const subscriptions = (await targets.candidates({})).map((watched): Choice<Target> => {
    const { label, description } = targets.describe(watched);
    return {
      label: `Subscription ${label}`,
      description,
      value: { connection: watched.connection, subscription: label },
    };
  });
  const choices = profiles.all().length > 1 ? [...subscriptions, ...targets.publications(), WHOLE] : [];
  return sole(
    title,
    choices,
    'Comparing needs both sides; add the publisher and the subscriber with "Replica Lens: Add Connection".',
  );
}

/** A database that subscribes can be the side to change, and if it publishes too, the side to take the schema from. */
async function withDirection({ targets, monitor }: Services, title: string, target: Target): Promise<Target> {
  const { connection, subscription, publication, subscriber, all } = target;
  if (connection === undefined || (subscription ?? publication ?? subscriber ?? all) !== undefined) return target;
  const incoming = (await targets.candidates({ connection })).map(({ view, publisher }): Choice<Target> => ({
    label: `Into ${connection}, from ${publisher?.name ?? 'its publisher'}`,
    description: `subscription ${view.subscription.name}`,
    value: { ...target, subscription: view.subscription.name },
  }));
  const outgoing = {
    label: `From ${connection}, into another database`,
    description: 'the whole database',
    value: target,
  };
  const publishes = monitor.fleet.server(connection)?.snapshot?.publications.length;
  return sole(`${title}: the direction`, [...incoming, ...(publishes || !incoming.length ? [outgoing] : [])], '');
}

/** What to compare. A publication stands for each of its subscribers, so there may be several. */
export async function chooseScopes(services: Services, title: string, given: Target): Promise<DiffScope[]> {
  const { targets } = services;
  const target =
    (given.connection ?? given.subscription) === undefined
      ? await fromPalette(services, title)
      : await withDirection(services, title, given);
  const { publication, table } = target;
  const scope = (
    publisher: DiffScope['pair']['publisher'],
    subscriber: string,
    request: DiffScope['request'],
  ): DiffScope => ({
    pair: { publisher, subscriber: targets.endpoint(subscriber) },
    request: { ...request, table },
  });
  if (target.subscription !== undefined) {
    const { publisher, connection, subscription } = await targets.link(title, target);
    return [scope(publisher, connection, { subscription, all: target.all })];
  }
  const source = await targets.connection(`${title}: the publisher`, target.connection);
  const downstream =
    publication === undefined || target.subscriber !== undefined ? [] : await targets.candidates(target);
  const scopes: DiffScope[] = [];
  for (const watched of downstream) {
    const { publisher, connection, subscription } = await targets.linkOf(watched);
    const direct = publisher.name === source;
    if (direct || table === undefined || targets.tables(watched).includes(table))
      scopes.push(scope(publisher, connection, direct ? { publication } : { subscription }));
  }
  if (scopes.length) return scopes;
  const subscriber = await targets.connection(`${title}: the subscriber`, target.subscriber, source);
  return [scope(targets.endpoint(source), subscriber, publication === undefined ? { all: true } : { publication })];
}
